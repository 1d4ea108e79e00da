//! Writes an output that is too large for the caches with streaming stores.
//!
//! Those pay only as whole, aligned lines, in address order and in short bursts. Kernels produce
//! tiles in another order, for arrays of any alignment. So a span is assembled in one small buffer
//! while the span before it drains from another.

use std::ops::Range;

use super::memory::Buffer;
use super::parallel::pieces;
use super::simd::{LINE, Vector};

/// Outputs of at least this many bytes would be evicted before anything read them.
pub(crate) const MIN_STREAMED_BYTES: usize = 8 << 20;

pub(crate) struct Stream {
    destination: *mut f32,
    /// Two halves, each a line carried over from the previous span and then room for a span.
    buffer: Buffer,
    half_len: usize,
    open_half: usize,
    span: Range<usize>,
    /// The next destination index to write, and the end of what is ready for it.
    drained: usize,
    ready: usize,
    /// Where destination index 0 would lie if the draining half went on for ever.
    draining: *const f32,
    /// The first index that the open half has to write: before the span, if a line was carried.
    unwritten: usize,
}

impl Stream {
    /// A stream whose spans have at most `longest` floats.
    pub fn new(destination: *mut f32, longest: usize) -> Self {
        let half_len = LINE + longest.next_multiple_of(LINE);
        Self {
            destination,
            buffer: Buffer::scratch(2 * half_len),
            half_len,
            open_half: 0,
            span: 0..0,
            drained: 0,
            ready: 0,
            draining: std::ptr::null(),
            unwritten: 0,
        }
    }

    /// Where destination index 0 would lie in the open half.
    #[inline(always)]
    fn origin(&mut self) -> *mut f32 {
        let half = self.buffer.as_mut_ptr().wrapping_add(self.open_half * self.half_len);
        half.wrapping_add(LINE).wrapping_sub(self.span.start)
    }

    /// Floats by which destination index `index` is past the start of its line.
    #[inline(always)]
    fn misalignment(&self, index: usize) -> usize {
        (self.destination.addr() / 4 + index) % LINE
    }

    /// Closes the open span and opens `span`. Its index `i` is to be written at the returned pointer
    /// plus `i`.
    ///
    /// # Safety
    /// Every span is in the destination, is this stream's alone, and gets written in full.
    #[inline(always)]
    pub unsafe fn open<V: Vector>(&mut self, v: V, span: Range<usize>) -> *mut f32 {
        assert!(span.len() + LINE <= self.half_len);
        self.drain(v, self.ready - self.drained);
        let (start, end) = (self.unwritten, self.span.end);
        self.draining = self.origin();
        self.drained = end.min(start + (LINE - self.misalignment(start)) % LINE);
        self.ready = self.drained + (end - self.drained) / LINE * LINE;
        let follows = span.start == end && !span.is_empty();
        self.unwritten = if follows { self.ready } else { span.start };
        (self.open_half, self.span) = (1 - self.open_half, span);
        let origin = self.origin();
        // The part of a line at either end takes plain stores, unless the new span can finish it.
        for (part, to) in [
            (start..self.drained, self.destination),
            (self.ready..end, if follows { origin } else { self.destination }),
        ] {
            for vector in pieces(part, V::LANES) {
                let lanes = v.lanes(vector.len());
                // SAFETY: the part is in the closed span or the line carried before it, and a half
                // has room for a line before its span.
                unsafe {
                    lanes.store(
                        lanes.load(self.draining.wrapping_add(vector.start)),
                        to.wrapping_add(vector.start),
                    )
                };
            }
        }
        origin
    }

    /// Streams `FLOATS` of the closed span, a multiple of a line, if that many are left.
    #[inline(always)]
    pub fn drain_burst<V: Vector, const FLOATS: usize>(&mut self, v: V) {
        if self.drained + FLOATS <= self.ready {
            self.drain(v, FLOATS);
        }
    }

    #[inline(always)]
    fn drain<V: Vector>(&mut self, v: V, floats: usize) {
        let (from, to) =
            (self.draining.wrapping_add(self.drained), self.destination.wrapping_add(self.drained));
        for vector in 0..floats / V::LANES {
            let at = vector * V::LANES;
            // SAFETY: `open` made `drained..ready` whole aligned lines of this stream's part, and
            // both callers keep to that.
            unsafe { v.stream(v.load(from.add(at)), to.add(at)) };
        }
        self.drained += floats;
    }

    /// Writes all that is left.
    ///
    /// # Safety
    /// As for [`Self::open`].
    #[inline(always)]
    pub unsafe fn finish<V: Vector>(mut self, v: V) {
        // SAFETY: the caller's promise.
        unsafe { self.open(v, 0..0) };
        self.drain(v, self.ready - self.drained);
        v.fence();
    }
}
