use std::ops::Range;

use super::function::signature;
use super::reshape::view;
use super::{Call, Function, image_shape};
use crate::Var;
use crate::error::{Result, ensure};
use crate::fusion::pooling;
use crate::graph::{Op, Reduction};
use crate::kernels::flat::Axes;

impl Var {
    /// The mean of each channel of each image, as `[batch, channels]`.
    pub fn global_avg_pool(self) -> Result<Var> {
        self.blame("global_avg_pool", image_shape(self.shape()))?;
        Var::apply(Reduce { kind: Kind::GlobalAvgPool, axes: 1..3 }, &[self])
    }

    /// The sum of all elements.
    pub fn sum(self) -> Result<Var> {
        let rank = self.shape().len();
        Var::apply(Reduce { kind: Kind::Sum, axes: 0..rank }, &[self])
    }

    /// The mean of all elements.
    pub fn mean(self) -> Result<Var> {
        let rank = self.shape().len();
        Var::apply(Reduce { kind: Kind::Mean, axes: 0..rank }, &[self])
    }

    /// The sum along `axis`, which the result lacks.
    pub fn sum_axis(self, axis: usize) -> Result<Var> {
        Var::apply(Reduce { kind: Kind::Sum, axes: axis..axis.saturating_add(1) }, &[self])
    }

    /// The mean along `axis`, which the result lacks.
    pub fn mean_axis(self, axis: usize) -> Result<Var> {
        Var::apply(Reduce { kind: Kind::Mean, axes: axis..axis.saturating_add(1) }, &[self])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sum,
    Mean,
    GlobalAvgPool,
}

struct Reduce {
    kind: Kind,
    axes: Range<usize>,
}

impl Function for Reduce {
    signature!(
        self,
        match self.kind {
            Kind::Sum => "sum",
            Kind::Mean => "mean",
            Kind::GlobalAvgPool => "global_avg_pool",
        },
        match (self.kind, self.axes.clone()) {
            (Kind::Sum, axes) => Op::Reduce { reduction: Reduction::Sum, axes },
            (Kind::Mean, axes) => Op::Reduce { reduction: Reduction::Mean, axes },
            (Kind::GlobalAvgPool, _) => Op::GlobalAvgPool,
        },
        |inputs| {
            let (shape, Range { start, end }) = (inputs[0], self.axes.clone());
            ensure!(end <= shape.len(), "shape {shape:?} has no axis {start}");
            ensure!(
                self.kind == Kind::Sum || !shape[start..end].contains(&0),
                "shape {shape:?} has no elements to average"
            );
            Ok([&shape[..start], &shape[end..]].concat())
        }
    );

    fn forward(self, call: Call) -> Result<Var> {
        let shape = call.inputs[0].shape();
        let axes = Axes::around(shape, self.axes.clone());
        if axes.count == 1 && self.axes.len() == 1 {
            return view(call);
        }
        let scale = if self.kind == Kind::Sum { 1.0 } else { (axes.count as f32).recip() };
        let is_per_image =
            self.axes == (1..shape.len().max(1) - 1) && axes.inner > 0 && axes.count > 0;
        // One channel would leave most lanes idle in reading pending work.
        let output = if is_per_image && axes.inner > 1 {
            pooling::image_sums(&call, axes, scale)?
        } else {
            let input = call.input(0)?;
            call.compute(axes.cost(), |simd, to| axes.sum(simd, input.as_slice(), scale, to))?
        };
        call.record(output, move |back| {
            if is_per_image && back.tape.fuses() {
                return pooling::image_sums_backward(back, axes, scale);
            }
            let gradient = back.output_gradient()?;
            back.compute(0, axes.cost(), |simd, to| {
                axes.repeat(simd, gradient.as_slice(), scale, to)
            })
        })
    }
}
