//! The micro-kernels, on a stretch of a few rows in blocks of seven pixels.
//!
//! Loop order: blocks, vectors of channels, rows, runs of taps, source columns. The block's seven
//! vectors and the run's taps stay in registers, so each source vector is loaded once for all the taps
//! that it meets, and the next row finds it in the first-level cache. Padding is never stored: a
//! column outside the image is skipped.

use std::ops::Range;

use crate::kernels::fusion::{PerChannel, Tile, TileStore};
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::{Lookahead, Prefetcher};
use crate::kernels::simd::{Floats, LINE, Lanes, Vector, opaque, outlined};

/// Pixels in a block. MobileNet's widths are multiples of it.
pub(super) const PIXELS: usize = 7;

/// Neighbouring taps of one filter row.
#[derive(Clone, Copy)]
pub(super) struct TapRun {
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
        matches!((width, stride), (2 | 4, 1) | (3 | 5 | 7, 1 | 2))
    }
}

/// The runs of some target rows, one row after the other.
#[derive(Clone, Default)]
pub(super) struct TapRuns {
    pub all: Vec<TapRun>,
    /// How many each row has.
    pub counts: Vec<usize>,
}

/// Some positions and channels of one column phase of a few rows.
pub(super) struct Stretch<'a> {
    pub runs: &'a TapRuns,
    pub shape: &'a RunShape,
    /// Floats from one source column to the next.
    pub pitch: usize,
    /// Taps in the filter, which is packed as vectors of channels, then taps.
    pub taps: usize,
    pub positions: Range<usize>,
    pub channels: Range<usize>,
}

/// The half that writes the window times the filter.
#[derive(Clone, Copy)]
pub(super) struct Correlating<'a> {
    /// The packed filter.
    pub filter: *const f32,
    pub bias: Option<&'a PerChannel>,
    /// A row for each position, from the stretch's first channel on.
    pub to: TileStore,
    /// Floats from one target row of it to the next.
    pub row_pitch: usize,
}

/// The half that sums the filter gradient: for each tap, the source pixel that it reads times the
/// fixed tensor's pixel at the target.
#[derive(Clone, Copy)]
pub(super) struct Accumulating {
    /// The fixed tensor's pixels. They may be where the other half writes.
    pub fixed: Tile,
    pub row_pitch: usize,
    /// Packed as the filter is.
    pub sums: *mut f32,
}

/// Where a block is, counted from the start of its stretch.
struct BlockPlace {
    row: usize,
    position: usize,
    /// Its first channel.
    column: usize,
}

impl Stretch<'_> {
    /// Runs either half, or both, and writes nothing around the stretch.
    ///
    /// # Safety
    /// The runs' rows and all that the halves point to have the stretch's channels.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(
        &self,
        v: V,
        correlating: Option<&Correlating>,
        accumulating: Option<&Accumulating>,
        prefetcher: &mut Prefetcher,
    ) {
        // Each copy has its halves, and the run's width and stride, as constants. Single taps take
        // any stride as a longer pitch.
        macro_rules! each_shape {
            ($correlating:expr, $accumulating:expr) => {
                each_shape!($correlating, $accumulating, 3 1, 3 2, 5 1, 5 2, 7 1, 7 2, 2 1, 4 1)
            };
            ($correlating:expr, $accumulating:expr, $($width:literal $stride:literal),*) => {{
                let prefetcher = &mut *prefetcher;
                match (self.shape.width, self.shape.stride) {
                    $(($width, $stride) => outlined!(v, {
                        self.run_as::<V, $width, $stride>(v, $correlating, $accumulating, prefetcher)
                    }),)*
                    _ => outlined!(v, self.run_as::<V, 1, 1>(v, $correlating, $accumulating, prefetcher)),
                }
            }};
        }
        // SAFETY: the caller's promise.
        unsafe {
            // With enough registers, the halves of a backward pass share their loads.
            if const { V::REGISTERS >= 32 }
                && let (Some(first), Some(second), 1) =
                    (correlating, accumulating, self.shape.stride)
            {
                return each_shape!(Some(first), Some(second), 3 1, 5 1, 7 1, 2 1, 4 1);
            }
            if let Some(half) = accumulating {
                each_shape!(None, Some(half));
            }
            if let Some(half) = correlating {
                each_shape!(Some(half), None);
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], and the constants are those of the shape.
    #[inline(always)]
    unsafe fn run_as<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        correlating: Option<&Correlating>,
        accumulating: Option<&Accumulating>,
        prefetcher: &mut Prefetcher,
    ) {
        let (halves, width) = ((correlating, accumulating), self.channels.len());
        for positions in pieces(self.positions.clone(), PIXELS) {
            let position = positions.start - self.positions.start;
            let (block, mut column) =
                (RegisterBlock::<V, WIDTH, STRIDE>::new(v, self, positions), 0);
            // SAFETY: the promise of `run`'s caller.
            unsafe {
                // The common blocks get a copy that has next to no branches.
                while block.is_common && column + if V::FREE_MASKS { 1 } else { V::LANES } <= width
                {
                    let lanes = v.lanes(if V::FREE_MASKS { width - column } else { V::LANES });
                    let block = RegisterBlock { is_common: true, pixels: PIXELS, lanes, ..block };
                    self.run_rows(v, block, position, column, halves, prefetcher);
                    column += V::LANES;
                }
                while column < width {
                    let block =
                        RegisterBlock { is_common: false, lanes: v.lanes(width - column), ..block };
                    self.run_rows(v, block, position, column, halves, prefetcher);
                    column += V::LANES;
                }
            }
        }
    }

    /// `position` and `column` are the block's place in the stretch.
    ///
    /// # Safety
    /// As for [`Self::run`], and the block is at that place in the stretch.
    #[inline(always)]
    unsafe fn run_rows<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        block: RegisterBlock<V, WIDTH, STRIDE>,
        position: usize,
        column: usize,
        halves: (Option<&Correlating>, Option<&Accumulating>),
        prefetcher: &mut Prefetcher,
    ) {
        // A block moves a line for each of its pixels, and one for each source pixel that is new.
        let slots = (PIXELS * (1 + STRIDE * STRIDE) * V::LANES).div_ceil(WIDTH.max(3) * LINE);
        let ahead = &mut prefetcher.lookahead(self.runs.all.len(), slots);
        let mut runs = &self.runs.all[..];
        for (row, &count) in self.runs.counts.iter().enumerate() {
            // SAFETY: the counts add up to the runs, and the rest is the promise of `run`'s caller.
            unsafe {
                let (own, rest) = runs.split_at_unchecked(count);
                self.run_block(v, block, own, BlockPlace { row, position, column }, halves, ahead);
                runs = rest;
            }
        }
    }

    /// # Safety
    /// As for [`Self::run_rows`], and the runs are those of that row.
    #[inline(always)]
    unsafe fn run_block<V: Vector, const WIDTH: usize, const STRIDE: usize>(
        &self,
        v: V,
        block: RegisterBlock<V, WIDTH, STRIDE>,
        runs: &[TapRun],
        BlockPlace { row, position, column }: BlockPlace,
        (correlating, accumulating): (Option<&Correlating>, Option<&Accumulating>),
        ahead: &mut Lookahead,
    ) {
        let channel = self.channels.start + column;
        let (mut results, mut own) = ([[v.zero()]; PIXELS], [v.zero(); PIXELS]);
        let filter = correlating.map(|half| half.filter.wrapping_add(channel * self.taps));
        let totals = accumulating.map(|half| half.sums.wrapping_add(channel * self.taps));
        // SAFETY: the promise of `run`'s caller.
        unsafe {
            if let Some(Correlating { bias: Some(bias), .. }) = correlating {
                results = [[bias.load(v, channel)]; PIXELS];
            }
            if let Some(&Accumulating { fixed, row_pitch, .. }) = accumulating {
                let mut at = fixed.at(position, column + row * row_pitch);
                for (pixel, value) in own.iter_mut().enumerate() {
                    if pixel < block.pixels {
                        *value = block.lanes.load(at);
                    }
                    at = at.wrapping_add(fixed.pitch);
                }
            }
            for run in runs {
                ahead.turn_unless_idle(v);
                let (mut weights, mut sums) = ([v.zero(); WIDTH], [v.zero(); WIDTH]);
                if let Some(filter) = filter {
                    for (tap, weight) in weights.iter_mut().enumerate() {
                        *weight = v.load(filter.add(run.taps + tap * V::LANES));
                    }
                }
                block.slide(
                    run,
                    column,
                    #[inline(always)]
                    |x, tap, pixel| {
                        if filter.is_some() {
                            results[pixel][0] = v.pin(x.mul_add(weights[tap], results[pixel][0]));
                        }
                        if totals.is_some() {
                            sums[tap] = v.pin(x.mul_add(own[pixel], sums[tap]));
                        }
                    },
                );
                if let Some(totals) = totals {
                    for (tap, &sum) in sums.iter().enumerate() {
                        let total = totals.add(run.taps + tap * V::LANES);
                        (v.load(total) + sum).store(total);
                    }
                }
            }
            if let Some(half) = correlating {
                let to = half.to.skipping(row * half.row_pitch);
                to.store(v, results, [position, column], (block.pixels, block.lanes));
            }
        }
    }
}

/// Up to seven positions, and the source columns that they read.
#[derive(Clone, Copy)]
struct RegisterBlock<'a, V: Vector, const WIDTH: usize, const STRIDE: usize> {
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

impl<'a, V: Vector, const WIDTH: usize, const STRIDE: usize> RegisterBlock<'a, V, WIDTH, STRIDE> {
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
    ///
    /// # Safety
    /// The run's row has the block's lanes from channel `column` of the stretch on.
    #[inline(always)]
    unsafe fn slide(
        &self,
        run: &TapRun,
        column: usize,
        mut meet: impl FnMut(Floats<V>, usize, usize),
    ) {
        let mut start = run.start.wrapping_add(self.shift + column);
        let real =
            if self.is_common || WIDTH > 1 { self.real } else { self.real_columns(run.column) };
        // Written out by the macro, so that every index is a constant.
        macro_rules! columns {
            ($($column:literal)+) => {$(
                if const { $column < Self::COLUMNS } {
                    // Few enough offsets to stay in registers.
                    if const { $column % 3 == 0 && $column > 0 } {
                        start = start.wrapping_add(3 * self.pitch).map_addr(opaque);
                    }
                    let bit = 1u32 << $column;
                    if (self.is_common && Self::INNER & bit != 0) || real & bit != 0 {
                        // SAFETY: a real column is a pixel of the run's row, with these lanes.
                        let x = unsafe { self.lanes.load(start.wrapping_add($column % 3 * self.pitch)) };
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
