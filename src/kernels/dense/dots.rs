//! The micro-kernel of dot products: the lanes run along the depth, and are added up at the end.
//!
//! It reads the filter as one row for each output. That suits so few outputs that they would leave most
//! of a vector idle, and an input gradient of so few pixels that transposing the filter would take
//! longer than the product. The sums of 4 rows by up to 4 outputs stay in registers.

use super::tile::Left;
use crate::geometry::Geometry;
use crate::kernels::fusion::Tile;
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::Prefetcher;
use crate::kernels::simd::{Simd, Vector, each_vector, outlined};

const ROWS: usize = 4;

/// Whether the forward pass of a filter of this shape takes this kernel.
pub(super) fn suits_forward(simd: Simd, [rows, columns, inputs, outputs]: [usize; 4]) -> bool {
    let lanes = simd.register_file().0;
    // Adding up the lanes costs about as much as this many multiply-adds.
    let (each, adding_up) = (inputs.div_ceil(lanes), 12);
    4 * outputs * (rows * columns * each + adding_up) < 3 * rows * columns * inputs
}

/// Whether the input gradient takes this kernel, and reads the filter where it lies.
pub(super) fn suits_backward(simd: Simd, geometry: &Geometry) -> bool {
    let is_deep = geometry.out_channels >= 8 * simd.register_file().0;
    geometry.is_pointwise() && is_deep && geometry.output_pixels() <= 8 * ROWS
}

/// Writes `left` times the rows of `packed` to the rows of `to`. Each `run` of the depth lies together.
///
/// # Safety
/// Every address that `left` describes is valid, and `to` has its rows, with whole vectors for
/// the outputs.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(
    v: V,
    (left, run): (&Left, usize),
    (packed, outputs, bias): (&[f32], usize, Option<&[f32]>),
    to: Tile,
    prefetcher: &mut Prefetcher,
) {
    let depth = left.depth.len();
    for rows in pieces(0..left.rows.len(), ROWS) {
        // Short of rows, the last is computed again.
        let starts: [*const f32; ROWS] = std::array::from_fn(|row| {
            left.start.wrapping_add(left.rows[(rows.start + row).min(rows.end - 1)])
        });
        let mut output = 0;
        while output < outputs {
            let (filter, prefetcher) = (&packed[output * depth..outputs * depth], &mut *prefetcher);
            let mut sums = [[0.0; 4]; ROWS];
            let (operands, results) = ((&starts, left.depth, run), &mut sums);
            // SAFETY: the caller's promise, and the filter has that many rows left.
            let count = unsafe {
                match outputs - output {
                    4.. if const { V::REGISTERS >= 32 } => {
                        outlined!(v, dot::<V, 4>(v, operands, filter, results, prefetcher))
                    }
                    2.. => outlined!(v, dot::<V, 2>(v, operands, filter, results, prefetcher)),
                    _ => outlined!(v, dot::<V, 1>(v, operands, filter, results, prefetcher)),
                }
            };
            for (row, sums) in rows.clone().zip(sums) {
                if output % V::LANES == 0 {
                    // SAFETY: the caller's promise. The sink loads whole vectors.
                    unsafe { v.zero().store(to.at(row, output)) };
                }
                for (column, sum) in (output..output + count).zip(sums) {
                    // SAFETY: the caller's promise.
                    unsafe { *to.at(row, column) = sum + bias.map_or(0.0, |bias| bias[column]) };
                }
            }
            output += count;
        }
    }
}

/// Fills the first `OUTPUTS` of each row's results, and returns that count.
///
/// # Safety
/// Each run of the depth is valid from each of the starts, and `filter` has `OUTPUTS` rows.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn dot<V: Vector, const OUTPUTS: usize>(
    v: V,
    (&starts, depth, run): (&[*const f32; ROWS], &[usize], usize),
    filter: &[f32],
    results: &mut [[f32; 4]; ROWS],
    prefetcher: &mut Prefetcher,
) -> usize {
    let mut ahead = prefetcher.lookahead(depth.len().div_ceil(V::LANES), ROWS);
    let mut sums = [[v.zero(); OUTPUTS]; ROWS];
    for first in (0..depth.len()).step_by(run) {
        let offset = depth[first];
        // SAFETY: the caller's promise, and the lanes are within a run.
        each_vector!(v, 0..run, |at, lanes| unsafe {
            ahead.turn(v);
            let mut weights = [v.zero(); OUTPUTS];
            for output in 0..OUTPUTS {
                weights[output] =
                    lanes.load(filter.as_ptr().add(output * depth.len() + first + at));
            }
            for row in 0..ROWS {
                let values = lanes.load(starts[row].add(offset + at));
                for output in 0..OUTPUTS {
                    sums[row][output] = v.pin(values.mul_add(weights[output], sums[row][output]));
                }
            }
        });
    }
    for row in 0..ROWS {
        for output in 0..OUTPUTS {
            results[row][output] = sums[row][output].sum();
        }
    }
    OUTPUTS
}
