//! The micro-kernels, on a stretch of one row in blocks of seven pixels.
//!
//! Loop order: blocks, vectors of channels, runs of taps, source columns. The block's seven vectors
//! and the run's taps stay in registers, so each source vector is loaded once for all the taps that
//! it meets. Padding is never stored: a column outside the image is skipped.

use std::ops::Range;

use crate::kernels::fusion::{Landing, PerChannel, Tile};
use crate::kernels::parallel::pieces;
use crate::kernels::simd::{Floats, Lanes, Vector, outlined};
use crate::kernels::traffic::Traffic;

/// Pixels in a block. MobileNet's widths are multiples of it.
pub(super) const PIXELS: usize = 7;

/// Neighbouring taps of one filter row.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The source column that the first tap reads for position 0. It may lie outside the image.
    pub column: isize,
    /// Channel 0 of that column.
    pub start: *const f32,
    /// Where the taps are among the packed ones of a vector, in floats.
    pub taps: usize,
}

/// What all runs of a phase have in common.
#[derive(Clone)]
pub(super) struct RunShape {
    /// Taps in a run.
    pub width: usize,
    /// Source columns from one position to the next.
    pub stride: usize,
    /// The first columns of the runs, from the lowest to the highest.
    pub columns: [isize; 2],
    /// Columns in the source.
    pub sources: usize,
}

impl RunShape {
    /// The widths and strides that have a kernel. Any other window is cut into single taps.
    pub fn has_kernel(width: usize, stride: usize) -> bool {
        matches!((width, stride), (2, 1) | (3 | 5 | 7, 1 | 2))
    }
}

/// Calls `$kernel` with the run's width and stride as constants. Single taps take any stride as a
/// longer pitch.
macro_rules! each_shape {
    ($v:ident, $stretch:ident.$kernel:ident $arguments:tt) => {
        each_shape!($v, $stretch.$kernel $arguments, 3 1, 3 2, 5 1, 5 2, 7 1, 7 2, 2 1)
    };
    ($v:ident, $stretch:ident.$kernel:ident $arguments:tt, $($width:literal $stride:literal),*) => {
        match ($stretch.shape.width, $stretch.shape.stride) {
            $(($width, $stride) => outlined!($v, $stretch.$kernel::<V, $width, $stride> $arguments),)*
            _ => outlined!($v, $stretch.$kernel::<V, 1, 1> $arguments),
        }
    };
}

/// Some positions and channels of one phase of one row.
pub(super) struct Stretch<'a> {
    pub runs: &'a [Run],
    pub shape: &'a RunShape,
    /// Floats from one source column to the next.
    pub pitch: usize,
    /// Taps in the filter, which is packed as vectors of channels, then taps.
    pub taps: usize,
    pub positions: Range<usize>,
    pub channels: Range<usize>,
}

/// Evaluates `$body` for each block and vector of a stretch, with `$row` and `$column` their place
/// in it. The common blocks get a copy that has next to no branches.
macro_rules! each_block {
    ($v:ident, $stretch:ident, $traffic:ident, |$block:ident, $row:ident, $column:ident| $body:expr) => {
        let (channels, cycles) =
            ($stretch.channels.clone(), $stretch.runs.len() * WIDTH * PIXELS / 2);
        for positions in pieces($stretch.positions.clone(), PIXELS) {
            let $row = positions.start - $stretch.positions.start;
            let (mut block, mut $column) =
                (Block::<V, WIDTH, STRIDE>::new($v, $stretch, positions), 0);
            if block.is_common {
                while $column + V::LANES <= channels.len() {
                    $traffic.tick($v, cycles);
                    let $block = Block {
                        is_common: true,
                        pixels: PIXELS,
                        lanes: $v.lanes(V::LANES),
                        ..block
                    };
                    $body;
                    $column += V::LANES;
                }
                if V::FREE_MASKS && $column < channels.len() {
                    $traffic.tick($v, cycles);
                    let $block = Block {
                        is_common: true,
                        pixels: PIXELS,
                        lanes: $v.lanes(channels.len() - $column),
                        ..block
                    };
                    $body;
                    continue;
                }
            }
            while $column < channels.len() {
                $traffic.tick($v, cycles);
                block.lanes = $v.lanes(channels.len() - $column);
                let $block = Block { is_common: false, ..block };
                $body;
                $column += V::LANES;
            }
        }
    };
}

impl Stretch<'_> {
    /// Writes the stretch's results to the rows of `to`, and nothing around them.
    ///
    /// # Safety
    /// The runs' rows, the packed filter, the bias and `to` all have the stretch's channels.
    #[inline(always)]
    pub unsafe fn correlate<V: Vector>(
        &self,
        v: V,
        filter: (*const f32, Option<&PerChannel>),
        to: &Landing,
        traffic: &mut Traffic,
    ) {
        // SAFETY: the caller's promise.
        unsafe { each_shape!(v, self.correlate_as(v, filter, to, traffic)) }
    }

    /// Adds to each tap's sum the products of `fixed`, the stretch's own pixels, with what the tap
    /// reads for them.
    ///
    /// # Safety
    /// The runs' rows, the packed sums and the rows of `fixed` all have the stretch's channels.
    #[inline(always)]
    pub unsafe fn accumulate<V: Vector>(
        &self,
        v: V,
        fixed: Tile,
        sums: *mut f32,
        traffic: &mut Traffic,
    ) {
        // SAFETY: the caller's promise.
        unsafe { each_shape!(v, self.accumulate_as(v, fixed, sums, traffic)) }
    }

    #[inline(always)]
    unsafe fn correlate_as<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        (filter, bias): (*const f32, Option<&PerChannel>),
        to: &Landing,
        traffic: &mut Traffic,
    ) {
        let (runs, first, taps) = (self.runs, self.channels.start, self.taps);
        let bias = bias.map(|bias| bias.padded_from(first));
        // SAFETY: the promise of `correlate`'s caller.
        each_block!(v, self, traffic, |block, row, column| unsafe {
            let start = match bias {
                Some(bias) => v.load(bias.add(column)),
                None => v.zero(),
            };
            let (mut sums, filter) = ([[start]; PIXELS], filter.add((first + column) * taps));
            for run in runs {
                let mut weights = [v.zero(); WIDTH];
                for (tap, weight) in weights.iter_mut().enumerate() {
                    *weight = v.load(filter.add(run.taps + tap * V::LANES));
                }
                block.slide(
                    run,
                    column,
                    #[inline(always)]
                    |x, tap, pixel| {
                        sums[pixel][0] = v.pin(x.mul_add(weights[tap], sums[pixel][0]));
                    },
                );
            }
            to.store(v, sums, [row, column], (block.pixels, block.lanes));
        });
    }

    #[inline(always)]
    unsafe fn accumulate_as<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        fixed: Tile,
        totals: *mut f32,
        traffic: &mut Traffic,
    ) {
        let (runs, first, taps) = (self.runs, self.channels.start, self.taps);
        // SAFETY: the promise of `accumulate`'s caller.
        each_block!(v, self, traffic, |block, row, column| unsafe {
            let (mut own, mut at) = ([v.zero(); PIXELS], fixed.at(row, column));
            for (pixel, value) in own.iter_mut().enumerate() {
                if pixel < block.pixels {
                    *value = block.lanes.load(at);
                }
                at = at.wrapping_add(fixed.pitch);
            }
            let totals = totals.add((first + column) * taps);
            for run in runs {
                let mut sums = [v.zero(); WIDTH];
                block.slide(
                    run,
                    column,
                    #[inline(always)]
                    |x, tap, pixel| {
                        sums[tap] = v.pin(x.mul_add(own[pixel], sums[tap]));
                    },
                );
                for (tap, &sum) in sums.iter().enumerate() {
                    let total = totals.add(run.taps + tap * V::LANES);
                    (v.load(total) + sum).store(total);
                }
            }
        });
    }
}

/// Up to seven positions, and the source columns that they read.
#[derive(Clone, Copy)]
struct Block<'a, V: Vector, const WIDTH: usize, const STRIDE: usize> {
    shape: &'a RunShape,
    first: usize,
    pixels: usize,
    lanes: Lanes<V>,
    /// Floats from a run's start to the block's first column and the stretch's first channel.
    shift: usize,
    /// Floats from one column that a run reads to the next.
    pitch: usize,
    /// Whether it has all its pixels, and at most half a run's columns on either side are padding.
    is_common: bool,
    /// A bit for each column of a common block that is real.
    real: u32,
}

impl<'a, V: Vector, const WIDTH: usize, const STRIDE: usize> Block<'a, V, WIDTH, STRIDE> {
    const COLUMNS: usize = (PIXELS - 1) * STRIDE + WIDTH;
    const INNER: u32 = (1 << (Self::COLUMNS - WIDTH / 2)) - (1 << (WIDTH / 2));

    #[inline(always)]
    fn new(v: V, stretch: &Stretch<'a>, positions: Range<usize>) -> Self {
        let (shape, pitch) = (stretch.shape, stretch.pitch);
        let mut block = Self {
            shape,
            first: positions.start * shape.stride,
            pixels: positions.len(),
            lanes: v.lanes(V::LANES),
            shift: positions.start * shape.stride * pitch + stretch.channels.start,
            pitch: if WIDTH == 1 { pitch * shape.stride } else { pitch },
            is_common: false,
            real: 0,
        };
        block.real = block.real_columns(shape.columns[0]);
        if WIDTH == 1 {
            block.real &= block.real_columns(shape.columns[1]);
        }
        block.is_common = block.pixels == PIXELS && block.real & Self::INNER == Self::INNER;
        block
    }

    /// A bit for each column that a run from `column` needs, and that is not padding.
    #[inline(always)]
    fn real_columns(&self, column: isize) -> u32 {
        let (first, needed) = (self.first as isize + column, (self.pixels - 1) * STRIDE + WIDTH);
        let [before_start, before_end] = [0, self.shape.sources as isize].map(
            #[inline(always)]
            |edge| {
                let distance = (edge - first).max(0) as usize;
                let is_strided = WIDTH == 1 && self.shape.stride > 1;
                (1u32
                    << needed.min(if is_strided {
                        distance.div_ceil(self.shape.stride)
                    } else {
                        distance
                    }))
                    - 1
            },
        );
        before_end & !before_start
    }

    /// Calls `meet` with each source vector of `run`, for each tap and pixel that it belongs to.
    #[inline(always)]
    unsafe fn slide(
        &self,
        run: &Run,
        column: usize,
        mut meet: impl FnMut(Floats<V>, usize, usize),
    ) {
        let start = run.start.wrapping_add(self.shift + column);
        let real =
            if self.is_common || WIDTH > 1 { self.real } else { self.real_columns(run.column) };
        // Written out by the macro, so that every index is a constant.
        macro_rules! columns {
            ($($column:literal)+) => {$(
                if const { $column < Self::COLUMNS } {
                    let bit = 1u32 << $column;
                    if (self.is_common && Self::INNER & bit != 0) || real & bit != 0 {
                        // SAFETY: a real column is a pixel of the run's row, with these lanes.
                        let x = unsafe { self.lanes.load(start.wrapping_add($column * self.pitch)) };
                        for tap in 0..WIDTH {
                            let reach = usize::wrapping_sub($column, tap);
                            if reach % STRIDE == 0 && reach / STRIDE < PIXELS {
                                meet(x, tap, reach / STRIDE);
                            }
                        }
                    }
                }
            )+};
        }
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
    }
}
