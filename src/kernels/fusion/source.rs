//! Loads a tensor with its pending work applied.
//!
//! Loop order: groups of pixels, vectors of channels, the pixels of the group. A channel's
//! coefficients stay in registers over the group.

use std::ops::Range;

use super::{NormGradient, Pending, Tile, each_activation};
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{Floats, Lanes, Vector, outlined};

/// Pixels that one set of coefficients serves.
const GROUP: usize = 8;

/// What the stored values stand for.
#[derive(Clone, Copy)]
pub(crate) enum Transform<'a> {
    Plain,
    /// All zeros. Nothing is stored.
    Zero,
    Activate(&'a Pending),
    /// The slice is the batch norm's input.
    NormGradient(&'a NormGradient, &'a [f32]),
}

/// `value * gate + offset` after the transform, with one of each per image and channel.
#[derive(Clone, Copy, Default)]
pub(crate) struct PerImage<'a> {
    pub pixels: usize,
    pub gate: Option<&'a [f32]>,
    pub offset: Option<&'a [f32]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    data: &'a [f32],
    pixels: usize,
    channels: usize,
    transform: Transform<'a>,
    per_image: Option<PerImage<'a>>,
}

impl<'a> Source<'a> {
    pub fn plain(data: &'a [f32], channels: usize) -> Self {
        Self::new(data, channels, Transform::Plain)
    }

    pub fn zeros(pixels: usize, channels: usize) -> Self {
        Self { data: &[], pixels, channels, transform: Transform::Zero, per_image: None }
    }

    pub fn new(data: &'a [f32], channels: usize, transform: Transform<'a>) -> Self {
        assert!(match transform {
            Transform::Plain | Transform::Zero => true,
            Transform::Activate(pending) => pending.has_channels(channels),
            Transform::NormGradient(norm, input) => {
                norm.has_channels(channels) && input.len() == data.len()
            }
        });
        Self { data, pixels: data.len() / channels.max(1), channels, transform, per_image: None }
    }

    pub fn per_image(self, per_image: PerImage<'a>) -> Self {
        let mut given = per_image.gate.iter().chain(&per_image.offset).peekable();
        let per_image = given.peek().map(|_| per_image);
        if let Some(PerImage { pixels, .. }) = per_image {
            assert!(given.all(|values| values.len() * pixels == self.len()));
        }
        Self { per_image, ..self }
    }

    pub fn pixels(&self) -> usize {
        self.pixels
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn len(&self) -> usize {
        self.pixels * self.channels
    }

    /// The values, if they can be read in place.
    #[inline]
    pub fn as_plain(&self) -> Option<&'a [f32]> {
        matches!((self.transform, self.per_image), (Transform::Plain, None)).then_some(self.data)
    }

    /// Adds what a fetch of `pixels` would read.
    #[inline]
    pub fn announce(&self, pixels: Range<usize>, prefetch: &mut Prefetch) {
        let end = pixels.end.min(self.pixels) * self.channels;
        let range = (pixels.start * self.channels).min(end)..end;
        if let Transform::NormGradient(_, input) = self.transform {
            prefetch.add(input[range.clone()].as_ptr(), range.len());
        }
        if let Some(data) = self.data.get(range) {
            prefetch.add(data.as_ptr(), data.len());
        }
    }

    /// The prefetch ticks in a fetch of this size.
    #[inline(always)]
    pub fn ticks<V: Vector>(pixels: usize, channels: usize) -> usize {
        pixels.div_ceil(GROUP) * channels.div_ceil(V::LANES)
    }

    /// Writes `channels` of the pixels `pixels.step_by(step)` to the rows of `to`. Where the pitch
    /// has room, the last vector of each row is written whole.
    ///
    /// # Safety
    /// The pixels and channels are in the tensor, and `to` has room for them.
    #[inline(always)]
    pub unsafe fn fetch<V: Vector>(
        &self,
        v: V,
        (pixels, step): (Range<usize>, usize),
        channels: Range<usize>,
        to: Tile,
        prefetch: &mut Prefetch,
    ) {
        outlined!(v, {
            if let (Some(data), 1) = (self.as_plain(), step)
                && to.pitch == self.channels
                && !channels.len().is_multiple_of(V::LANES)
                && channels.len() == self.channels
            {
                let run = &data[pixels.start * self.channels..pixels.end * self.channels];
                // SAFETY: the rows of `to` are as tight as the tensor's.
                return unsafe { to.start.copy_from_nonoverlapping(run.as_ptr(), run.len()) };
            }
            let is_roomy = to.pitch >= channels.len().next_multiple_of(V::LANES);
            let (mut pixel, mut to) = (pixels.start, to);
            while pixel < pixels.end {
                let (image, end) = match self.per_image {
                    Some(PerImage { pixels: size, .. }) => {
                        (pixel / size, pixels.end.min((pixel / size + 1) * size))
                    }
                    None => (0, pixels.end),
                };
                let left = if step == 1 { end - pixel } else { (end - pixel).div_ceil(step) };
                let count = left.min(GROUP);
                for vector in pieces(channels.clone(), V::LANES) {
                    prefetch.tick(v);
                    let lanes = v.lanes(vector.len());
                    let column = Column {
                        first: pixel * self.channels + vector.start,
                        pitch: step * self.channels,
                        count,
                        to: to.from(0, vector.start - channels.start),
                        written: if is_roomy { v.lanes(V::LANES) } else { lanes },
                    };
                    // SAFETY: the column is within the ranges that the caller vouches for.
                    unsafe { self.fetch_column(v, column, lanes, vector.start, image) };
                }
                (pixel, to) = (pixel + count * step, to.from(count, 0));
            }
        })
    }

    #[inline(always)]
    unsafe fn fetch_column<V: Vector>(
        &self,
        v: V,
        column: Column<V>,
        lanes: Lanes<V>,
        channel: usize,
        image: usize,
    ) {
        let data = self.data.as_ptr();
        // SAFETY: the constructors checked every array's length against the tensor's, and the
        // column lies in the tensor.
        unsafe {
            match self.transform {
                Transform::Zero => fill!(column, |_, _| v.zero()),
                Transform::Plain => fill!(column, |at, _| lanes.load(data.add(at))),
                Transform::Activate(pending) => {
                    let scale = pending.scale.load(v, channel);
                    let shift = pending.shift.load(v, channel);
                    let activation = pending.activation;
                    each_activation!(
                        activation,
                        fill!(column, |at, _| activation
                            .apply(lanes.load(data.add(at)).mul_add(scale, shift)))
                    )
                }
                Transform::NormGradient(norm, input) => {
                    let (scale, slope) = (norm.scale.load(v, channel), norm.slope.load(v, channel));
                    let (mean, offset) = (norm.mean.load(v, channel), norm.offset.load(v, channel));
                    let input = input.as_ptr();
                    fill!(column, |at, _| {
                        let correction = (lanes.load(input.add(at)) - mean).mul_add(slope, offset);
                        lanes.load(data.add(at)).mul_add(scale, correction)
                    })
                }
            }
            if let Some(PerImage { gate, offset, .. }) = self.per_image {
                let at = image * self.channels + channel;
                let mut factors = [v.splat(1.0), v.zero()];
                for (factor, given) in factors.iter_mut().zip([gate, offset]) {
                    if let Some(given) = given {
                        *factor = lanes.load(given.as_ptr().add(at));
                    }
                }
                fill!(column, |_, to| column.written.load(to).mul_add(factors[0], factors[1]))
            }
        }
    }
}

/// One vector of channels over a group of pixels.
#[derive(Clone, Copy)]
struct Column<V: Vector> {
    first: usize,
    pitch: usize,
    count: usize,
    to: Tile,
    written: Lanes<V>,
}

/// Stores `$value` for each pixel of a [`Column`], given its index in the tensor and its place in
/// the tile.
macro_rules! fill {
    ($column:ident, |$at:pat_param, $to:pat_param| $value:expr) => {
        for row in 0..$column.count {
            let ($at, $to) = ($column.first + row * $column.pitch, $column.to.at(row, 0));
            let value: Floats<_> = $value;
            $column.written.store(value, $column.to.at(row, 0));
        }
    };
}

use fill;
