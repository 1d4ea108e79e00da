use std::ops::Range;

use super::{Source, Tile, padded_pitch};
use crate::kernels::memory::Buffer;
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{LINE, Vector, outlined, times};

/// The image rows under a sliding window, as plain values.
///
/// A plain source is read in place. Otherwise each row is fetched once, into a ring that holds as
/// many rows as the window spans. It is fetched piece by piece just ahead of the window, so that it
/// is read while still in the first-level cache. Rows are numbered through the whole batch.
pub(crate) struct Rows<'a> {
    source: &'a Source<'a>,
    width: usize,
    /// The first column that is read.
    first_column: usize,
    /// Floats from one pixel to the next.
    pub pitch: usize,
    slot_len: usize,
    /// Floats in a slot before its first column.
    margin: usize,
    repeats: Option<Repeats>,
    ring: Option<Buffer>,
    /// The row in each slot of the ring.
    held: Vec<usize>,
    /// The rows that are being fetched, each with the place of its column 0.
    fresh: Vec<(usize, *mut f32)>,
}

/// What it takes to lay copies of each channel side by side.
struct Repeats {
    /// The source channel behind each repeated one, through to the end of the pitch.
    picks: Vec<u32>,
    /// Pixels before their channels are repeated.
    spare: Buffer,
}

impl<'a> Rows<'a> {
    /// The window spans `rows`, and at most `columns` are read at a time. Each channel comes
    /// `repeats` times.
    pub fn new(
        source: &'a Source<'a>,
        width: usize,
        [rows, columns]: [usize; 2],
        repeats: usize,
    ) -> Self {
        let channels = source.channels() * repeats;
        if source.as_plain().is_some() && repeats == 1 {
            return Self::in_place(source, width);
        }
        let pitch = padded_pitch(channels);
        let repeats = (repeats > 1).then(|| Repeats {
            picks: (0..pitch).map(|channel| (channel.min(channels - 1) / repeats) as u32).collect(),
            spare: Buffer::scratch(columns * padded_pitch(source.channels())),
        });
        Self { pitch, repeats, ..Self::in_place(source, width) }.with_ring(rows, columns * pitch)
    }

    /// Whole rows with no gaps between pixels, and with that many zeros `before` and `after`.
    pub fn padded(
        source: &'a Source<'a>,
        width: usize,
        span: usize,
        before: usize,
        after: usize,
    ) -> Self {
        let margin = before.next_multiple_of(LINE);
        let mut rows = Self { margin, ..Self::in_place(source, width) }
            .with_ring(span, margin + width * source.channels() + after);
        rows.ring.iter_mut().for_each(|ring| ring.fill(0.0));
        rows
    }

    fn in_place(source: &'a Source<'a>, width: usize) -> Self {
        Self {
            source,
            width,
            first_column: 0,
            pitch: source.channels(),
            slot_len: 0,
            margin: 0,
            repeats: None,
            ring: None,
            held: Vec::new(),
            fresh: Vec::new(),
        }
    }

    fn with_ring(self, span: usize, row_len: usize) -> Self {
        let slot_len = padded_pitch(row_len + LINE);
        let ring = Some(Buffer::scratch(span * slot_len));
        Self { slot_len, ring, held: vec![usize::MAX; span], ..self }
    }

    /// Moves on to the columns from `first` on.
    #[inline]
    pub fn start_strip(&mut self, first: usize) {
        self.first_column = first;
        self.held.fill(usize::MAX);
    }

    /// Moves the window down. The rows that it had must have been fetched in full.
    #[inline]
    pub fn advance(&mut self) {
        self.fresh.clear();
    }

    #[inline]
    pub fn enqueue(&self, [rows, columns]: [Range<usize>; 2], prefetcher: &mut Prefetcher) {
        self.source.enqueue(
            PrefetchRegion::new(rows, columns, self.width, self.source.channels()),
            prefetcher,
        );
    }

    /// Where column 0 of `row` would be. It stays there until a row a whole span away is asked for.
    /// A row that is new to the window has only what [`Self::fetch`] brings.
    #[inline(always)]
    pub fn locate(&mut self, row: usize) -> *const f32 {
        assert!((row + 1) * self.width <= self.source.pixels());
        let Some(ring) = &self.ring else {
            let data = self.source.as_plain().expect("only a plain source has no ring");
            return data.as_ptr().wrapping_add(row * self.width * self.pitch);
        };
        let slot = row % self.held.len();
        // A slice of the ring would invalidate the pointers to its other rows.
        let start = ring.start().wrapping_add(slot * self.slot_len + self.margin);
        let start = start.wrapping_sub(self.first_column * self.pitch);
        if std::mem::replace(&mut self.held[slot], row) != row {
            self.fresh.push((row, start));
        }
        start
    }

    /// Fetches some columns and channels of the rows that are new to the window.
    ///
    /// # Safety
    /// The columns are among those that are read. The channels start on a multiple of a line, and end
    /// on one or at the last. After [`Self::start_strip`], the window has been advanced.
    #[inline(always)]
    pub unsafe fn fetch<V: Vector>(
        &mut self,
        v: V,
        columns: &Range<usize>,
        channels: &Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        for &(row, start) in &self.fresh {
            let pixels = row * self.width + columns.start..row * self.width + columns.end;
            let to = Tile { start, pitch: self.pitch }.from(columns.start, channels.start);
            let (mut wanted, mut tile, mut picks) = (channels.clone(), to, &[][..]);
            if let Some(repeats) = &mut self.repeats {
                picks = &repeats.picks[channels.start..channels.end.next_multiple_of(V::LANES)];
                wanted = picks[0] as usize..picks[picks.len() - 1] as usize + 1;
                tile = Tile::new(&mut repeats.spare, padded_pitch(self.source.channels()));
            }
            // SAFETY: `locate` checked the row, and a slot has room for the columns that are read.
            unsafe {
                self.source.fetch(v, pixels.into(), wanted, tile, prefetcher);
                if !picks.is_empty() {
                    repeat_channels(v, tile, (columns.len(), picks), to);
                }
            }
        }
    }
}

/// Writes channel `picks[c] - picks[0]` of each of the pixels of `from` to channel `c` of `to`.
///
/// # Safety
/// The picks are whole vectors within the pitch of `to`, and rise by at most one at a time. `from`
/// has a vector to spare.
#[inline(always)]
unsafe fn repeat_channels<V: Vector>(v: V, from: Tile, (pixels, picks): (usize, &[u32]), to: Tile) {
    let first = picks[0];
    outlined!(
        v,
        for (vector, picks) in picks.chunks_exact(V::LANES).enumerate() {
            let mut lanes = [0.0; LINE];
            for (lane, pick) in lanes.iter_mut().zip(picks) {
                *lane = f32::from_bits(pick - picks[0]);
            }
            let lanes = v.read(&lanes, v.zero());
            let (mut source, mut at) =
                (from.at(0, (picks[0] - first) as usize), to.at(0, vector * V::LANES));
            // SAFETY: the caller's promise.
            times!(pixels, unsafe {
                v.pin(v.permute(v.load(source), lanes)).store(at);
                (source, at) = (source.wrapping_add(from.pitch), at.wrapping_add(to.pitch));
            });
        }
    )
}
