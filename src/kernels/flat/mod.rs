//! One-pass sweeps that take a tensor as a flat run of floats, so that any number of channels fills
//! the vector lanes.
//!
//! A tensor is seen as `[outer, count, inner]`, and a *short* one as the same without the middle
//! axis. A sweep reads tensors of either kind, and can write a full one and sum into short ones.

mod group_norm;
mod pairs;
mod rows;
mod stages;
mod sweep;
mod tables;

use std::ops::Range;

pub(crate) use group_norm::GroupNorm;
use rows::spread;
pub(super) use stages::{image_sums, transfer};
use sweep::{Sweep, formula};
pub(super) use tables::sum_repeats;

use super::simd::{LINE, Simd, Vector};
use super::{elementwise, parallel, reduce};
use crate::cost::{self, Cost};

/// A shape as the sizes before some neighbouring axes, of those axes, and after them.
#[derive(Clone, Copy)]
pub(crate) struct Axes {
    pub outer: usize,
    pub count: usize,
    pub inner: usize,
}

impl Axes {
    pub fn around(shape: &[usize], axes: Range<usize>) -> Self {
        let size = |axes: Range<usize>| shape[axes].iter().product();
        Self { outer: size(0..axes.start), inner: size(axes.end..shape.len()), count: size(axes) }
    }

    pub fn full_len(self) -> usize {
        self.short_len() * self.count
    }

    pub fn short_len(self) -> usize {
        self.outer * self.inner
    }

    /// The cost of summing the middle axis.
    pub fn cost(self) -> Cost {
        cost::reduction(self.full_len(), self.short_len())
    }

    /// Whether the middle axis is the last, and too short to be worth a table.
    fn has_short_rows(self) -> bool {
        self.inner == 1 && (1..=16 * LINE).contains(&self.count)
    }

    /// Writes `scale` times the sums over the middle axis.
    pub fn sum(self, simd: Simd, full: &[f32], scale: f32, sums: &mut [f32]) {
        if let [sum] = sums {
            *sum = (f64::from(scale) * reduce::total(simd, full, |x| x)) as f32;
        } else if self.count == 1 {
            elementwise::scale(simd, full, scale, sums);
        } else if self.has_short_rows() {
            let tasks = parallel::part_count(0, full.len().max(LINE * sums.len()));
            parallel::for_each_part(sums, LINE, tasks, |rows, sums| {
                sum_repeats(simd, &full[rows.start * self.count..], [self.count, 1], scale, sums);
            });
        } else {
            let sweep = Sweep::new(self, [full], []).summing(scale, sums);
            sweep.run(simd, formula!(|v, [x], []| (x, [x])));
        }
    }

    /// Writes `scale` times the sums of `a * b` over the middle axis.
    pub fn sum_products(self, simd: Simd, [a, b]: [&[f32]; 2], scale: f32, sums: &mut [f32]) {
        let sweep = Sweep::new(self, [a, b], []).summing(scale, sums);
        sweep.run(simd, formula!(|v, [a, b], []| (a, [a * b])));
    }

    /// Writes `scale * short` all along the middle axis.
    pub fn repeat(self, simd: Simd, short: &[f32], scale: f32, to: &mut [f32]) {
        if self.count == 1 {
            return elementwise::scale(simd, short, scale, to);
        } else if self.has_short_rows() {
            return spread!(simd, None, short, self.count, to, |v, _, y| y * scale);
        }
        let sweep = Sweep::new(self, [], [short]).writing(Some(to));
        sweep.run(simd, formula!(|v, [], [x]| (x * v.splat(scale), [])));
    }

    /// Writes `full + short`.
    pub fn add(self, simd: Simd, full: &[f32], short: &[f32], to: &mut [f32]) {
        if self.has_short_rows() {
            return spread!(simd, Some(full), short, self.count, to, |v, x, y| x + y);
        }
        let sweep = Sweep::new(self, [full], [short]).writing(Some(to));
        sweep.run(simd, formula!(|v, [x], [y]| (x + y, [])));
    }

    /// Writes `full * short`.
    pub fn multiply(self, simd: Simd, full: &[f32], short: &[f32], to: &mut [f32]) {
        if self.has_short_rows() {
            return spread!(simd, Some(full), short, self.count, to, |v, x, y| x * y);
        }
        let sweep = Sweep::new(self, [full], [short]).writing(Some(to));
        sweep.run(simd, formula!(|v, [x], [y]| (x * y, [])));
    }
}
