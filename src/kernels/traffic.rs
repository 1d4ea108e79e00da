//! Keeps memory busy while a task computes: it prefetches the next block of each operand, and
//! streams out the last block of the result.
//!
//! Both are paced over the block's work in short bursts. A CPU drops prefetches once too many are in
//! flight, so each burst also loads a line that was asked for earlier, and waits for it.

use std::marker::PhantomData;
use std::ops::Range;

use super::simd::{LINE, Vector};
use super::stream::Stream;

/// Floats in a burst.
const BURST: usize = 8 * LINE;
/// The most bursts in flight.
const IN_FLIGHT: usize = 12;
/// The credit that pays for a burst.
const PRICE: isize = 1 << 20;

/// `count` pieces of a tensor, each `len` floats long and `pitch` floats after the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct Region {
    pub first: usize,
    pub len: usize,
    pub pitch: usize,
    pub count: usize,
}

impl Region {
    /// Some of the items of some rows, where a row has `width` items of `size` floats.
    #[inline]
    pub fn new(rows: Range<usize>, items: Range<usize>, width: usize, size: usize) -> Self {
        let (pitch, len) = (width * size, items.len() * size);
        let first = rows.start * pitch + items.start * size;
        if len == pitch {
            Self { first, len: rows.len() * len, pitch, count: 1 }
        } else {
            Self { first, len, pitch, count: rows.len() }
        }
    }

    /// Whole pixels of `channels` floats.
    #[inline]
    pub fn pixels(pixels: Range<usize>, channels: usize) -> Self {
        Self::new(pixels, 0..1, 1, channels)
    }
}

/// A region under way.
#[derive(Clone, Copy)]
struct Cursor {
    at: *const f32,
    piece_end: *const f32,
    region: Region,
}

/// Earns bursts as work is done.
#[derive(Default)]
struct Pace {
    credit: isize,
    per_cycle: isize,
}

impl Pace {
    /// A little faster than needed, because the cycles are an estimate.
    #[inline]
    fn new(floats: usize, cycles: usize) -> Self {
        let bursts_per_cycle = 1.125 * floats as f32 / (BURST * cycles.max(1)) as f32;
        Self { credit: 0, per_cycle: (bursts_per_cycle.min(0.25) * PRICE as f32) as isize }
    }

    #[inline(always)]
    fn earn(&mut self, cycles: usize) {
        self.credit += cycles as isize * self.per_cycle;
    }

    #[inline(always)]
    fn spend(&mut self) -> bool {
        let is_due = self.credit > 0;
        if is_due {
            self.credit -= PRICE;
        }
        is_due
    }
}

pub(crate) struct Traffic<'a> {
    /// The regions that are still to be prefetched are `cursors[next..count]`.
    cursors: [Cursor; 6],
    next: usize,
    count: usize,
    /// Their floats, in whole bursts.
    expected: usize,
    /// Where the last bursts were.
    recent: [*const f32; 16],
    bursts: usize,
    reading: Pace,
    pub(super) stream: Option<Stream>,
    writing: Pace,
    operands: PhantomData<&'a [f32]>,
}

impl<'a> Traffic<'a> {
    pub fn new() -> Self {
        static MAPPED: f32 = 0.0;
        Self {
            cursors: [Cursor { at: &MAPPED, piece_end: &MAPPED, region: Region::default() }; 6],
            next: 0,
            count: 0,
            expected: 0,
            recent: [&MAPPED; 16],
            bursts: 0,
            reading: Pace::default(),
            stream: None,
            writing: Pace::default(),
            operands: PhantomData,
        }
    }

    /// Forgets what is left of the last block's regions.
    #[inline]
    pub fn next_block(&mut self) {
        (self.next, self.count, self.expected) = (0, 0, 0);
    }

    /// Queues the part of `region` that is in `tensor`.
    #[inline]
    pub fn expect(&mut self, tensor: &'a [f32], region: Region) {
        // SAFETY: a slice is mapped while it is borrowed.
        unsafe { self.expect_raw(tensor, region) }
    }

    /// # Safety
    /// The tensor stays mapped while this lives. Other threads may be writing it.
    #[inline]
    pub unsafe fn expect_raw(&mut self, tensor: *const [f32], mut region: Region) {
        let room = tensor.len().saturating_sub(region.first);
        region.len = region.len.min(room);
        if region.count > 1 && (region.count - 1) * region.pitch + region.len > room {
            region.count = (room - region.len) / region.pitch + 1;
        }
        if let Some(cursor) =
            self.cursors.get_mut(self.count).filter(|_| region.len * region.count > 0)
        {
            let at = tensor.cast::<f32>().wrapping_add(region.first);
            *cursor = Cursor { at, piece_end: at.wrapping_add(region.len), region };
            self.count += 1;
            self.expected += region.count * region.len.next_multiple_of(BURST);
        }
    }

    /// Spreads the expected regions, and `written` floats of output, over about `cycles` of ticks.
    #[inline]
    pub fn pace(&mut self, cycles: usize, written: usize) {
        self.reading = Pace::new(self.expected, cycles);
        self.writing =
            if self.stream.is_some() { Pace::new(written, cycles) } else { Pace::default() };
    }

    /// Reports work of about `cycles`: half a cycle for a vector's multiply-add.
    #[inline(always)]
    pub fn tick<V: Vector>(&mut self, v: V, cycles: usize) {
        self.reading.earn(cycles);
        while self.reading.spend() {
            if self.next >= self.count {
                self.reading = Pace::default();
                break;
            }
            // SAFETY: `count` never passes the array's length.
            let cursor = unsafe { self.cursors.get_unchecked_mut(self.next) };
            let at = cursor.at;
            for line in (0..BURST).step_by(LINE) {
                v.prefetch(at.wrapping_add(line));
            }
            // SAFETY: each recent burst started inside an expected region.
            unsafe { v.wait_for(self.recent[self.bursts.wrapping_sub(IN_FLIGHT) % 16]) };
            self.recent[self.bursts % 16] = at;
            self.bursts = self.bursts.wrapping_add(1);
            cursor.at = at.wrapping_add(BURST);
            if cursor.at >= cursor.piece_end {
                cursor.piece_end = cursor.piece_end.wrapping_add(cursor.region.pitch);
                cursor.at = cursor.piece_end.wrapping_sub(cursor.region.len);
                cursor.region.count -= 1;
                self.next += usize::from(cursor.region.count == 0);
            }
        }
        if self.writing.per_cycle > 0 {
            self.writing.earn(cycles);
            while self.writing.spend() {
                if let Some(stream) = &mut self.stream {
                    stream.drain_burst::<V, BURST>(v);
                }
            }
        }
    }
}
