//! Writes one task's results to a sink.
//!
//! Loop order: vectors of channels, then the pixels of a tile. A channel's coefficients and sums
//! stay in registers over the tile.

use std::ops::Range;

use super::sums::Accumulator;
use super::tile_store::RegisterEpilogue;
use super::{
    Activation, AffineActivation, Epilogue, Pixels, TensorTile, Tile, TileStore, each_activation,
    typed,
};
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{Number, Vector, each_vector, outlined, times};
use crate::kernels::stream::Stream;
use crate::kernels::{Precision, Values};

pub(crate) struct Writer<'a> {
    /// Where element 0 of the tensor is, or would be, written. Null if values are discarded.
    pub(super) origin: *mut f32,
    pub(super) precision: Precision,
    /// Whether vectors are streamed straight to the tensor.
    pub(super) streams: bool,
    /// The buffer that they are streamed through instead, if they are not whole, aligned lines.
    pub(super) stream: Option<Stream>,
    pub(super) len: usize,
    pub(super) channels: usize,
    pub(super) addend: Option<Values<'a>>,
    pub(super) epilogue: Epilogue<'a>,
    pub(super) sums: *mut Accumulator,
}

impl Writer<'_> {
    /// Enqueues what writing `region` will touch, except the buffer of an [`Epilogue::Gradient`].
    #[inline]
    pub fn enqueue(&self, region: PrefetchRegion, prefetcher: &mut Prefetcher) {
        if let Some(addend) = self.addend {
            prefetcher.enqueue_values(addend, region);
        }
        if !self.streams && self.stream.is_none() && !self.origin.is_null() {
            let words = std::ptr::slice_from_raw_parts(self.origin, self.precision.words(self.len));
            prefetcher.enqueue(words, region.in_words(self.precision));
        }
    }

    /// As [`Self::enqueue`], with that buffer too, for a kernel that does not read it already.
    #[inline]
    pub fn enqueue_with_epilogue(&self, region: PrefetchRegion, prefetcher: &mut Prefetcher) {
        if let Epilogue::Gradient(_, buffer) = self.epilogue {
            prefetcher.enqueue_values(buffer, region);
        }
        self.enqueue(region, prefetcher);
    }

    /// Closes the last span of pixels, and opens the next.
    ///
    /// # Safety
    /// The span is this writer's, and the last one has been written in full.
    #[inline(always)]
    pub unsafe fn open<V: Vector>(&mut self, v: V, span: Range<usize>) {
        if let Some(stream) = &mut self.stream {
            let words = self.precision.words(self.channels);
            // SAFETY: the caller's promise.
            self.origin = unsafe { stream.open(v, span.start * words..span.end * words) };
        }
    }

    /// # Safety
    /// As for [`Self::open`].
    #[inline(always)]
    pub unsafe fn close<V: Vector>(mut self, v: V) {
        if self.streams || self.stream.is_some() {
            // SAFETY: the caller's promise.
            unsafe { self.open(v, 0..0) };
            v.fence();
        }
    }

    /// Lets a micro-kernel store straight to the open span, if it can do the epilogue in registers.
    #[inline(always)]
    pub fn direct(&self) -> Option<TileStore> {
        let epilogue =
            RegisterEpilogue::of(self.epilogue, self.sums).filter(|_| !self.origin.is_null())?;
        Some(TileStore {
            to: self.rows(),
            addend: self.addend.map(|addend| TensorTile::reading(addend, self.channels)),
            epilogue,
            channel: 0,
            streams: self.streams,
        })
    }

    #[inline(always)]
    fn rows(&self) -> TensorTile {
        TensorTile { start: self.origin, pitch: self.channels, precision: self.precision }
    }

    /// Writes the rows of `tile` to `channels` of `pixels`. It may change the tile.
    ///
    /// # Safety
    /// The pixels are in the open span. The channels are this writer's, start on a multiple of a
    /// vector, and end on one or at the last channel. The tile has a row for each pixel.
    #[inline(never)]
    pub unsafe fn put<V: Vector>(
        &self,
        v: V,
        tile: Tile,
        pixels: Pixels,
        channels: Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        let (first_channel, width, count) = (channels.start, channels.len(), pixels.count);
        let rows =
            move |values| TensorTile::reading(values, self.channels).of(pixels, first_channel);
        let to =
            if self.origin.is_null() { tile.into() } else { self.rows().of(pixels, first_channel) };
        let outgoing = Outgoing { tile, count, width, first_channel, to, streams: self.streams };
        // SAFETY: the sink checked each array's length against the tensor's, the pixels and lanes
        // are in the tensor, and an epilogue that takes sums has this writer's accumulators.
        unsafe {
            if self.direct().is_some_and(|store| store.is_plain())
                && tile.pitch == width
                && to.pitch == width
            {
                return super::source::copy(v, tile.start, to.start, count * width, prefetcher);
            }
            if let Some(addend) = self.addend {
                outgoing.add(v, rows(addend), prefetcher);
            }
            match self.epilogue {
                Epilogue::Activate(activation) => {
                    outgoing.store_activated(v, activation, prefetcher)
                }
                Epilogue::Moments => outgoing.store_with_moments(v, self.sums, prefetcher),
                Epilogue::Gradient(affine, buffer) => {
                    outgoing.store_gradient(v, affine, rows(buffer), self.sums, prefetcher)
                }
            }
        }
    }
}

/// A tile on its way to the rows of `to`. The tile has whole vectors, and `to` just `width` floats.
#[derive(Clone, Copy)]
struct Outgoing {
    tile: Tile,
    /// Its rows.
    count: usize,
    width: usize,
    first_channel: usize,
    to: TensorTile,
    streams: bool,
}

impl Outgoing {
    /// Adds to the tile, in place.
    ///
    /// # Safety
    /// The tile and `addend` have these rows and channels.
    #[inline(always)]
    unsafe fn add<V: Vector>(self, v: V, addend: TensorTile, prefetcher: &mut Prefetcher) {
        let Self { tile, count, width, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            typed!(
                [addend],
                store_each!(
                    v,
                    (tile, count, width) => (tile, false),
                    addend,
                    prefetcher,
                    |column, lanes| {},
                    |x, at| x + Number::load(lanes, at),
                    ()
                )
            )
        }
    }

    /// # Safety
    /// The tile and `to` have these rows and channels.
    #[inline(always)]
    unsafe fn store_activated<V: Vector>(
        self,
        v: V,
        activation: Activation,
        prefetcher: &mut Prefetcher,
    ) {
        let Self { tile, count, width, to, streams, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            each_activation!(
                activation,
                typed!(
                    [to],
                    store_each!(
                        v,
                        (tile, count, width) => (to, streams),
                        to,
                        prefetcher,
                        |column, lanes| {},
                        |x, _| activation.apply(x),
                        ()
                    )
                )
            )
        }
    }

    /// # Safety
    /// The tile and `to` have these rows and channels, whose `sums` this task has claimed.
    #[inline(always)]
    unsafe fn store_with_moments<V: Vector>(
        self,
        v: V,
        sums: *mut Accumulator,
        prefetcher: &mut Prefetcher,
    ) {
        let Self { tile, count, width, first_channel, to, streams } = self;
        // SAFETY: the caller's promise.
        unsafe {
            typed!(
                [to],
                store_each!(
                    v,
                    (tile, count, width) => (to, streams),
                    to,
                    prefetcher,
                    |column, lanes| {
                        let sums = Accumulator::lanes(sums, first_channel + column);
                        sums.ensure_pivot(v, tile.from(0, column), count);
                        let mut moments = sums.moments(v, count);
                    },
                    |x, _| {
                        moments.take(x);
                        x
                    },
                    sums.add(moments.first, moments.second)
                )
            )
        }
    }

    /// Takes gradients back through `affine` of the values in `buffer`.
    ///
    /// # Safety
    /// As for [`Self::store_with_moments`]. `buffer` has the same rows, and `affine` the channels.
    #[inline(always)]
    unsafe fn store_gradient<V: Vector>(
        self,
        v: V,
        affine: &AffineActivation,
        buffer: TensorTile,
        sums: *mut Accumulator,
        prefetcher: &mut Prefetcher,
    ) {
        let Self { tile, count, width, first_channel, to, streams } = self;
        let activation = affine.activation;
        // SAFETY: the caller's promise.
        unsafe {
            each_activation!(
                activation,
                typed!(
                    [to, buffer],
                    store_each!(
                        v,
                        (tile, count, width) => (to, streams),
                        buffer,
                        prefetcher,
                        |column, lanes| {
                            let channel = first_channel + column;
                            let (scale, shift) =
                                (affine.scale.load(v, channel), affine.shift.load(v, channel));
                            let (mean, mut first, mut second) =
                                (affine.mean.load(v, channel), v.zero(), v.zero());
                        },
                        |gradient, at| {
                            let y = Number::load(lanes, at);
                            let dz = activation.backward(y.mul_add(scale, shift), gradient);
                            (first, second) = (first + dz, dz.mul_add(y - mean, second));
                            dz
                        },
                        Accumulator::lanes(sums, channel).add(first, second)
                    )
                )
            )
        }
    }
}

/// Stores `$value` of each vector `$x` of `$tile` to `$to`, where `$at` is the same place in
/// `$other`. `$before` and `$after` run once for each vector of channels, around its rows.
macro_rules! store_each {
    ($v:ident, ($tile:ident, $count:ident, $width:ident) => $to:expr, $other:expr, $prefetcher:ident,
     |$column:ident, $lanes:ident| { $($before:stmt;)* },
     |$x:ident, $at:pat_param| $value:expr, $after:expr) => {{
        let ((to, streams), other) = ($to, $other);
        let prefetcher = &mut *$prefetcher;
        outlined!($v, {
            let mut ahead = prefetcher.lookahead($count * $width.div_ceil(V::LANES), 1);
            each_vector!($v, 0..$width, |$column, $lanes| {
                $($before)*
                let (mut from, mut at, mut beside) =
                    ($tile.at(0, $column), to.at(0, $column), other.at(0, $column));
                times!($count, {
                    let ($x, $at) = ($v.load(from), beside);
                    ahead.turn($v);
                    Number::store($lanes, $v.pin($value), at, streams);
                    from = from.wrapping_add($tile.pitch);
                    at = at.wrapping_add(to.pitch);
                    beside = beside.wrapping_add(other.pitch);
                });
                $after
            })
        })
    }};
}

use store_each;
