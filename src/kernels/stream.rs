//! Writes an output that is too large for the caches with streaming stores.
//!
//! Those pay only as whole, aligned lines. Where a kernel's vectors are not that, it assembles each
//! span in a small buffer, which is streamed out when the next span opens.

use std::ops::Range;

use super::memory::Buffer;
use super::parallel::pieces;
use super::simd::{LINE, Vector, outlined};

/// Outputs of at least this many floats would be evicted before anything read them.
pub(crate) const MIN_STREAMED_FLOATS: usize = 1 << 20;
/// The buffer costs a copy, so it takes a larger output than streaming from registers does.
const MIN_BUFFERED_FLOATS: usize = 2 * MIN_STREAMED_FLOATS;
/// A longer span would push the kernel's operands out of the first-level cache.
const MAX_SPAN_FLOATS: usize = 8 << 10;

pub(crate) struct Stream {
    destination: *mut f32,
    /// Room for part of a line that is carried over from the previous span, and then for a span.
    buffer: Buffer,
    span: Range<usize>,
    /// The first index still to be written: before the span, if part of a line was carried.
    unwritten: usize,
}

impl Stream {
    /// A stream to `len` floats in spans of at most `longest`, if that pays.
    pub fn new(destination: *mut f32, len: usize, longest: usize) -> Option<Self> {
        let pays = len >= MIN_BUFFERED_FLOATS && longest <= MAX_SPAN_FLOATS;
        let buffer = pays.then(|| Buffer::scratch(LINE + longest))?;
        Some(Self { destination, buffer, span: 0..0, unwritten: 0 })
    }

    /// Where destination index 0 would lie in the buffer.
    #[inline(always)]
    fn origin(&self) -> *mut f32 {
        self.buffer.start().wrapping_add(LINE).wrapping_sub(self.span.start)
    }

    /// Writes out the open span and opens `span`. Its index `i` is to be written at the returned
    /// pointer plus `i`.
    ///
    /// # Safety
    /// Every span is in the destination, is this stream's alone, and gets written in full. The last
    /// one is empty, and [`Vector::fence`] follows it.
    #[inline(always)]
    pub unsafe fn open<V: Vector>(&mut self, v: V, span: Range<usize>) -> *mut f32 {
        outlined!(v, {
            assert!(span.len() + LINE <= self.buffer.len());
            let (from, to) = (self.origin(), self.destination);
            let (start, end) = (self.unwritten, self.span.end);
            let first_line = end.min(start + (to.addr() / 4 + start).wrapping_neg() % LINE);
            let lines = first_line..first_line + (end - first_line) / LINE * LINE;
            let follows = span.start == end && !span.is_empty();
            (self.unwritten, self.span) = (if follows { lines.end } else { span.start }, span);
            let origin = self.origin();
            for vector in 0..lines.len() / V::LANES {
                let at = lines.start + vector * V::LANES;
                // SAFETY: these are whole, aligned lines of the closed span.
                unsafe { v.stream(v.load(from.wrapping_add(at)), to.add(at)) };
            }
            // The part of a line at either end takes plain stores, unless the new span can finish it.
            let last = if follows { origin } else { to };
            for (part, to) in [(start..lines.start, to), (lines.end..end, last)] {
                for vector in pieces(part, V::LANES) {
                    let (lanes, at) = (v.lanes(vector.len()), vector.start);
                    // SAFETY: the part is in the closed span or was carried before it, and the buffer
                    // has room for a line before its span.
                    unsafe { lanes.store(lanes.load(from.wrapping_add(at)), to.wrapping_add(at)) };
                }
            }
            origin
        })
    }
}
