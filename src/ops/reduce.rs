use std::ops::Range;

use super::unit::FusedConv;
use crate::Var;
use crate::cost::{self, Cost};
use crate::error::{Result, ensure};
use crate::kernels::flat::Axes;
use crate::kernels::{elementwise, reduce};
use crate::tape::{Described, Detail, Gradient, LaunchCost, Pass};

impl Axes {
    /// The cost of summing the middle axis.
    pub(super) fn cost(self) -> Cost {
        cost::reduction(self.full_len(), self.short_len())
    }
}

impl Var {
    /// The mean of each channel of each image, as `[batch, channels]`.
    pub fn global_avg_pool(self) -> Result<Var> {
        self.blame("global_avg_pool", self.image_shape())?;
        self.reduce("global_avg_pool", 1..3, true)
    }

    /// The sum of all elements.
    pub fn sum(self) -> Result<Var> {
        let rank = self.shape().len();
        self.reduce("sum", 0..rank, false)
    }

    /// The mean of all elements.
    pub fn mean(self) -> Result<Var> {
        let rank = self.shape().len();
        self.reduce("mean", 0..rank, true)
    }

    /// The sum along `axis`, which the result lacks.
    pub fn sum_axis(self, axis: usize) -> Result<Var> {
        self.reduce("sum", axis..axis.saturating_add(1), false)
    }

    /// The mean along `axis`, which the result lacks.
    pub fn mean_axis(self, axis: usize) -> Result<Var> {
        self.reduce("mean", axis..axis.saturating_add(1), true)
    }

    fn reduce(self, op: &'static str, reduced: Range<usize>, is_mean: bool) -> Result<Var> {
        let shape = self.shape();
        let checked = || {
            ensure!(reduced.end <= shape.len(), "shape {shape:?} has no axis {}", reduced.start);
            let axes = Axes::around(shape, reduced.clone());
            ensure!(axes.count > 0 || !is_mean, "shape {shape:?} has no elements to average");
            Ok(axes)
        };
        let axes = self.blame(op, checked())?;
        let scale = if is_mean { (axes.count as f32).recip() } else { 1.0 };
        let site =
            self.site().with_shape(&[&shape[..reduced.start], &shape[reduced.end..]].concat());
        if axes.count == 1 && reduced.len() == 1 {
            return self.viewed(site).described(op, [&self], || Detail::Axes(reduced));
        }
        // Sums over each image's pixels read pending work, and leave their gradient pending.
        let is_per_image =
            reduced == (1..shape.len().max(1) - 1) && axes.inner > 0 && axes.count > 0;
        // One channel would leave most lanes of that reading idle.
        let reads_pending = is_per_image && axes.inner > 1;
        let row_sums = reads_pending.then(|| FusedConv::ask_for_row_sums(&self));
        let (tape, mut input) = (self.tape(), self.operand()?);
        let mut cost = axes.cost();
        if let Some(sums) = row_sums.and_then(|sums| sums.take()) {
            cost.bytes = cost::reduction(sums.len(), axes.short_len()).bytes;
            input.value = sums.into();
        } else if !reads_pending {
            input.value = self.plain()?.0.into();
        }
        let output =
            tape.compute(&site, LaunchCost::new(op, Pass::Forward, cost), |simd, to| {
                if reads_pending {
                    reduce::image_sums(simd, input.value.source().into(), scale, to);
                } else {
                    axes.sum(simd, input.value.buffer.as_slice(), scale, to);
                }
            })?;
        tape.record(site, output, &[input.node], move |gradient, sweep| {
            let gradient = sweep.plain(gradient)?;
            if !(is_per_image && sweep.tape.fuses()) {
                return sweep.compute(
                    0,
                    LaunchCost::new(op, Pass::Backward, axes.cost()),
                    |simd, to| {
                        axes.repeat(simd, gradient.as_slice(), scale, to);
                    },
                );
            }
            let cost = Cost { flops: axes.cost().flops, ..cost::elementwise(gradient.len(), 0, 2) };
            let job = LaunchCost::new(op, Pass::Backward, cost);
            let scaled = sweep.tape.compute(sweep.site, job, |simd, to| {
                elementwise::scale(simd, gradient.as_slice(), scale, to);
            })?;
            sweep.add(0, Gradient { offset: Some(scaled), ..Gradient::default() })
        })
        .described(op, [&self], || Detail::Axes(reduced))
    }
}
