//! Keeps memory busy while a task computes, by prefetching the next block of each operand.
//!
//! Memory time hides behind arithmetic only if requests leave at an even rate: a CPU stalls on a
//! burst, or drops it. So every inner loop has *slots*: prefetch instructions a few cycles apart.
//! Each moves the address on by the bytes that are queued divided by the slots that are left, so
//! that the next block arrives just as this one ends.

use std::ops::Range;

use super::simd::{LINE, Vector};
use super::{Precision, Values};

/// `count` pieces of a tensor, each `len` floats long and `pitch` floats after the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct PrefetchRegion {
    pub first: usize,
    pub len: usize,
    pub pitch: usize,
    pub count: usize,
}

impl PrefetchRegion {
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

    /// The words that hold these values.
    #[inline]
    pub fn in_words(self, precision: Precision) -> Self {
        let [first, len, pitch] = [self.first, self.len, self.pitch].map(|it| precision.words(it));
        Self { first, len, pitch, ..self }
    }

    /// Whole pixels of `channels` floats.
    #[inline]
    pub fn pixels(pixels: Range<usize>, channels: usize) -> Self {
        Self::new(pixels, 0..1, 1, channels)
    }
}

/// The prefetches of one inner loop, which keeps this in two registers.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    at: *const f32,
    bytes_per_turn: usize,
    slots: usize,
}

impl Lookahead {
    /// Issues the slots of one turn of the loop.
    #[inline(always)]
    pub fn turn<V: Vector>(&mut self, v: V) {
        self.prefetch(v, 0..self.slots);
        self.advance();
    }

    /// As [`Self::turn`], with so many slots that it pays to skip them when nothing is queued.
    #[inline(always)]
    pub fn turn_unless_idle<V: Vector>(&mut self, v: V) {
        if self.bytes_per_turn > 0 {
            self.turn(v);
        }
    }

    /// Issues some of the slots of a turn, for a loop that spreads them through its body.
    #[inline(always)]
    pub fn prefetch<V: Vector>(&self, v: V, slots: Range<usize>) {
        for slot in slots {
            v.prefetch(self.at.wrapping_add(slot * LINE));
        }
    }

    /// Ends a turn whose slots went through [`Self::prefetch`].
    #[inline(always)]
    pub fn advance(&mut self) {
        self.at = self.at.wrapping_byte_add(self.bytes_per_turn);
    }
}

/// One task's queue of regions to prefetch.
pub(crate) struct Prefetcher {
    /// The piece under way, and the pace through it.
    at: *const f32,
    bytes_left: usize,
    bytes_per_slot: usize,
    /// The pieces after it are in `regions[next..count]`, each region with its tensor.
    regions: [(*const f32, PrefetchRegion); 6],
    next: usize,
    count: usize,
    floats_queued: usize,
    /// The slots of this block so far, and of the last two, the shorter of which sets the pace.
    slots: usize,
    last_slots: [usize; 2],
}

/// Where slots point when they have nothing to do: lines that stay in cache.
static IDLE: [f32; 16 * LINE] = [1.0; 16 * LINE];

impl Prefetcher {
    /// One that fetches its first block's regions as fast as it can.
    #[inline]
    pub fn new() -> Self {
        Self::starting_with(0)
    }

    /// One whose first block will have about this many slots.
    #[inline]
    pub fn starting_with(slots: usize) -> Self {
        Self {
            at: IDLE.as_ptr(),
            bytes_left: 0,
            bytes_per_slot: 0,
            regions: [(IDLE.as_ptr(), PrefetchRegion::default()); 6],
            next: 0,
            count: 0,
            floats_queued: 0,
            slots: 0,
            last_slots: [slots, usize::MAX],
        }
    }

    /// Starts a block, and forgets what is left of the last one's regions.
    #[inline]
    pub fn next_block(&mut self) {
        if self.slots > 0 {
            self.last_slots = [self.last_slots[1], std::mem::take(&mut self.slots)];
        }
        (self.bytes_left, self.next, self.count, self.floats_queued) = (0, 0, 0, 0);
    }

    /// Queues the part of `region` that is in `tensor`. Nothing is read through the pointer.
    #[inline]
    pub fn enqueue(&mut self, tensor: *const [f32], mut region: PrefetchRegion) {
        let room = tensor.len().saturating_sub(region.first);
        region.len = region.len.min(room);
        if region.count > 1 && (region.count - 1) * region.pitch + region.len > room {
            region.count = (room - region.len) / region.pitch + 1;
        }
        let floats = region.len * region.count;
        if let Some(place) = self.regions.get_mut(self.count).filter(|_| floats > 0) {
            *place = (tensor.cast(), region);
            self.count += 1;
            self.floats_queued += floats;
        }
    }

    /// The same for a region of values in either format.
    #[inline]
    pub fn enqueue_values(&mut self, tensor: Values, region: PrefetchRegion) {
        self.enqueue(tensor.words, region.in_words(tensor.precision));
    }

    /// The prefetches for a loop of `turns`, each with a constant number of `slots`.
    #[inline(always)]
    pub fn lookahead(&mut self, turns: usize, slots: usize) -> Lookahead {
        if self.bytes_left == 0 {
            self.next_piece();
        }
        let mut ahead =
            Lookahead { at: self.at, bytes_per_turn: slots * self.bytes_per_slot, slots };
        let bytes = turns * ahead.bytes_per_turn;
        if bytes > self.bytes_left {
            ahead.bytes_per_turn = (self.bytes_left as f32 / turns as f32) as usize + 1;
        }
        self.at = self.at.wrapping_byte_add(bytes);
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.slots += turns * slots;
        ahead
    }

    #[inline(never)]
    fn next_piece(&mut self) {
        let Some((tensor, region)) = self.regions[..self.count].get_mut(self.next) else {
            (self.at, self.bytes_left, self.bytes_per_slot) = (IDLE.as_ptr(), usize::MAX, 0);
            return;
        };
        let slots_left =
            self.last_slots[0].min(self.last_slots[1]).saturating_sub(self.slots).max(1);
        let pace = (4 * self.floats_queued) as f32 / slots_left as f32;
        self.bytes_per_slot = (pace as usize + 1).min(4 * LINE);
        (self.at, self.bytes_left) = (tensor.wrapping_add(region.first), 4 * region.len);
        self.floats_queued -= region.len;
        region.first += region.pitch;
        region.count -= 1;
        self.next += usize::from(region.count == 0);
    }
}
