//! Writes an output that is too large for the caches with streaming stores.
//!
//! Those pay only as whole, aligned lines, in address order and in short bursts. Kernels produce
//! tiles in another order, for arrays of any alignment. So a span is assembled in one small buffer
//! while the span before it drains from another.

use std::ops::Range;

use super::memory::Buffer;
use super::simd::{LINE, Vector};

/// Outputs of at least this many bytes would be evicted before anything read them.
pub(crate) const MIN_STREAMED_BYTES: usize = 16 << 20;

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
}

impl Stream {
    /// A stream whose spans have at most `longest` floats, and follow each other from `start`.
    pub fn new(destination: *mut f32, start: usize, longest: usize) -> Self {
        let half_len = LINE + longest.next_multiple_of(LINE);
        Self {
            destination,
            buffer: Buffer::scratch(2 * half_len),
            half_len,
            open_half: 0,
            span: start..start,
            drained: start,
            ready: start,
            draining: std::ptr::null(),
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

    /// Closes the open span and opens the next, up to `end`. Index `i` of the new span is to be
    /// written at the returned pointer plus `i`.
    ///
    /// # Safety
    /// Every span is in the destination, is this stream's alone, and gets written in full.
    #[inline(always)]
    pub unsafe fn open<V: Vector>(&mut self, v: V, end: usize) -> *mut f32 {
        let start = self.span.end;
        assert!(end - start + LINE <= self.half_len);
        // SAFETY: all indices are in the closed span or the line carried before it, and the
        // assertion keeps the new span in its half.
        unsafe {
            self.drain(v, usize::MAX);
            self.draining = self.origin();
            // Only the stream's first line can start off a boundary.
            while self.drained < start && self.misalignment(self.drained) != 0 {
                *self.destination.add(self.drained) = *self.draining.wrapping_add(self.drained);
                self.drained += 1;
            }
            self.ready = self.drained + (start - self.drained) / LINE * LINE;
            (self.open_half, self.span) = (1 - self.open_half, start..end);
            let origin = self.origin();
            let carried = start.wrapping_sub(LINE);
            origin
                .wrapping_add(carried)
                .copy_from_nonoverlapping(self.draining.wrapping_add(carried), LINE);
            origin
        }
    }

    /// Streams about `floats` of the closed span, if that many are left.
    #[inline(always)]
    pub fn drain<V: Vector>(&mut self, v: V, floats: usize) {
        let end = self.drained + floats.min(self.ready - self.drained).next_multiple_of(LINE);
        let (from, to) = (self.draining, self.destination);
        let mut index = self.drained;
        while index < end {
            // SAFETY: `open` made `drained..ready` whole aligned lines of this stream's part.
            unsafe { v.stream(v.load(from.wrapping_add(index)), to.add(index)) };
            index += V::LANES;
        }
        self.drained = end;
    }

    /// Writes all that is left.
    ///
    /// # Safety
    /// As for [`Self::open`].
    #[inline(always)]
    pub unsafe fn finish<V: Vector>(mut self, v: V) {
        let end = self.span.end;
        // SAFETY: the caller's promise. Less than a line is left after the drain.
        unsafe {
            self.open(v, end);
            self.drain(v, usize::MAX);
            let rest = self.draining.wrapping_add(self.drained);
            self.destination.add(self.drained).copy_from_nonoverlapping(rest, end - self.drained);
        }
        v.fence();
    }
}
