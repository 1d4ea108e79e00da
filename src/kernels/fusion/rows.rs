use std::ops::Range;

use super::{Source, Tile, padded_pitch, sweep_cycles};
use crate::kernels::memory::Buffer;
use crate::kernels::simd::{LINE, Vector, outlined, times};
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
    /// The source channel behind each repeated one, through to the end of the pitch.
    picks: Vec<u32>,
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
        let pitch = if is_direct { channels } else { padded_pitch(channels) };
        let slot_len = padded_pitch(widest * pitch + LINE);
        let mut rows = Self {
            source,
            width,
            columns: 0..widest,
            repeats,
            pitch,
            slot_len,
            picks: (0..if repeats > 1 { pitch } else { 0 })
                .map(|channel| (channel.min(channels - 1) / repeats) as u32)
                .collect(),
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
                    repeat_channels(
                        v,
                        spare,
                        (self.columns.len(), &self.picks),
                        Tile { start, pitch: self.pitch },
                    );
                }
            }
        }
        start.wrapping_sub(self.columns.start * self.pitch)
    }
}

/// Writes channel `picks[c]` of each of the pixels of `from` to channel `c` of `to`.
///
/// # Safety
/// The picks are whole vectors that fill the pitch of `to`, and rise by at most one at a time. `from`
/// has a vector to spare.
#[inline(always)]
unsafe fn repeat_channels<V: Vector>(v: V, from: Tile, (pixels, picks): (usize, &[u32]), to: Tile) {
    outlined!(
        v,
        for (vector, picks) in picks.chunks_exact(V::LANES).enumerate() {
            let mut lanes = [0; LINE];
            for (lane, pick) in lanes.iter_mut().zip(picks) {
                *lane = pick - picks[0];
            }
            let (mut source, mut at) = (from.at(0, picks[0] as usize), to.at(0, vector * V::LANES));
            // SAFETY: the caller's promise.
            times!(pixels, unsafe {
                v.pin(v.permute(v.load(source), &lanes)).store(at);
                (source, at) = (source.wrapping_add(from.pitch), at.wrapping_add(to.pitch));
            });
        }
    )
}
