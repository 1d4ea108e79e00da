//! Loads a tensor with its transform applied.
//!
//! Loop order: groups of pixels, vectors of channels, the pixels of the group. A channel's
//! coefficients stay in registers over the group.

use std::ops::Range;

use super::{
    AffineActivation, NormGradient, Pixels, Staging, TensorTile, Tile, each_activation, typed,
};
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{LINE, Number, Vector, each_vector, opaque, outlined};
use crate::kernels::{Precision, Values};

/// Pixels for each load of the coefficients. With more, the reads would be too far from sequential.
const GROUP: usize = 4;
/// The pixels and channels that get their [`PerImage`] work at a time.
const PIECE: [usize; 2] = [16, 16 * LINE];

/// What the stored values stand for.
#[derive(Clone, Copy)]
pub(crate) enum Transform<'a> {
    Plain,
    /// All zeros. Nothing is stored.
    Zero,
    Activate(&'a AffineActivation),
    /// The values are the batch norm's input.
    NormGradient(&'a NormGradient, Values<'a>),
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
    data: Values<'a>,
    pixels: usize,
    channels: usize,
    transform: Transform<'a>,
    per_image: Option<PerImage<'a>>,
}

impl<'a> Source<'a> {
    pub fn plain(data: &'a [f32], channels: usize) -> Self {
        Self::new(data.into(), channels, Transform::Plain)
    }

    pub fn zeros(pixels: usize, channels: usize) -> Self {
        Self {
            data: [].as_slice().into(),
            pixels,
            channels,
            transform: Transform::Zero,
            per_image: None,
        }
    }

    pub fn new(data: Values<'a>, channels: usize, transform: Transform<'a>) -> Self {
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

    /// Some of its pixels. It has no work for each image.
    pub fn part(&self, pixels: Range<usize>) -> Self {
        assert!(self.per_image.is_none());
        let place = pixels.start * self.channels..pixels.end * self.channels;
        let transform = match self.transform {
            Transform::NormGradient(norm, input) => {
                Transform::NormGradient(norm, input.part(place.clone()))
            }
            other => other,
        };
        Self::new(self.data.part(place), self.channels, transform)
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
    pub fn parts(&self) -> (Values<'a>, Transform<'a>, Option<PerImage<'a>>) {
        (self.data, self.transform, self.per_image)
    }

    /// The floats, if they can be read in place.
    #[inline]
    pub fn as_plain(&self) -> Option<&'a [f32]> {
        self.as_words(Precision::F32)
    }

    /// The same for values of either format.
    #[inline]
    pub fn as_words(&self, precision: Precision) -> Option<&'a [f32]> {
        let is_plain = matches!((self.transform, self.per_image), (Transform::Plain, None));
        (is_plain && self.data.precision == precision).then_some(self.data.words)
    }

    /// Enqueues what a fetch of `region` will read.
    #[inline]
    pub fn enqueue(&self, region: PrefetchRegion, prefetcher: &mut Prefetcher) {
        prefetcher.enqueue_values(self.data, region);
        if let Transform::NormGradient(_, input) = self.transform {
            prefetcher.enqueue_values(input, region);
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
        self.as_plain().map(|data| Tile { start: data.as_ptr().cast_mut(), pitch: self.channels })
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
        to: impl Staging,
        prefetcher: &mut Prefetcher,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.per_image {
                None => self.transformed(v, pixels, channels, to, prefetcher),
                Some(work) => {
                    outlined!(v, self.by_image(v, work, pixels, channels, to, prefetcher))
                }
            }
        }
    }

    /// It only picks a loop, so one copy can serve every kernel.
    ///
    /// # Safety
    /// As for [`Self::fetch`].
    #[inline(never)]
    unsafe fn transformed<V: Vector>(
        &self,
        v: V,
        pixels: Pixels,
        channels: Range<usize>,
        to: impl Staging,
        prefetcher: &mut Prefetcher,
    ) {
        let rows =
            move |values, first| TensorTile::reading(values, self.channels).of(pixels, first);
        let (from, count, width) = (rows(self.data, channels.start), pixels.count, channels.len());
        // SAFETY: the constructors checked every array's length against the tensor's, and the rest
        // is the caller's promise.
        unsafe {
            match (self.transform, to.as_floats()) {
                (Transform::Plain, Some(to))
                    if from.precision == Precision::F32 && [from.pitch, to.pitch] == [width; 2] =>
                {
                    copy(v, from.start, to.start, count * width, prefetcher)
                }
                (Transform::Plain, _) => typed!([from], {
                    fill!(v, (from.pitch, to, count, channels), prefetcher, |_, _, _, load| { => load!(from) })
                }),
                (Transform::Zero, _) => {
                    fill!(v, (from.pitch, to, count, channels), prefetcher, |_, _lanes, _, _load| { => v.zero() })
                }
                (Transform::Activate(affine), _) => typed!([from], {
                    let activation = affine.activation;
                    each_activation!(
                        activation,
                        fill!(v, (from.pitch, to, count, channels), prefetcher, |channel, _, _, load| {
                            let (scale, shift) = (affine.scale.load(v, channel), affine.shift.load(v, channel));
                            => activation.apply(load!(from).mul_add(scale, shift))
                        })
                    )
                }),
                (Transform::NormGradient(norm, input), _) => {
                    let input = rows(input, channels.start);
                    typed!(
                        [from, input],
                        fill!(v, (from.pitch, to, count, channels), prefetcher, |channel, _, _, load| {
                            let (scale, slope) = (norm.scale.load(v, channel), norm.slope.load(v, channel));
                            let (mean, offset) = (norm.mean.load(v, channel), norm.offset.load(v, channel));
                            => load!(from).mul_add(scale, (load!(input) - mean).mul_add(slope, offset))
                        })
                    )
                }
            }
        }
    }

    /// Fetches a piece at a time, with `work` in a second pass if there is a transform.
    ///
    /// # Safety
    /// As for [`Self::fetch`].
    #[inline(always)]
    unsafe fn by_image<V: Vector>(
        &self,
        v: V,
        work: PerImage,
        pixels: Pixels,
        all: Range<usize>,
        to: impl Staging,
        prefetcher: &mut Prefetcher,
    ) {
        #[repr(align(64))]
        struct Spare(std::mem::MaybeUninit<[f32; PIECE[0] * PIECE[1]]>);
        let mut spare = Spare(std::mem::MaybeUninit::uninit());
        let spare = Tile { start: spare.0.as_mut_ptr().cast(), pitch: PIECE[1] };
        let (mut image, mut places) = (pixels.first / work.pixels, [0; PIECE[0]]);
        for rows in pieces(0..pixels.count, PIECE[0]) {
            let (first, count) = (pixels.first + rows.start * pixels.step, rows.len());
            for (row, place) in places[..count].iter_mut().enumerate() {
                while first + row * pixels.step >= (image + 1) * work.pixels {
                    image += 1;
                }
                *place = image * self.channels;
            }
            let (pixels, places) = (Pixels { first, count, ..pixels }, places.as_ptr());
            for channels in pieces(all.clone(), PIECE[1]) {
                let to = to.part(rows.start, channels.start - all.start);
                let mut from =
                    TensorTile::reading(self.data, self.channels).of(pixels, channels.start);
                // SAFETY: the caller's promise, and the factors have every image and channel.
                unsafe {
                    if !matches!(self.transform, Transform::Plain) {
                        self.transformed(v, pixels, channels.clone(), spare, prefetcher);
                        from = spare.into();
                    }
                    typed!(
                        [from],
                        fill!(v, (from.pitch, to, count, channels), prefetcher, |channel, lanes, row, load| { => {
                            let (mut value, place) = (load!(from), *places.add(row) + channel);
                            if let Some(gate) = work.gate {
                                value = value * lanes.load(gate.as_ptr().add(place));
                            }
                            if let Some(offset) = work.offset {
                                value = value + lanes.load(offset.as_ptr().add(place));
                            }
                            value
                        }})
                    )
                }
            }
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

/// Stores `$value` to each vector of `$count` rows of `$to`. In it, `$load!(tile)` is the same place
/// of a tile with this `$pitch`. The statements before the arrow run once for each group of rows.
macro_rules! fill {
    ($v:ident, ($pitch:expr, $to:ident, $count:ident, $channels:ident), $prefetcher:ident,
     |$channel:pat_param, $lanes:pat_param, $row:pat_param, $load:ident| {
         $(let $name:pat = $init:expr;)* => $value:expr
     }) => {{
        let (pitch, channels, prefetcher) = ($pitch, $channels.clone(), &mut *$prefetcher);
        outlined!($v, {
            let is_roomy = $to.holds(channels.len().next_multiple_of($v.width()));
            let mut ahead = prefetcher.lookahead($count * channels.len().div_ceil(V::LANES), 1);
            for rows in pieces(0..$count, GROUP) {
                each_vector!($v, 0..channels.len(), |column, lanes| {
                    let ($channel, $lanes) = (channels.start + column, lanes);
                    $(let $name = $init;)*
                    let written = if is_roomy { $v.lanes($v.width()) } else { lanes };
                    let (mut row, mut at) = (rows.start, rows.start * pitch + column);
                    let mut to = $to.part(rows.start, column);
                    macro_rules! next {
                        () => {{
                            #[allow(unused_macros, reason = "zeros load nothing")]
                            macro_rules! $load {
                                ($tile:ident) => { Number::load(lanes, $tile.start.add(at)) };
                            }
                            let $row = row;
                            ahead.turn($v);
                            let value = $v.pin($value);
                            (row, at) = (row + 1, opaque(at + pitch));
                            value
                        }};
                    }
                    if rows.len() == GROUP {
                        to.write(written, next!(), Some(next!()));
                        to.part(2, 0).write(written, next!(), Some(next!()));
                    }
                    while row < rows.end {
                        to.write(written, next!(), if row < rows.end { Some(next!()) } else { None });
                        to = to.part(2, 0);
                    }
                })
            }
        })
    }};
}

use fill;
