use std::ops::Range;

use super::sums::PartialSums;
use super::tile_store::RegisterEpilogue;
use super::{Activation, AffineActivation, Sums, Writer};
use crate::kernels::parallel::Disjoint;
use crate::kernels::planner::even_count_from;
use crate::kernels::simd::{LINE, Simd};
use crate::kernels::stream::{MIN_STREAMED_FLOATS, Stream};
use crate::kernels::{Precision, Values, ValuesMut};

/// The most pixels that one task should sum in 32 bits.
const PIXELS_PER_SUM: usize = 4096;

/// What happens to each value on its way out.
#[derive(Clone, Copy)]
pub(crate) enum Epilogue<'a> {
    Activate(Activation),
    /// The sums are of `x` and of `x * x`.
    Moments,
    /// The values are gradients at the output of an affine activation of the given buffer `y`. They
    /// are taken back through it to `dz`. The sums are of `dz` and of `dz * (y - mean)`.
    Gradient(&'a AffineActivation, Values<'a>),
}

/// Where a kernel's results go: `epilogue(result + addend)`.
pub(crate) struct Sink<'a> {
    destination: Option<&'a mut [f32]>,
    precision: Precision,
    len: usize,
    channels: usize,
    addend: Option<Values<'a>>,
    epilogue: Epilogue<'a>,
}

impl<'a> Sink<'a> {
    pub fn new(destination: &'a mut [f32], channels: usize) -> Self {
        Self::storing(destination.into(), channels)
    }

    pub fn storing(destination: ValuesMut<'a>, channels: usize) -> Self {
        let (len, ValuesMut { words, precision }) = (destination.shared().len(), destination);
        assert!(channels.is_multiple_of(precision.per_word()));
        Self { destination: Some(words), precision, ..Self::discard(len, channels) }
    }

    /// A sink that keeps only the sums.
    pub fn discard(len: usize, channels: usize) -> Self {
        let epilogue = Epilogue::Activate(Activation::Identity);
        Self { destination: None, precision: Precision::F32, len, channels, addend: None, epilogue }
    }

    pub fn adding(self, addend: Option<Values<'a>>) -> Self {
        assert!(addend.is_none_or(|addend| addend.len() == self.len));
        Self { addend, ..self }
    }

    pub fn with_epilogue(self, epilogue: Epilogue<'a>) -> Self {
        if let Epilogue::Gradient(affine, buffer) = epilogue {
            assert!(affine.has_channels(self.channels) && buffer.len() == self.len);
        }
        Self { epilogue, ..self }
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The destination's words, the addend and the epilogue.
    pub fn parts(&mut self) -> (Option<&mut [f32]>, Option<Values<'a>>, Epilogue<'a>) {
        (self.destination.as_deref_mut(), self.addend, self.epilogue)
    }

    /// Whether it takes `pixels` pixels of `channels` floats.
    pub fn fits(&self, pixels: usize, channels: usize) -> bool {
        self.channels == channels && self.len == pixels * channels
    }

    /// Treats each `count` neighbouring pixels as one, unless the epilogue depends on the channel.
    pub fn merging_pixels(self, count: usize) -> Result<Self, Self> {
        let is_uniform = matches!(self.epilogue, Epilogue::Activate(_));
        if is_uniform { Ok(Self { channels: count * self.channels, ..self }) } else { Err(self) }
    }

    /// `parts`, or more if that many would make the sums too long.
    pub fn parts_for(&self, parts: usize) -> usize {
        match self.epilogue {
            Epilogue::Activate(_) => parts,
            _ => parts.max(even_count_from(self.len / self.channels.max(1) / PIXELS_PER_SUM)),
        }
    }

    /// Whether a micro-kernel can [store to it itself](Writer::direct).
    pub fn is_direct(&self) -> bool {
        self.destination.is_some()
            && RegisterEpilogue::of(self.epilogue, std::ptr::null_mut()).is_some()
    }

    /// Whether it could be streamed only through a buffer, which takes its spans in order.
    pub fn needs_buffer(&self, simd: Simd) -> bool {
        self.destination
            .as_ref()
            .is_some_and(|to| !vectors_are_lines(simd, to.as_ptr(), self.channels, self.precision))
    }

    /// Readies the sink for tasks that cut its pixels into `parts`.
    pub fn share(self, simd: Simd, parts: usize) -> SharedSink<'a> {
        let has_sums = !matches!(self.epilogue, Epilogue::Activate(_));
        SharedSink {
            simd,
            destination: self.destination.map(Disjoint::new),
            precision: self.precision,
            len: self.len,
            channels: self.channels,
            addend: self.addend,
            epilogue: self.epilogue,
            sums: has_sums.then(|| PartialSums::new(parts, self.channels)),
        }
    }
}

fn vectors_are_lines(
    simd: Simd,
    tensor: *const f32,
    channels: usize,
    precision: Precision,
) -> bool {
    precision == Precision::F32
        && simd.register_file().0 == LINE
        && channels.is_multiple_of(LINE)
        && tensor.addr().is_multiple_of(4 * LINE)
}

pub(crate) struct SharedSink<'a> {
    simd: Simd,
    destination: Option<Disjoint<'a, f32>>,
    precision: Precision,
    len: usize,
    channels: usize,
    addend: Option<Values<'a>>,
    epilogue: Epilogue<'a>,
    sums: Option<PartialSums>,
}

impl SharedSink<'_> {
    /// The writer for `channels` of `part`. Given a `longest_span` in pixels, it may stream each
    /// span through a buffer. Without one it has no buffer, and takes pixels in any order.
    ///
    /// # Safety
    /// No other writer has these pixels and channels. `channels` starts on a multiple of a line.
    #[inline]
    pub unsafe fn writer(
        &self,
        part: usize,
        channels: Range<usize>,
        longest_span: Option<usize>,
    ) -> Writer<'_> {
        let origin = self.destination.as_ref().map_or(std::ptr::null_mut(), |to| to.at(0));
        let precision = self.precision;
        let stored = if origin.is_null() { 0 } else { precision.words(self.len) };
        let vectors_are_lines = vectors_are_lines(self.simd, origin, self.channels, precision);
        let needs_buffer = !vectors_are_lines && channels.len() == self.channels;
        Writer {
            origin,
            precision,
            streams: stored >= MIN_STREAMED_FLOATS && vectors_are_lines,
            stream: longest_span.filter(|_| needs_buffer).and_then(|pixels| {
                Stream::new(origin, stored, precision.words(pixels * self.channels))
            }),
            len: self.len,
            channels: self.channels,
            addend: self.addend,
            epilogue: self.epilogue,
            // SAFETY: the caller's promise.
            sums: self
                .sums
                .as_ref()
                .map_or(std::ptr::null_mut(), |sums| unsafe { sums.claim(part, channels) }),
        }
    }

    /// The sums over all parts, or none if the epilogue takes none.
    pub fn sums(self) -> Sums {
        self.sums.map(|sums| sums.total(self.simd)).unwrap_or_default()
    }
}
