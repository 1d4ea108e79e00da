//! The micro-kernels: a block of seven neighbouring pixels of one row.
//!
//! Loop order: vectors of channels, runs of taps, source columns. The block's seven vectors and the
//! run's taps stay in registers, so each source vector is loaded once for all the taps it meets.
//! Padding is never stored: a column outside the image is skipped.

use std::ops::Range;

use crate::kernels::fusion::{PerChannel, Tile};
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{Floats, Lanes, Vector, outlined};

/// Pixels in a block. MobileNet's widths are multiples of it.
pub(super) const PIXELS: usize = 7;

/// Neighbouring taps of one filter row, placed for one block.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// Channel 0 of the first source column, which may lie outside the image.
    pub start: *const f32,
    /// A bit for each source column that is to be read.
    pub columns: u32,
    /// The index of the first tap in the filter.
    pub tap: usize,
}

/// What all runs of a phase have in common.
#[derive(Clone, Copy)]
pub(super) struct RunShape {
    /// Taps in a run.
    pub width: usize,
    /// Source columns from one pixel of the block to the next.
    pub stride: usize,
    /// From one tap's index to the next.
    pub tap_step: isize,
}

impl RunShape {
    /// The widths and strides that have a kernel. Any other window is cut into single taps.
    pub fn has_kernel(width: usize, stride: usize) -> bool {
        matches!((width, stride), (2, 1) | (3 | 5 | 7, 1 | 2))
    }

    /// The source columns that `pixels` pixels read.
    #[inline(always)]
    pub fn columns(&self, pixels: usize) -> usize {
        (pixels - 1) * self.stride + self.width
    }
}

/// Calls `$kernel` with the shape's width and stride as constants.
macro_rules! each_shape {
    ($v:ident, $shape:expr, $block:ident.$kernel:ident $arguments:tt) => {
        each_shape!($v, $shape, $block.$kernel $arguments, 3 1, 3 2, 5 1, 5 2, 7 1, 7 2, 2 1, 1 1)
    };
    ($v:ident, $shape:expr, $block:ident.$kernel:ident $arguments:tt, $($width:literal $stride:literal),*) => {
        match ($shape.width, $shape.stride) {
            $(($width, $stride) => outlined!($v, $block.$kernel::<V, $width, $stride> $arguments),)*
            _ => unreachable!("other windows are cut into single taps"),
        }
    };
}

pub(super) struct Block<'a> {
    pub runs: &'a [Run],
    pub shape: RunShape,
    /// Floats from one source column to the next.
    pub pitch: usize,
    /// Whether whole vectors can be read past the source's last channel.
    pub is_padded: bool,
    /// Taps in the filter, which is packed as vectors of channels, then taps.
    pub taps: usize,
    /// Pixels of the block that exist.
    pub pixels: usize,
}

/// Where the results of a block go.
#[derive(Clone, Copy)]
pub(super) enum Landing {
    /// A tile with room for a whole block of whole vectors.
    Roomy(Tile),
    /// Rows of a tensor, where nothing else may be written.
    Exact(Tile),
}

impl Block<'_> {
    /// Computes `channels` of the block's pixels.
    ///
    /// # Safety
    /// The runs' columns, the packed filter, the bias and the landing all have these channels.
    #[inline(always)]
    pub unsafe fn correlate<V: Vector>(
        &self,
        v: V,
        channels: Range<usize>,
        filter: (*const f32, Option<&PerChannel>),
        to: Landing,
        prefetch: &mut Prefetch,
    ) {
        // SAFETY: the caller's promise.
        unsafe { each_shape!(v, self.shape, self.correlate_as(v, channels, filter, to, prefetch)) }
    }

    /// Adds to each tap's sum the products of `fixed`, the block's own pixels, with what the tap
    /// reads for them.
    ///
    /// # Safety
    /// The runs' columns, the packed sums and the rows of `fixed` all have these channels.
    #[inline(always)]
    pub unsafe fn accumulate<V: Vector>(
        &self,
        v: V,
        channels: Range<usize>,
        fixed: Tile,
        sums: *mut f32,
        prefetch: &mut Prefetch,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            each_shape!(v, self.shape, self.accumulate_as(v, channels, fixed, sums, prefetch))
        }
    }

    /// Where each tap of `run` is in a packed filter.
    #[inline(always)]
    fn tap_offset<V: Vector>(&self, channel: usize, run: &Run, tap: usize) -> usize {
        let index = run.tap.wrapping_add_signed(tap as isize * self.shape.tap_step);
        channel * self.taps + index * V::LANES
    }

    #[inline(always)]
    unsafe fn correlate_as<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        channels: Range<usize>,
        (filter, bias): (*const f32, Option<&PerChannel>),
        to: Landing,
        prefetch: &mut Prefetch,
    ) {
        let block = Block { ..*self };
        for vector in pieces(channels.clone(), V::LANES) {
            prefetch.tick(v);
            let (channel, lanes) = (vector.start, v.lanes(vector.len()));
            // SAFETY: the promise of `correlate`'s caller.
            unsafe {
                let start = match bias {
                    Some(bias) => bias.load(v, channel),
                    None => v.zero(),
                };
                let mut sums = [start; PIXELS];
                for run in block.runs {
                    let mut taps = [v.zero(); WIDTH];
                    for (tap, weight) in taps.iter_mut().enumerate() {
                        *weight = v.load(filter.add(block.tap_offset::<V>(channel, run, tap)));
                    }
                    block.slide::<V, WIDTH, STRIDE>(
                        v,
                        (run, channel, lanes),
                        #[inline(always)]
                        |x, tap, pixel| sums[pixel] = x.mul_add(taps[tap], sums[pixel]),
                    );
                }
                let column = channel - channels.start;
                for (pixel, &sum) in sums.iter().enumerate() {
                    match to {
                        Landing::Roomy(tile) => sum.store(tile.at(pixel, column)),
                        Landing::Exact(rows) if pixel < block.pixels => {
                            lanes.store(sum, rows.at(pixel, column));
                        }
                        Landing::Exact(_) => {}
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn accumulate_as<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        channels: Range<usize>,
        fixed: Tile,
        totals: *mut f32,
        prefetch: &mut Prefetch,
    ) {
        let block = Block { ..*self };
        for vector in pieces(channels.clone(), V::LANES) {
            prefetch.tick(v);
            let (channel, lanes) = (vector.start, v.lanes(vector.len()));
            // SAFETY: the promise of `accumulate`'s caller.
            unsafe {
                let mut own = [v.zero(); PIXELS];
                for (pixel, value) in own.iter_mut().enumerate() {
                    if pixel < block.pixels {
                        *value = lanes.load(fixed.at(pixel, channel - channels.start));
                    }
                }
                for run in block.runs {
                    let mut sums = [v.zero(); WIDTH];
                    block.slide::<V, WIDTH, STRIDE>(
                        v,
                        (run, channel, lanes),
                        #[inline(always)]
                        |x, tap, pixel| sums[tap] = x.mul_add(own[pixel], sums[tap]),
                    );
                    for (tap, &sum) in sums.iter().enumerate() {
                        let total = totals.add(block.tap_offset::<V>(channel, run, tap));
                        (v.load(total) + sum).store(total);
                    }
                }
            }
        }
    }

    /// Calls `meet` with each source vector of `run`, for each tap and pixel that it belongs to.
    #[inline(always)]
    unsafe fn slide<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        (run, channel, lanes): (&Run, usize, Lanes<V>),
        mut meet: impl FnMut(Floats<V>, usize, usize),
    ) {
        let (mut at, wanted) = (run.start.wrapping_add(channel), run.columns);
        // Written out by the macro, so that every index is a constant.
        macro_rules! columns {
            (|$bit:pat_param| $is_read:expr, $load:expr) => {
                columns!(|$bit| $is_read, $load, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
            };
            (|$bit:pat_param| $is_read:expr, $load:expr, $($column:literal)+) => {{$(
                if const { $column < (PIXELS - 1) * STRIDE + WIDTH } {
                    let $bit = 1u32 << $column;
                    if $is_read {
                        // SAFETY: a column whose bit is set is a real pixel with these lanes.
                        let x = unsafe { $load };
                        for tap in 0..WIDTH {
                            let reach = usize::wrapping_sub($column, tap);
                            if reach % STRIDE == 0 && reach / STRIDE < PIXELS {
                                meet(x, tap, reach / STRIDE);
                            }
                        }
                    }
                    at = at.wrapping_add(self.pitch);
                }
            )+}};
        }
        let all = (1 << ((PIXELS - 1) * STRIDE + WIDTH)) - 1;
        if wanted == all && (V::FREE_MASKS || self.is_padded || lanes.are_all()) {
            columns!(|_| true, if V::FREE_MASKS { lanes.load(at) } else { v.load(at) });
        } else {
            columns!(|bit| wanted & bit != 0, lanes.load(at));
        }
        let _ = at;
    }
}
