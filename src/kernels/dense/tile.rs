//! The micro-kernel.
//!
//! A tile of up to 8 rows by 3 vectors stays in registers. Each step along the depth loads the
//! right operand's vectors, broadcasts one left value for each row, and issues one prefetch.

use crate::kernels::fusion::Tile;
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{Floats, Vector, outlined};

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
}

/// What the product is added to as it is stored.
#[derive(Clone, Copy)]
pub(super) enum Addend {
    Nothing,
    /// The same vectors for each row.
    Bias(*const f32),
    Destination,
}

/// Writes `left * right + addend` to `to`.
///
/// # Safety
/// Every address that the operands describe is valid, as are the tile's rows. There are 1 to 8 rows
/// and 1 to 3 vectors.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(
    v: V,
    left: Left,
    right: Right,
    addend: Addend,
    to: Tile,
    prefetch: &mut Prefetch,
) {
    macro_rules! shapes {
        ($($rows:literal x $vectors:literal),*) => {
            match (left.rows.len().next_multiple_of(2), right.vectors) {
                $(($rows, $vectors) if const { ($rows + 1) * $vectors < V::REGISTERS } => {
                    // SAFETY: the caller's promise.
                    outlined!(v, unsafe {
                        multiply_tile::<V, $rows, $vectors>(v, left, right, addend, to, prefetch)
                    })
                })*
                _ => unreachable!("panels are cut to fit the registers"),
            }
        };
    }
    shapes!(8 x 3, 8 x 2, 8 x 1, 6 x 3, 6 x 2, 6 x 1, 4 x 3, 4 x 2, 4 x 1, 2 x 3, 2 x 2, 2 x 1)
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the tile in registers")]
unsafe fn multiply_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    v: V,
    left: Left,
    right: Right,
    addend: Addend,
    to: Tile,
    prefetch: &mut Prefetch,
) {
    // An odd count computes and stores its last row twice.
    let count = left.rows.len();
    let mut rows = [left.start; ROWS];
    let mut sums: [[Floats<V>; VECTORS]; ROWS] = [[v.zero(); VECTORS]; ROWS];
    let (mut depth, mut next_right) = (left.depth, right.start);
    // SAFETY: the promise of `multiply`'s caller, and `count` is `ROWS` or one less.
    unsafe {
        for row in 0..ROWS {
            let index = if row + 1 < ROWS { row } else { count - 1 };
            rows[row] = left.start.add(*left.rows.get_unchecked(index));
        }
        while !depth.is_empty() {
            let mut stretch = prefetch.take(depth.len());
            let now;
            (now, depth) = depth.split_at_unchecked(stretch.steps);
            for &offset in now {
                stretch.step(v);
                let mut vectors = [v.zero(); VECTORS];
                for column in 0..VECTORS {
                    vectors[column] = v.load(next_right.add(column * V::LANES));
                }
                next_right = next_right.wrapping_add(right.pitch);
                for row in 0..ROWS {
                    let value = v.splat(*rows[row].add(offset));
                    for column in 0..VECTORS {
                        sums[row][column] =
                            v.pin(value.mul_add(vectors[column], sums[row][column]));
                    }
                }
            }
        }
        let added = match addend {
            Addend::Nothing => None,
            Addend::Bias(bias) => Some(Tile { start: bias.cast_mut(), pitch: 0 }),
            Addend::Destination => Some(to),
        };
        if let Some(added) = added {
            for row in 0..ROWS {
                let index = if row + 1 < ROWS { row } else { count - 1 };
                for column in 0..VECTORS {
                    sums[row][column] =
                        sums[row][column] + v.load(added.at(index, column * V::LANES));
                }
            }
        }
        for row in 0..ROWS {
            let index = if row + 1 < ROWS { row } else { count - 1 };
            for column in 0..VECTORS {
                sums[row][column].store(to.at(index, column * V::LANES));
            }
        }
    }
}
