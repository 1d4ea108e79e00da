//! Brings the next block of each operand into cache while the current one is computed.
//!
//! A CPU drops prefetches that come in long bursts, so they are paced evenly over the block's work.

use super::simd::Vector;

const LINE_BYTES: usize = 64;

/// A stretch of a prefetch: `steps` addresses, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    at: *const f32,
    stride: usize,
    pub steps: usize,
}

impl Stretch {
    #[inline(always)]
    pub fn step<V: Vector>(&mut self, v: V) {
        v.prefetch(self.at);
        self.at = self.at.wrapping_byte_add(self.stride);
    }
}

pub(crate) struct Prefetch {
    /// Start and length in bytes of each range that is still to come.
    ranges: [(*const f32, usize); 6],
    count: usize,
    current: Stretch,
    steps_per_tick: usize,
}

impl Prefetch {
    pub fn new() -> Self {
        // An idle step still prefetches, and a mapped address saves it a page walk.
        static IDLE: f32 = 0.0;
        let current = Stretch { at: &IDLE, stride: 0, steps: 0 };
        Self { ranges: [(&IDLE, 0); 6], count: 0, current, steps_per_tick: 0 }
    }

    /// Adds `len` floats at `start`. The memory is only ever hinted at.
    #[inline]
    pub fn add(&mut self, start: *const f32, len: usize) {
        if len > 0 && self.count < self.ranges.len() {
            self.ranges[self.count] = (start, 4 * len);
            self.count += 1;
        }
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.ranges[..self.count].iter().map(|range| range.1).sum()
    }

    /// Spreads the ranges over `steps` turns of an inner loop that calls [`Self::take`].
    #[inline]
    pub fn pace_by_steps(&mut self, steps: usize) {
        self.current.stride = self.bytes().div_ceil(steps.max(1)).clamp(1, LINE_BYTES);
    }

    /// Spreads the ranges over `ticks` calls of [`Self::tick`].
    #[inline]
    pub fn pace_by_ticks(&mut self, ticks: usize) {
        self.current.stride = LINE_BYTES;
        self.steps_per_tick = self.bytes().div_ceil(LINE_BYTES * ticks.max(1)).min(32);
    }

    /// The next stretch, of 1 to `most` steps.
    #[inline(always)]
    pub fn take(&mut self, most: usize) -> Stretch {
        if self.current.steps == 0 {
            if self.count == 0 {
                self.steps_per_tick = 0;
                let at = self.ranges[0].0;
                self.current = Stretch { at, stride: 0, steps: usize::MAX };
            } else {
                self.count -= 1;
                let (at, bytes) = self.ranges[self.count];
                (self.current.at, self.current.steps) = (at, bytes.div_ceil(self.current.stride));
            }
        }
        let taken = Stretch { steps: most.min(self.current.steps), ..self.current };
        self.current.steps -= taken.steps;
        self.current.at = taken.at.wrapping_byte_add(taken.steps * taken.stride);
        taken
    }

    #[inline(always)]
    pub fn tick<V: Vector>(&mut self, v: V) {
        let mut left = self.steps_per_tick;
        while left > 0 {
            let mut stretch = self.take(left);
            left -= stretch.steps;
            for _ in 0..stretch.steps {
                stretch.step(v);
            }
        }
    }
}
