//! Loads a tensor with its transform applied.
//!
//! Loop order: groups of pixels, vectors of channels, the pixels of the group. A channel's
//! coefficients stay in registers over the group.

use std::ops::Range;

use super::{AffineActivation, NormGradient, Pixels, Tile, each_activation};
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{Vector, each_vector, outlined, times};

/// Pixels for each load of the coefficients. With more, the reads would be too far from sequential.
const GROUP: usize = 4;

/// What the stored values stand for.
#[derive(Clone, Copy)]
pub(crate) enum Transform<'a> {
    Plain,
    /// All zeros. Nothing is stored.
    Zero,
    Activate(&'a AffineActivation),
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
            Transform::Activate(affine) => affine.has_channels(channels),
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
            assert!(self.pixels.is_multiple_of(pixels));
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

    /// The stored values, and what is applied to them on loading.
    pub fn parts(&self) -> (&'a [f32], Transform<'a>, Option<PerImage<'a>>) {
        (self.data, self.transform, self.per_image)
    }

    /// The values, if they can be read in place.
    #[inline]
    pub fn as_plain(&self) -> Option<&'a [f32]> {
        matches!((self.transform, self.per_image), (Transform::Plain, None)).then_some(self.data)
    }

    /// Enqueues what a fetch of `region` will read.
    #[inline]
    pub fn enqueue(&self, region: PrefetchRegion, prefetcher: &mut Prefetcher) {
        prefetcher.enqueue(self.data, region);
        if let Transform::NormGradient(_, input) = self.transform {
            prefetcher.enqueue(input, region);
        }
    }

    /// `channels` of `pixels`, where they lie if they are plain, and otherwise fetched to `spare`.
    ///
    /// # Safety
    /// As for [`Self::fetch`]. The result is only read.
    #[inline(always)]
    pub unsafe fn read<V: Vector>(
        &self,
        v: V,
        pixels: Pixels,
        channels: Range<usize>,
        spare: Tile,
        prefetcher: &mut Prefetcher,
    ) -> Tile {
        if let Some(stored) = self.in_place() {
            return stored.of(pixels, channels.start);
        }
        // SAFETY: the caller's promise.
        unsafe { self.fetch(v, pixels, channels, spare, prefetcher) };
        spare
    }

    /// The tensor as a tile, only to be read, if it is plain.
    #[inline(always)]
    pub fn in_place(&self) -> Option<Tile> {
        self.as_plain().map(|_| self.stored())
    }

    #[inline(always)]
    fn stored(&self) -> Tile {
        Tile { start: self.data.as_ptr().cast_mut(), pitch: self.channels }
    }

    /// Writes `channels` of `pixels` to the rows of `to`. Where the pitch has room, the last vector
    /// of each row is written whole.
    ///
    /// # Safety
    /// The pixels and channels are in the tensor, and `to` has room for them.
    #[inline(always)]
    pub unsafe fn fetch<V: Vector>(
        &self,
        v: V,
        pixels: Pixels,
        channels: Range<usize>,
        to: Tile,
        prefetcher: &mut Prefetcher,
    ) {
        let from = self.stored().of(pixels, channels.start);
        let (count, width) = (pixels.count, channels.len());
        // SAFETY: the constructors checked every array's length against the tensor's, and the rest
        // is the caller's promise.
        unsafe {
            match self.transform {
                Transform::Plain if self.per_image.is_some() => {}
                Transform::Plain if from.pitch == width && to.pitch == width => {
                    copy(v, from.start, to.start, count * width, prefetcher)
                }
                Transform::Plain => {
                    fill!(v, (from, to, count, channels), prefetcher, |_, lanes, at| lanes.load(at))
                }
                Transform::Zero => {
                    fill!(v, (from, to, count, channels), prefetcher, |_, _lanes, _| v.zero())
                }
                Transform::Activate(affine) => {
                    let activation = affine.activation;
                    each_activation!(
                        activation,
                        fill!(v, (from, to, count, channels), prefetcher, |channel, lanes, at| {
                            let (scale, shift) = (affine.scale.load(v, channel), affine.shift.load(v, channel));
                            => activation.apply(lanes.load(at).mul_add(scale, shift))
                        })
                    )
                }
                Transform::NormGradient(norm, input) => {
                    let to_input = input.as_ptr().addr().wrapping_sub(self.data.as_ptr().addr());
                    fill!(v, (from, to, count, channels), prefetcher, |channel, lanes, at| {
                        let (scale, slope) = (norm.scale.load(v, channel), norm.slope.load(v, channel));
                        let (mean, offset) = (norm.mean.load(v, channel), norm.offset.load(v, channel));
                        => {
                            let y = lanes.load(input.as_ptr().with_addr(at.addr().wrapping_add(to_input)));
                            lanes.load(at).mul_add(scale, (y - mean).mul_add(slope, offset))
                        }
                    })
                }
            }
            if let Some(per_image) = self.per_image {
                let from = if matches!(self.transform, Transform::Plain) { from } else { to };
                per_image.apply(v, pixels, (channels, self.channels), from, to, prefetcher);
            }
        }
    }
}

impl PerImage<'_> {
    /// Applies it on the way from one tile to another, which may be the same. The tensor has `all`
    /// channels.
    ///
    /// # Safety
    /// The factors have the images and channels of these pixels, and both tiles a row for each.
    #[inline(always)]
    unsafe fn apply<V: Vector>(
        self,
        v: V,
        pixels: Pixels,
        (channels, all): (Range<usize>, usize),
        from: Tile,
        to: Tile,
        prefetcher: &mut Prefetcher,
    ) {
        let mut done = 0;
        while done < pixels.count {
            let first = pixels.first + done * pixels.step;
            let image = first / self.pixels;
            let count =
                ((image + 1) * self.pixels - first).div_ceil(pixels.step).min(pixels.count - done);
            let (from, to) = (from.from(done, 0), to.from(done, 0));
            // SAFETY: the caller's promise.
            unsafe {
                fill!(v, (from, to, count, channels), prefetcher, |channel, lanes, at| {
                    let mut factors = [v.splat(1.0), v.zero()];
                    let () = for (factor, given) in factors.iter_mut().zip([self.gate, self.offset]) {
                        if let Some(given) = given {
                            *factor = lanes.load(given.as_ptr().add(image * all + channel));
                        }
                    };
                    => lanes.load(at).mul_add(factors[0], factors[1])
                });
            }
            done += count;
        }
    }
}

/// # Safety
/// Both pointers are valid for `len` floats.
#[inline(always)]
pub(super) unsafe fn copy<V: Vector>(
    v: V,
    from: *const f32,
    to: *mut f32,
    len: usize,
    prefetcher: &mut Prefetcher,
) {
    outlined!(v, {
        let mut ahead = prefetcher.lookahead(len.div_ceil(V::LANES), 2);
        // A store that straddles two lines costs several that do not.
        let head = v.lanes(len.min((to.addr() / 4).wrapping_neg() % V::LANES));
        // SAFETY: the caller's promise.
        unsafe {
            head.store(head.load(from), to);
            each_vector!(v, head.count..len, |at, lanes| {
                ahead.turn(v);
                lanes.store(lanes.load(from.add(at)), to.add(at))
            });
        }
    })
}

/// Stores a value to each vector of `$count` rows of `$to`, given the same place in `$from`. The
/// statements before the arrow run once for each group of rows.
macro_rules! fill {
    ($v:ident, ($from:ident, $to:ident, $count:ident, $channels:ident), $prefetcher:ident,
     |$channel:pat_param, $lanes:ident, $at:pat_param| { $(let $name:pat = $init:expr;)* => $value:expr }) => {{
        let (channels, prefetcher) = ($channels.clone(), &mut *$prefetcher);
        outlined!($v, {
            let is_roomy = $to.pitch >= channels.len().next_multiple_of($v.width());
            let mut ahead = prefetcher.lookahead($count * channels.len().div_ceil(V::LANES), 1);
            for rows in pieces(0..$count, GROUP) {
                each_vector!($v, 0..channels.len(), |column, $lanes| {
                    let $channel = channels.start + column;
                    $(let $name = $init;)*
                    let written = if is_roomy { $v.lanes($v.width()) } else { $lanes };
                    let (mut from, mut to) = ($from.at(rows.start, column), $to.at(rows.start, column));
                    times!(rows.len(), {
                        let $at = from.cast_const();
                        ahead.turn($v);
                        written.store($v.pin($value), to);
                        (from, to) = (from.wrapping_add($from.pitch), to.wrapping_add($to.pitch));
                    })
                })
            }
        })
    }};
    ($v:ident, $places:tt, $prefetcher:ident, |$channel:pat_param, $lanes:ident, $at:pat_param| $value:expr) => {
        fill!($v, $places, $prefetcher, |$channel, $lanes, $at| { => $value })
    };
}

use fill;
