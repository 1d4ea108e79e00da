use std::ops::Range;

use super::{Source, Tile, padded_pitch, sweep_cycles};
use crate::kernels::memory::Buffer;
use crate::kernels::simd::{LINE, Vector};
use crate::kernels::traffic::{Region, Traffic};

/// The image rows under a sliding window, as plain values.
///
/// A plain source is read in place. Otherwise each row is fetched once, into a ring that holds as
/// many rows as the window spans. Rows are numbered through the whole batch.
pub(crate) struct Rows<'a> {
    source: &'a Source<'a>,
    width: usize,
    /// The columns that are read.
    columns: Range<usize>,
    /// Copies of each channel, side by side.
    repeats: usize,
    /// Floats from one pixel to the next.
    pub pitch: usize,
    slot_len: usize,
    ring: Option<Buffer>,
    /// The row in each slot of the ring.
    held: Vec<usize>,
}

impl<'a> Rows<'a> {
    /// The window spans `span` rows, and at most `widest` columns are read at a time.
    pub fn new(
        source: &'a Source<'a>,
        width: usize,
        [span, widest]: [usize; 2],
        repeats: usize,
    ) -> Self {
        let is_direct = source.as_plain().is_some() && repeats == 1;
        let channels = source.channels() * repeats;
        let pitch = if is_direct || repeats > 1 { channels } else { padded_pitch(channels) };
        let slot_len = padded_pitch(widest * pitch + LINE);
        let mut rows = Self {
            source,
            width,
            columns: 0..widest,
            repeats,
            pitch,
            slot_len,
            ring: None,
            held: Vec::new(),
        };
        if !is_direct {
            // One more slot takes a row before its channels are repeated.
            rows.ring = Some(Buffer::scratch((span + 1) * slot_len));
            rows.held = vec![usize::MAX; span];
        }
        rows
    }

    /// Moves on to other columns.
    #[inline]
    pub fn read_columns(&mut self, columns: Range<usize>) {
        assert!(columns.end <= self.width && columns.len() * self.pitch + LINE <= self.slot_len);
        self.columns = columns;
        self.held.fill(usize::MAX);
    }

    /// The cycles that fetching one row reports.
    #[inline(always)]
    pub fn cycles<V: Vector>(&self) -> usize {
        if self.ring.is_some() {
            sweep_cycles(V::LANES, 1, self.columns.len() * self.source.channels())
        } else {
            0
        }
    }

    #[inline]
    pub fn announce(&self, [rows, columns]: [Range<usize>; 2], traffic: &mut Traffic<'a>) {
        self.source
            .announce(Region::new(rows, columns, self.width, self.source.channels()), traffic);
    }

    /// Where column 0 of `row` would be. It stays valid until a row a whole span away is asked for.
    #[inline(always)]
    pub fn get<V: Vector>(&mut self, v: V, row: usize, traffic: &mut Traffic) -> *const f32 {
        let (first, channels) = (row * self.width, self.source.channels());
        let pixels = first + self.columns.start..first + self.columns.end;
        assert!(pixels.end <= self.source.pixels());
        let Some(ring) = &mut self.ring else {
            let data = self.source.as_plain().expect("only a plain source has no ring");
            return data.as_ptr().wrapping_add(first * channels);
        };
        let (slots, slot) = (Tile::new(ring, self.slot_len), row % self.held.len());
        let start = slots.at(slot, 0);
        if std::mem::replace(&mut self.held[slot], row) != row {
            let spare = Tile { start: slots.at(self.held.len(), 0), pitch: channels };
            let to = if self.repeats == 1 { Tile { start, pitch: self.pitch } } else { spare };
            // SAFETY: the row is in the source, and a slot has room for it and a vector more.
            unsafe {
                self.source.fetch(v, pixels.into(), 0..channels, to, traffic);
                if self.repeats > 1 {
                    repeat_each(v, spare.start, self.columns.len() * channels, self.repeats, start);
                }
            }
        }
        start.wrapping_sub(self.columns.start * self.pitch)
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
