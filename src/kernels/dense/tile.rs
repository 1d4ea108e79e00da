//! The micro-kernel.
//!
//! A tile of 8 rows by 3 vectors, 6 by 4 or less stays in registers. Each step along the depth
//! loads the right operand's vectors and broadcasts one left value for each row. With the
//! dot product each of those values is a word of two bf16, so that a step takes twice the depth.

use super::pairs::add_pairs;
use crate::kernels::Precision;
use crate::kernels::fusion::{Tile, TileStore};
use crate::kernels::prefetch::Prefetcher;
use crate::kernels::simd::{Floats, LINE, Vector, opaque, outlined};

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
    /// The depth comes in runs of this many neighbouring floats.
    pub run: usize,
    /// The format of both operands, from [`Simd::operands`](crate::kernels::Simd::operands).
    pub precision: Precision,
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

/// The forms of the operands that the micro-kernel is compiled for.
pub(super) mod form {
    /// The left's depth is anywhere, and the right has any pitch. The store has no epilogue.
    pub const ANY: u8 = 0;
    /// The left's depth comes in runs, and the right's rows follow each other.
    pub const PACKED: u8 = 1;
    /// The same with a right operand in [pairs](crate::kernels::dense::pairs).
    pub const PAIRED: u8 = 2;
}

/// Writes `left * right` to `to`, which has the given width. The operands come by reference, because
/// copying fields that were just written defeats store forwarding, and stalls behind the last tile.
///
/// # Safety
/// Every address that the operands describe is valid, as are the rows of `to`. The vectors are those
/// of a panel of [`Panels`](super::panels::Panels).
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector, const FORM: u8>(
    v: V,
    left: &Left,
    right: &Right,
    to: (&TileStore, usize),
    prefetcher: &mut Prefetcher,
) {
    let tallest = match (V::REGISTERS, right.vectors) {
        (32.., ..=3) => 8,
        (..32, 3) => 4,
        _ => 6,
    };
    let mut done = 0;
    while done < left.rows.len() {
        let (height, prefetcher) = (tallest.min(left.rows.len() - done), &mut *prefetcher);
        macro_rules! shapes {
            ($($rows:literal x $vectors:literal),*) => {
                match (height.next_multiple_of(2), right.vectors) {
                    $(($rows, $vectors) if const { has_tile::<V>(FORM, $rows, $vectors) } => {
                        if const { V::MAY_HAVE_DOT } && left.precision == Precision::Bf16 {
                            // SAFETY: the caller's promise.
                            outlined!(v, unsafe {
                                multiply_tiles::<V, FORM, $rows, $vectors, true>(v, (left, done), right, to, prefetcher)
                            })
                        } else {
                            // SAFETY: the caller's promise.
                            outlined!(v, unsafe {
                                multiply_tiles::<V, FORM, $rows, $vectors, false>(v, (left, done), right, to, prefetcher)
                            })
                        }
                    })*
                    _ => unreachable!("panels are cut to fit the registers"),
                }
            };
        }
        done = shapes!(6 x 4, 4 x 4, 2 x 4, 8 x 3, 8 x 2, 8 x 1, 6 x 3, 6 x 2, 6 x 1, 4 x 3, 4 x 2, 4 x 1, 2 x 3, 2 x 2, 2 x 1);
    }
}

/// Leaves out the tiles that no panel needs, which saves compiling them.
const fn has_tile<V: Vector>(form: u8, rows: usize, vectors: usize) -> bool {
    let is_needed = match form {
        form::PACKED => vectors > 1,
        form::PAIRED => vectors < 4,
        _ => true,
    };
    is_needed && (V::REGISTERS >= 32 || rows < 8 && vectors < 4 && rows * vectors <= 12)
}

/// Goes on from row `first` while there are rows for a tile, and returns the row after them. A tile
/// may be one row short, and then computes its last row twice.
///
/// # Safety
/// As for [`multiply`], and the panel is `VECTORS` wide.
#[inline(always)]
unsafe fn multiply_tiles<
    V: Vector,
    const FORM: u8,
    const ROWS: usize,
    const VECTORS: usize,
    const DOT: bool,
>(
    v: V,
    (left, mut first): (&Left, usize),
    right: &Right,
    (to, width): (&TileStore, usize),
    prefetcher: &mut Prefetcher,
) -> usize {
    let (tiles, depth) = ((left.rows.len() - first + 1) / ROWS, left.depth);
    // A turn of the loop is four steps, and a step takes this much of the depth.
    let (slots, stride) =
        (1 + ROWS * VECTORS * V::LANES / (24 * LINE), if FORM == form::PAIRED { 2 } else { 1 });
    let run = if FORM == form::ANY { depth.len() } else { left.run };
    let runs = if run == depth.len() { 1 } else { depth.len() / run };
    let mut ahead = prefetcher.lookahead(tiles * runs * (run / (4 * stride)).max(1), 4 * slots);
    for _ in 0..tiles {
        let is_whole = first + ROWS <= left.rows.len();
        // SAFETY: the promise of `multiply`'s caller, and only the last row can be missing.
        unsafe {
            let rows = row_starts::<ROWS>(left, first, is_whole);
            let mut sums = initial_sums::<V, FORM, ROWS, VECTORS>(v, right);
            // A large filter's sums come from beyond the second-level cache.
            if FORM == form::ANY
                && let (addend, true) = to.as_adding()
            {
                prefetch_tile::<V, ROWS, VECTORS>(v, addend, first);
            }
            let mut next_right = right.start;
            let pitch = if FORM == form::ANY { right.pitch } else { VECTORS * V::LANES };
            macro_rules! step {
                ($index:expr, $stride:expr, $slots:expr) => {
                    let at = if FORM == form::ANY { *depth.get_unchecked($index) } else { $index };
                    let mut vectors = [v.zero(); VECTORS];
                    for column in 0..VECTORS {
                        vectors[column] = v.load(next_right.add(column * V::LANES));
                    }
                    next_right = next_right.wrapping_add(pitch);
                    ahead.prefetch(v, $slots);
                    for row in 0..ROWS {
                        let from = rows[row].add(at);
                        let value = if $stride == 2 { v.splat_pair(from) } else { v.splat(*from) };
                        for column in 0..VECTORS {
                            let (vector, sum) = (vectors[column], &mut sums[row][column]);
                            *sum = match DOT {
                                true => v.dot([value, vector], *sum),
                                false => v.pin(value.mul_add(vector, *sum)),
                            };
                        }
                    }
                };
            }
            let mut done = 0;
            while done < depth.len() {
                let mut index = if FORM == form::ANY { 0 } else { *depth.get_unchecked(done) };
                let end = index + run;
                if run < 4 * stride {
                    ahead.turn(v);
                }
                while index + 4 * stride <= end {
                    step!(index, stride, 0..slots);
                    step!(index + stride, stride, slots..2 * slots);
                    step!(index + 2 * stride, stride, 2 * slots..3 * slots);
                    step!(index + 3 * stride, stride, 3 * slots..4 * slots);
                    ahead.advance();
                    index = opaque(index + 4 * stride);
                }
                while index + stride <= end {
                    step!(index, stride, 0..0);
                    index = opaque(index + stride);
                }
                if FORM == form::PAIRED && index < end {
                    step!(index, 1, 0..0);
                }
                done += run;
            }
            let count = if is_whole { ROWS } else { ROWS - 1 };
            store_sums::<V, FORM, ROWS, VECTORS>(v, sums, (to, width), first, count);
            first += count;
        }
    }
    first
}

/// Where each row of the tile from row `first` starts. Unless it is whole, its last row is the one
/// before it again.
///
/// # Safety
/// `left` is valid, and has those rows.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the rows in registers")]
unsafe fn row_starts<const ROWS: usize>(
    left: &Left,
    first: usize,
    is_whole: bool,
) -> [*const f32; ROWS] {
    let mut rows = [left.start; ROWS];
    for row in 0..ROWS {
        let index = first + if row + 1 < ROWS || is_whole { row } else { row - 1 };
        // SAFETY: the caller's promise.
        rows[row] = unsafe { left.start.add(*left.rows.get_unchecked(index)) };
    }
    rows
}

/// The bias in every row, or zeros.
///
/// # Safety
/// A bias has whole vectors for the panel.
#[inline(always)]
unsafe fn initial_sums<V: Vector, const FORM: u8, const ROWS: usize, const VECTORS: usize>(
    v: V,
    right: &Right,
) -> [[Floats<V>; VECTORS]; ROWS] {
    let mut sums = [[v.zero(); VECTORS]; ROWS];
    if FORM != form::ANY
        && let Some(bias) = right.bias
    {
        for column in 0..VECTORS {
            // SAFETY: the caller's promise.
            let bias = unsafe {
                match FORM {
                    form::PAIRED => {
                        v.zip(v.load(bias.add(column / 2 * V::LANES)), v.zero())[column % 2]
                    }
                    _ => v.load(bias.add(column * V::LANES)),
                }
            };
            for sums in &mut sums {
                sums[column] = bias;
            }
        }
    }
    sums
}

#[inline(always)]
fn prefetch_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    v: V,
    tile: Tile,
    first: usize,
) {
    for row in 0..ROWS {
        for column in 0..VECTORS {
            v.prefetch(tile.at(first + row, column * V::LANES));
        }
    }
}

/// Stores `count` rows of `sums` from row `first` on, with any pairs added up.
///
/// # Safety
/// `to` has those rows, of this width.
#[inline(always)]
unsafe fn store_sums<V: Vector, const FORM: u8, const ROWS: usize, const VECTORS: usize>(
    v: V,
    sums: [[Floats<V>; VECTORS]; ROWS],
    (to, width): (&TileStore, usize),
    first: usize,
    count: usize,
) {
    let last = (count, v.lanes((width - 1) % V::LANES + 1));
    // SAFETY: the caller's promise.
    unsafe {
        match FORM {
            form::ANY => {
                let (to, adds) = to.as_adding();
                TileStore::adding(to, adds).store(v, sums, [first, 0], last)
            }
            form::PACKED => to.store(v, sums, [first, 0], last),
            _ if VECTORS <= 2 => to.store::<V, ROWS, 1>(v, add_pairs(v, sums), [first, 0], last),
            _ => to.store::<V, ROWS, 2>(v, add_pairs(v, sums), [first, 0], last),
        }
    }
}
