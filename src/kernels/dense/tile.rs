//! The micro-kernel.
//!
//! A tile of 8 rows by 3 vectors, 6 by 4 or less stays in registers. Each step along the depth loads the
//! right operand's vectors and broadcasts one left value for each row.

use crate::kernels::fusion::Landing;
use crate::kernels::simd::{Floats, LINE, Vector, outlined, times};
use crate::kernels::traffic::Traffic;

/// About the prefetch slots in a product of this many multiply-adds.
pub(super) fn slots_in(multiply_adds: usize) -> usize {
    multiply_adds / (12 * LINE)
}

/// The left operand: element `(i, k)` is at `start + rows[i] + depth[k]`.
#[derive(Clone, Copy)]
pub(super) struct Left<'a> {
    pub start: *const f32,
    pub rows: &'a [usize],
    pub depth: &'a [usize],
}

/// The right operand: `vectors` whole vectors at each step of the depth, `pitch` floats apart.
#[derive(Clone, Copy)]
pub(super) struct Right {
    pub start: *const f32,
    pub pitch: usize,
    pub vectors: usize,
    /// Whole vectors that each row's sums start from.
    pub bias: Option<*const f32>,
}

/// Stores `left * right` to a landing of the given width, in tiles of `tile_rows`. The operands come
/// by reference, because a wide copy of fields that were just stored waits for the last tile to retire.
///
/// # Safety
/// Every address that the operands describe is valid, as are the landing's rows. The tile's rows and
/// the vectors are those of a panel of [`Panels`](super::panels::Panels).
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(
    v: V,
    (left, tile_rows): (&Left, usize),
    right: &Right,
    to: (&Landing, usize),
    traffic: &mut Traffic,
) {
    let mut done = 0;
    while done < left.rows.len() {
        let (height, traffic) = (tile_rows.min(left.rows.len() - done), &mut *traffic);
        macro_rules! shapes {
            ($($rows:literal x $vectors:literal),*) => {
                match (height.next_multiple_of(2), right.vectors) {
                    $(($rows, $vectors) if const { ($rows + 1) * $vectors < V::REGISTERS } => {
                        // SAFETY: the caller's promise.
                        outlined!(v, unsafe {
                            multiply_tiles::<V, $rows, $vectors>(v, (left, done), right, to, traffic)
                        })
                    })*
                    _ => unreachable!("panels are cut to fit the registers"),
                }
            };
        }
        done = shapes!(6 x 4, 4 x 4, 2 x 4, 8 x 3, 8 x 2, 8 x 1, 6 x 3, 6 x 2, 6 x 1, 4 x 3, 4 x 2, 4 x 1, 2 x 3, 2 x 2, 2 x 1);
    }
}

/// Goes on from row `first` while there are rows for a tile, and returns the row after them. A tile
/// may be one row short, and then computes its last row twice.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the tile in registers")]
unsafe fn multiply_tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(
    v: V,
    (left, mut first): (&Left, usize),
    right: &Right,
    (to, width): (&Landing, usize),
    traffic: &mut Traffic,
) -> usize {
    let (tiles, depth) = ((left.rows.len() - first + 1) / ROWS, left.depth);
    let slots = 1 + ROWS * VECTORS * V::LANES / (24 * LINE);
    let mut ahead = traffic.lookahead(tiles * depth.len(), slots);
    for _ in 0..tiles {
        let is_whole = first + ROWS <= left.rows.len();
        let mut rows = [left.start; ROWS];
        let mut sums: [[Floats<V>; VECTORS]; ROWS] = [[v.zero(); VECTORS]; ROWS];
        // SAFETY: the promise of `multiply`'s caller, and only the last row can be missing.
        unsafe {
            for row in 0..ROWS {
                let index = first + if row + 1 < ROWS || is_whole { row } else { row - 1 };
                rows[row] = left.start.add(*left.rows.get_unchecked(index));
            }
            if let Some(bias) = right.bias {
                for column in 0..VECTORS {
                    let bias = v.load(bias.add(column * V::LANES));
                    for sums in &mut sums {
                        sums[column] = bias;
                    }
                }
            }
            // A large filter's sums come from beyond the second-level cache.
            if let Some(addend) = to.addend {
                for row in 0..ROWS {
                    for column in 0..VECTORS {
                        v.prefetch(addend.at(first + row, column * V::LANES));
                    }
                }
            }
            let (mut offset, mut next_right, pitch) = (depth.as_ptr(), right.start, right.pitch);
            times!(depth.len(), {
                let mut vectors = [v.zero(); VECTORS];
                for column in 0..VECTORS {
                    vectors[column] = v.load(next_right.add(column * V::LANES));
                }
                let at = *offset;
                (offset, next_right) = (offset.add(1), next_right.wrapping_add(pitch));
                ahead.turn(v);
                for row in 0..ROWS {
                    let value = v.splat(*rows[row].add(at));
                    for column in 0..VECTORS {
                        sums[row][column] =
                            v.pin(value.mul_add(vectors[column], sums[row][column]));
                    }
                }
            });
            let count = if is_whole { ROWS } else { ROWS - 1 };
            to.store(v, sums, [first, 0], (count, v.lanes(width - (VECTORS - 1) * V::LANES)));
            first += count;
        }
    }
    first
}
