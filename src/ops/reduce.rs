use std::ops::Range;

use crate::Var;
use crate::cost::{self, Cost};
use crate::error::{Result, ensure};
use crate::kernels::elementwise::{self, transfer};
use crate::kernels::fusion::{PerImage, Sink, Source};
use crate::kernels::{Simd, reduce};
use crate::tape::{Described, Detail, Gradient, Job, Pass};

/// A shape as the sizes before some neighbouring axes, of those axes, and after them.
#[derive(Clone, Copy)]
pub(super) struct Axes {
    outer: usize,
    count: usize,
    inner: usize,
}

impl Axes {
    pub fn around(shape: &[usize], axes: Range<usize>) -> Self {
        let size = |axes: Range<usize>| shape[axes].iter().product();
        Self { outer: size(0..axes.start), inner: size(axes.end..shape.len()), count: size(axes) }
    }

    pub fn cost(self) -> Cost {
        cost::reduction(self.outer * self.count * self.inner, self.outer * self.inner)
    }

    pub fn sum(self, simd: Simd, from: &[f32], scale: f32, to: &mut [f32]) {
        match self.inner {
            0 => {}
            1 => reduce::row_sums(simd, from, scale, to),
            inner => reduce::image_sums(simd, Source::plain(from, inner).into(), scale, to),
        }
    }

    pub fn repeat(self, simd: Simd, from: &[f32], to: &mut [f32]) {
        if to.is_empty() {
        } else if self.inner == 1 {
            to.chunks_exact_mut(self.count).zip(from).for_each(|(run, &value)| run.fill(value));
        } else {
            let offsets = PerImage { pixels: self.count, gate: None, offset: Some(from) };
            let source = Source::zeros(self.outer * self.count, self.inner).per_image(offsets);
            transfer(simd, source.into(), Sink::new(to, self.inner));
        }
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
        // Sums over each image's pixels read pending work, and leave their gradient pending.
        let is_per_image =
            reduced == (1..shape.len().max(1) - 1) && axes.inner > 1 && axes.count > 0;
        let (tape, mut input) = (self.tape(), self.operand()?);
        if !is_per_image {
            input.value = self.plain()?.0.into();
        }
        let output =
            tape.compute(&site, Job::new(op, Pass::Forward, axes.cost()), |simd, to| {
                if is_per_image {
                    reduce::image_sums(simd, input.value.source().into(), scale, to);
                } else {
                    axes.sum(simd, input.value.buffer.as_slice(), scale, to);
                }
            })?;
        tape.record(site, output, &[input.node], move |gradient, sweep| {
            let (gradient, is_lazy) = (sweep.plain(gradient)?, is_per_image && sweep.tape.fuses());
            let cost = Cost { flops: axes.cost().flops, ..cost::elementwise(gradient.len(), 0, 2) };
            let scaled = sweep.tape.compute(
                sweep.site,
                Job::new(op, Pass::Backward, cost),
                |simd, to| {
                    elementwise::map(simd, to, [gradient.as_slice()], move |[x]| x * scale);
                },
            )?;
            if is_lazy {
                return sweep.add(0, Gradient { offset: Some(scaled), ..Gradient::default() });
            }
            let job = Job::new(op, Pass::Backward, Cost { flops: 0, ..axes.cost() });
            sweep.compute(0, job, |simd, to| axes.repeat(simd, scaled.as_slice(), to))
        })
        .described(op, [&self], || Detail::Axes(reduced))
    }
}
