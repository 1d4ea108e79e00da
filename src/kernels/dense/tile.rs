//! The micro-kernel.
//!
//! A tile of 8 rows by 3 vectors, 6 by 4 or less stays in registers. Each step along the depth loads the
//! right operand's vectors and broadcasts one left value for each row.

use crate::kernels::fusion::Landing;
use crate::kernels::simd::{Floats, LINE, Vector, outlined, times};
use crate::kernels::traffic::Traffic;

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

/// Stores `left * right` to a landing of the given width. The operands come by reference, because a
/// wide copy of fields that were just stored waits for the last tile to retire.
///
/// # Safety
/// Every address that the operands describe is valid, as are the landing's rows. The rows and vectors
/// are those of a tile of [`Panels`](super::panels::Panels).
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(
    v: V,
    left: &Left,
    right: &Right,
    to: (&Landing, usize),
    traffic: &mut Traffic,
) {
    macro_rules! shapes {
        ($($rows:literal x $vectors:literal),*) => {
            match (left.rows.len().next_multiple_of(2), right.vectors) {
                $(($rows, $vectors) if const { ($rows + 1) * $vectors < V::REGISTERS } => {
                    // SAFETY: the caller's promise.
                    outlined!(v, unsafe {
                        multiply_tile::<V, $rows, $vectors>(v, left, right, to, traffic)
                    })
                })*
                _ => unreachable!("panels are cut to fit the registers"),
            }
        };
    }
    shapes!(6 x 4, 4 x 4, 2 x 4, 8 x 3, 8 x 2, 8 x 1, 6 x 3, 6 x 2, 6 x 1, 4 x 3, 4 x 2, 4 x 1, 2 x 3, 2 x 2, 2 x 1)
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the tile in registers")]
unsafe fn multiply_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    v: V,
    &left: &Left,
    &right: &Right,
    (to, width): (&Landing, usize),
    traffic: &mut Traffic,
) {
    let mut ahead =
        traffic.lookahead(left.depth.len(), 1 + ROWS * VECTORS * V::LANES / (24 * LINE));
    // An odd count computes its last row twice.
    let count = left.rows.len();
    let mut rows = [left.start; ROWS];
    let mut sums: [[Floats<V>; VECTORS]; ROWS] = [[v.zero(); VECTORS]; ROWS];
    let mut next_right = right.start;
    // SAFETY: the promise of `multiply`'s caller, and `count` is `ROWS` or one less.
    unsafe {
        for row in 0..ROWS {
            let index = if row + 1 < ROWS { row } else { count - 1 };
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
                    v.prefetch(addend.at(row, column * V::LANES));
                }
            }
        }
        let mut offset = left.depth.as_ptr();
        times!(left.depth.len(), {
            let mut vectors = [v.zero(); VECTORS];
            for column in 0..VECTORS {
                vectors[column] = v.load(next_right.add(column * V::LANES));
            }
            let at = *offset;
            (offset, next_right) = (offset.add(1), next_right.wrapping_add(right.pitch));
            ahead.turn(v);
            for row in 0..ROWS {
                let value = v.splat(*rows[row].add(at));
                for column in 0..VECTORS {
                    sums[row][column] = v.pin(value.mul_add(vectors[column], sums[row][column]));
                }
            }
        });
        let rows = if count == ROWS { ROWS } else { ROWS - 1 };
        to.store(v, sums, [0, 0], (rows, v.lanes(width - (VECTORS - 1) * V::LANES)));
    }
}
