//! Statistics of each channel of a tensor whose last axis has the channels.

use super::parallel::{self, Split};
use super::simd::{LINE, Simd, vectorized};

/// The least and the greatest value of each channel. Both are NaN if it has one.
pub(crate) fn extremes(simd: Simd, values: &[f32], channels: usize) -> [Vec<f32>; 2] {
    let lesser = |a: f32, b: f32| if b < a || b.is_nan() { b } else { a };
    let greater = |a: f32, b: f32| if b > a || b.is_nan() { b } else { a };
    [
        fold(simd, values, channels, f32::INFINITY, lesser, lesser),
        fold(simd, values, channels, f32::NEG_INFINITY, greater, greater),
    ]
}

pub(crate) fn sums_of_squares(simd: Simd, values: &[f32], channels: usize) -> Vec<f32> {
    fold(simd, values, channels, 0.0, |sum, x| sum + x * x, |a, b| a + b)
}

fn fold(
    simd: Simd,
    values: &[f32],
    channels: usize,
    start: f32,
    step: impl Fn(f32, f32) -> f32 + Sync,
    join: impl Fn(f32, f32) -> f32,
) -> Vec<f32> {
    // Several pixels make a run, so that few channels still fill the lanes.
    let run = channels * (16 * LINE).div_ceil(channels);
    let split = Split::in_grains(values.len(), run, parallel::part_count(0, values.len()));
    let mut partials = vec![start; split.parts * run];
    parallel::for_each_item(partials.chunks_mut(run).enumerate(), |(part, totals)| {
        vectorized!(simd, |_v| for row in values[split.range(part)].chunks(run) {
            for (total, &value) in totals.iter_mut().zip(row) {
                *total = step(*total, value);
            }
        })
    });
    let mut totals = vec![start; channels];
    for row in partials.chunks(channels) {
        totals.iter_mut().zip(row).for_each(|(total, &partial)| *total = join(*total, partial));
    }
    totals
}
