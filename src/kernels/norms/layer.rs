//! Layer norm. Each row is read from memory once, and its other passes are in the first-level cache.

use super::{NormGradients, Statistics};
use crate::kernels::parallel;
use crate::kernels::simd::{LINE, Simd, Vector, map_rows, update_rows, vectorized, visit_rows};

/// The most rows whose gradients are summed in 32 bits.
const LONGEST_SUM: usize = 4096;
/// Rows that go through each pass together, so that the waits for their sums overlap.
const ROWS_AT_ONCE: usize = 8;

pub(crate) struct LayerNorm<'a> {
    pub input: &'a [f32],
    pub scale: &'a [f32],
}

impl LayerNorm<'_> {
    /// The rows of a task.
    fn rows_each(&self) -> usize {
        let (width, rows) = (self.scale.len(), self.input.len() / self.scale.len());
        rows.div_ceil(parallel::part_count(0, 4 * rows * width.max(LINE))).clamp(1, LONGEST_SUM)
    }

    pub fn forward(
        &self,
        simd: Simd,
        shift: &[f32],
        epsilon: f32,
        statistics: &mut [Statistics],
        to: &mut [f32],
    ) {
        let (scale, width, rows) = (self.scale, self.scale.len(), self.rows_each());
        let parts = self.input.chunks(rows * width).zip(statistics.chunks_mut(rows));
        parallel::for_each_item(
            parts.zip(to.chunks_mut(rows * width)),
            |((input, statistics), to)| {
                let blocks =
                    input.chunks(ROWS_AT_ONCE * width).zip(statistics.chunks_mut(ROWS_AT_ONCE));
                let blocks = blocks.zip(to.chunks_mut(ROWS_AT_ONCE * width));
                vectorized!(simd, |v| for ((input, statistics), to) in blocks {
                    let (rows, share) = (input.chunks_exact(width), (width as f32).recip());
                    for (row, [mean, _]) in rows.clone().zip(&mut *statistics) {
                        let mut sum = v.zero();
                        visit_rows(
                            v,
                            [row],
                            v.zero(),
                            #[inline(always)]
                            |[x]| sum = sum + x,
                        );
                        *mean = sum.sum() * share;
                    }
                    for (row, [mean, inverse]) in rows.clone().zip(&mut *statistics) {
                        let (mean, mut squares) = (v.splat(*mean), v.zero());
                        visit_rows(
                            v,
                            [row],
                            mean,
                            #[inline(always)]
                            |[x]| squares = (x - mean).mul_add(x - mean, squares),
                        );
                        *inverse = (squares.sum() * share + epsilon).sqrt().recip();
                    }
                    for ((row, &[mean, inverse]), to) in
                        rows.zip(&*statistics).zip(to.chunks_exact_mut(width))
                    {
                        map_rows(
                            v,
                            [row, scale, shift],
                            to,
                            #[inline(always)]
                            |[x, scale, shift]| ((x - mean) * inverse).mul_add(scale, shift),
                        );
                    }
                })
            },
        );
    }

    pub fn backward(
        &self,
        simd: Simd,
        statistics: &[Statistics],
        gradient: &[f32],
        mut to: NormGradients,
    ) {
        let (scale, width, rows) = (self.scale, self.scale.len(), self.rows_each());
        let mut sums = vec![0.0; statistics.len().div_ceil(rows) * 2 * width];
        let read = self.input.chunks(rows * width).zip(gradient.chunks(rows * width));
        let written = to.input.chunks_mut(rows * width).zip(sums.chunks_mut(2 * width));
        let parts = read.zip(statistics.chunks(rows)).zip(written);
        parallel::for_each_item(parts, |(((input, gradient), statistics), (to, sums))| {
            // Whole vectors of the task's own, which neither stall a load nor share a line with others.
            let padded = width.next_multiple_of(LINE);
            let mut own = vec![0.0; 2 * padded];
            let (scale_sums, shift_sums) = own.split_at_mut(padded);
            let rows = input.chunks_exact(width).zip(gradient.chunks_exact(width));
            let rows = rows.zip(statistics).zip(to.chunks_exact_mut(width));
            vectorized!(simd, |v| for (((x, dy), &[mean, inverse]), to) in rows {
                let (mut first, mut second) = (v.zero(), v.zero());
                let mut places = scale_sums
                    .chunks_exact_mut(v.width())
                    .zip(shift_sums.chunks_exact_mut(v.width()));
                visit_rows(
                    v,
                    [x, dy, scale],
                    v.zero(),
                    #[inline(always)]
                    |[x, dy, scale]| {
                        let product = dy * ((x - mean) * inverse);
                        (first, second) =
                            (dy.mul_add(scale, first), product.mul_add(scale, second));
                        let (for_scale, for_shift) =
                            places.next().expect("a place for each vector");
                        update_rows(
                            v,
                            [],
                            [for_scale, for_shift],
                            #[inline(always)]
                            |[], [a, b]| [a + product, b + dy],
                        );
                    },
                );
                let share = inverse / width as f32;
                let (offset, slope) = (first.sum() * share, second.sum() * share * inverse);
                map_rows(
                    v,
                    [x, dy, scale],
                    to,
                    #[inline(always)]
                    |[x, dy, scale]| dy * scale * inverse - (x - mean) * slope - offset,
                );
            });
            for (sums, own) in sums.chunks_exact_mut(width).zip(own.chunks_exact(padded)) {
                sums.copy_from_slice(&own[..width]);
            }
        });
        to.add_up(&sums);
    }
}
