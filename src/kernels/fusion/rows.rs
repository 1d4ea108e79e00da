use std::ops::Range;

use super::{Source, Tile, padded_pitch};
use crate::kernels::memory::Buffer;
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::Vector;

/// The image rows under a sliding window, as plain values.
///
/// A plain source is read in place. Otherwise each row is fetched once, into a ring that holds as
/// many rows as the window spans. Rows are numbered through the whole batch.
pub(crate) struct Rows<'a> {
    source: &'a Source<'a>,
    width: usize,
    /// Copies of each channel, side by side.
    repeats: usize,
    /// Floats from one pixel to the next.
    pub pitch: usize,
    ring: Option<Buffer>,
    /// The row in each slot of the ring.
    held: Vec<usize>,
}

impl<'a> Rows<'a> {
    pub fn new(source: &'a Source<'a>, width: usize, span: usize, repeats: usize) -> Self {
        let is_direct = source.as_plain().is_some() && repeats == 1;
        let channels = source.channels() * repeats;
        let pitch = if is_direct || repeats > 1 { channels } else { padded_pitch(channels) };
        let mut rows = Self { source, width, repeats, pitch, ring: None, held: Vec::new() };
        if !is_direct {
            // One more slot takes a row before its channels are repeated.
            rows.ring = Some(Buffer::scratch((span + 1) * rows.slot_len()));
            rows.held = vec![usize::MAX; span];
        }
        rows
    }

    #[inline(always)]
    fn slot_len(&self) -> usize {
        padded_pitch(self.width * self.pitch + crate::kernels::simd::LINE)
    }

    /// Whether a whole vector can be loaded at any channel.
    #[inline(always)]
    pub fn is_padded(&self) -> bool {
        self.ring.is_some()
    }

    /// The prefetch ticks in fetching one row.
    #[inline(always)]
    pub fn ticks<V: Vector>(&self) -> usize {
        let is_ticking = self.ring.is_some() && self.repeats == 1;
        if is_ticking { Source::ticks::<V>(self.width, self.source.channels()) } else { 0 }
    }

    #[inline]
    pub fn announce(&self, rows: Range<usize>, prefetch: &mut Prefetch) {
        self.source.announce(rows.start * self.width..rows.end * self.width, prefetch);
    }

    /// The first pixel of `row`. It stays valid until a row a whole span away is asked for.
    #[inline(always)]
    pub fn get<V: Vector>(&mut self, v: V, row: usize, prefetch: &mut Prefetch) -> *const f32 {
        let (pixels, channels) = (row * self.width..(row + 1) * self.width, self.source.channels());
        assert!(pixels.end <= self.source.pixels());
        let slot_len = self.slot_len();
        let Some(ring) = &mut self.ring else {
            let data = self.source.as_plain().expect("only a plain source has no ring");
            return data.as_ptr().wrapping_add(pixels.start * channels);
        };
        let (slots, slot) = (Tile::new(ring, slot_len), row % self.held.len());
        let start = slots.at(slot, 0);
        if std::mem::replace(&mut self.held[slot], row) != row {
            let spare = Tile { start: slots.at(self.held.len(), 0), pitch: channels };
            let to = if self.repeats == 1 { Tile { start, pitch: self.pitch } } else { spare };
            // SAFETY: the row is in the source, and a slot has room for it and a vector more.
            unsafe {
                self.source.fetch(v, (pixels, 1), 0..channels, to, prefetch);
                if self.repeats > 1 {
                    repeat_each(v, spare.start, self.width * channels, self.repeats, start);
                }
            }
        }
        start
    }
}

/// Writes each of `len` floats `repeats` times.
///
/// # Safety
/// Both buffers have a vector to spare at the end.
#[inline(always)]
unsafe fn repeat_each<V: Vector>(v: V, from: *const f32, len: usize, repeats: usize, to: *mut f32) {
    // SAFETY: each store starts inside the output, and later ones overwrite what it spills.
    unsafe {
        if repeats == 2 {
            for index in (0..len).step_by(V::LANES) {
                let values = v.load(from.add(index));
                let [low, high] = v.zip(values, values);
                low.store(to.add(2 * index));
                if 2 * index + V::LANES < 2 * len {
                    high.store(to.add(2 * index + V::LANES));
                }
            }
        } else if repeats <= V::LANES / 2 {
            let lanes = v.lanes(repeats);
            // Two values a store halves the stores, which are what this loop waits for.
            for index in (0..len).step_by(2) {
                let pair = lanes.select(v.splat(*from.add(index)), v.splat(*from.add(index + 1)));
                pair.store(to.add(index * repeats));
            }
        } else {
            for index in 0..len {
                for offset in (0..repeats).step_by(V::LANES) {
                    v.splat(*from.add(index)).store(to.add(index * repeats + offset));
                }
            }
        }
    }
}
