use std::ops::Range;

use super::Tile;
use crate::kernels::memory::Buffer;
use crate::kernels::simd::{Floats, LINE, Simd, Vector, vectorized};

/// Two sums for each channel. The sink's [`Epilogue`](super::Epilogue) says of what.
#[derive(Clone, Default)]
pub(crate) struct Sums {
    pub first: Vec<f64>,
    pub second: Vec<f64>,
}

impl Sums {
    /// Empty sums count as zeros.
    pub fn plus(mut self, other: Self) -> Self {
        for (sums, others) in [(&mut self.first, other.first), (&mut self.second, other.second)] {
            sums.resize(sums.len().max(others.len()), 0.0);
            sums.iter_mut().zip(others).for_each(|(sum, other)| *sum += other);
        }
        self
    }
}

/// One task's running sums for a line of channels.
///
/// They are sums of `x - pivot`, with the pivot near the mean, so that 32 bits survive a mean far
/// larger than the deviation.
#[repr(C)]
pub(super) struct Accumulator {
    pub first: [f32; LINE],
    pub second: [f32; LINE],
    pub pivot: [f32; LINE],
    pub count: [f32; LINE],
}

impl Accumulator {
    /// The lanes from `channel` on, in a part whose accumulators start at `first`.
    #[inline(always)]
    pub fn lanes(first: *mut Self, channel: usize) -> AccumulatorLanes {
        AccumulatorLanes(first.wrapping_add(channel / LINE).wrapping_byte_add(4 * (channel % LINE)))
    }
}

/// An [`Accumulator`] moved along so that its fields start at one vector's lanes.
#[derive(Clone, Copy)]
pub(super) struct AccumulatorLanes(*mut Accumulator);

impl AccumulatorLanes {
    /// # Safety
    /// The lanes are in an accumulator that this task has claimed.
    #[inline(always)]
    pub unsafe fn has_pivot(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { *(&raw const (*self.0).count).cast::<f32>() != 0.0 }
    }

    /// Makes the mean of the `rows` of `tile` the pivot, if there is none.
    ///
    /// # Safety
    /// As for [`Self::has_pivot`], and the tile has a whole vector in each of these rows.
    #[inline(always)]
    pub unsafe fn ensure_pivot<V: Vector>(self, v: V, tile: Tile, rows: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.has_pivot() {
                let mut sum = v.zero();
                for row in 0..rows {
                    sum = sum + v.load(tile.at(row, 0));
                }
                (sum / v.splat(rows as i32 as f32)).store((&raw mut (*self.0).pivot).cast());
            }
        }
    }

    /// Counts some `rows`, and starts their sums.
    ///
    /// # Safety
    /// As for [`Self::has_pivot`].
    #[inline(always)]
    pub unsafe fn moments<V: Vector>(self, v: V, rows: usize) -> Moments<V> {
        // SAFETY: the caller's promise.
        unsafe {
            let count: *mut f32 = (&raw mut (*self.0).count).cast();
            (v.load(count) + v.splat(rows as i32 as f32)).store(count);
            Moments {
                pivot: v.load((&raw const (*self.0).pivot).cast()),
                first: v.zero(),
                second: v.zero(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::has_pivot`].
    #[inline(always)]
    pub unsafe fn add<V: Vector>(self, first: Floats<V>, second: Floats<V>) {
        // SAFETY: the caller's promise.
        unsafe {
            for (field, sum) in
                [(&raw mut (*self.0).first, first), (&raw mut (*self.0).second, second)]
            {
                (sum.v.load(field.cast()) + sum).store(field.cast());
            }
        }
    }
}

/// The sums of a few rows around the pivot, and of their squares.
pub(super) struct Moments<V: Vector> {
    pivot: Floats<V>,
    pub first: Floats<V>,
    pub second: Floats<V>,
}

impl<V: Vector> Moments<V> {
    #[inline(always)]
    pub fn take(&mut self, value: Floats<V>) {
        let centered = value - self.pivot;
        self.first = self.first + centered;
        self.second = value.v.pin(centered.mul_add(centered, self.second));
    }
}

const ACCUMULATOR_LEN: usize = size_of::<Accumulator>() / 4;

/// The accumulators of all parts of a tensor.
pub(super) struct PartialSums {
    buffer: Buffer,
    parts: usize,
    channels: usize,
}

impl PartialSums {
    pub fn new(parts: usize, channels: usize) -> Self {
        let buffer = Buffer::scratch(parts * channels.div_ceil(LINE) * ACCUMULATOR_LEN);
        Self { buffer, parts, channels }
    }

    /// Zeroes the accumulators of `channels` in `part`, and returns that part's first one.
    ///
    /// # Safety
    /// No other task has these lines of channels in this part.
    pub unsafe fn claim(&self, part: usize, channels: Range<usize>) -> *mut Accumulator {
        assert!(part < self.parts && channels.end <= self.channels);
        let first = part * self.channels.div_ceil(LINE) * ACCUMULATOR_LEN;
        let accumulators = self.buffer.start().wrapping_add(first).cast::<Accumulator>();
        let lines = channels.start / LINE..channels.end.div_ceil(LINE);
        // SAFETY: in bounds by the assertion, and the task's alone by the caller's promise.
        unsafe { accumulators.add(lines.start).write_bytes(0, lines.len()) };
        accumulators
    }

    /// Adds the parts in order, in 64 bits, and takes the pivots back out.
    pub fn total(self, simd: Simd) -> Sums {
        let lines = self.channels.div_ceil(LINE);
        let (mut first, mut second) = (vec![[0.0; LINE]; lines], vec![[0.0; LINE]; lines]);
        let start = self.buffer.as_ptr().cast::<Accumulator>();
        // SAFETY: the buffer holds this many, and any bits are an accumulator.
        let accumulators = unsafe { std::slice::from_raw_parts(start, self.parts * lines) };
        vectorized!(simd, |_v| for part in accumulators.chunks_exact(lines.max(1)) {
            for ((part, first), second) in part.iter().zip(&mut first).zip(&mut second) {
                let (mut sums, mut squares): ([f64; LINE], [f64; LINE]) = (*first, *second);
                for lane in 0..LINE {
                    let (sum, pivot) = (f64::from(part.first[lane]), f64::from(part.pivot[lane]));
                    let shifted = f64::from(part.count[lane]) * pivot + sum;
                    sums[lane] += shifted;
                    squares[lane] += f64::from(part.second[lane]) + pivot * (sum + shifted);
                }
                (*first, *second) = (sums, squares);
            }
        });
        let [first, second] = [first, second].map(|lines| {
            let mut sums = lines.into_flattened();
            sums.truncate(self.channels);
            sums
        });
        Sums { first, second }
    }
}
