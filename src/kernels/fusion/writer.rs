//! One task's way into a sink.
//!
//! Loop order: vectors of channels, then the pixels of a tile. A channel's coefficients and sums
//! stay in registers over the tile.

use std::ops::Range;

use super::landing::Work;
use super::sums::Accumulator;
use super::{Epilogue, Landing, Pixels, Tile, each_activation};
use crate::kernels::simd::{Vector, each_vector, outlined, times};
use crate::kernels::stream::Stream;
use crate::kernels::traffic::{Region, Traffic};

pub(crate) struct Writer<'a> {
    /// Where element 0 of the tensor is, or would be, written. Null if values are discarded.
    pub(super) origin: *mut f32,
    /// Whether vectors are streamed straight to the tensor.
    pub(super) streams: bool,
    /// The way past the caches for vectors that cannot be.
    pub(super) stream: Option<Stream>,
    pub(super) len: usize,
    pub(super) channels: usize,
    pub(super) addend: Option<&'a [f32]>,
    pub(super) finish: Epilogue<'a>,
    pub(super) sums: *mut Accumulator,
}

impl Writer<'_> {
    /// Tells `traffic` what writing `region` will touch, beyond the buffer of a gradient's finish.
    #[inline]
    pub fn announce(&self, region: Region, traffic: &mut Traffic) {
        if let Some(addend) = self.addend {
            traffic.expect(addend, region);
        }
        if !self.streams && self.stream.is_none() && !self.origin.is_null() {
            traffic.expect(std::ptr::slice_from_raw_parts(self.origin, self.len), region);
        }
    }

    /// As [`Self::announce`], for a kernel that does not read the finish's buffer itself.
    #[inline]
    pub fn announce_with_finish(&self, region: Region, traffic: &mut Traffic) {
        if let Epilogue::Gradient(_, buffer) = self.finish {
            traffic.expect(buffer, region);
        }
        self.announce(region, traffic);
    }

    /// Closes the last span of pixels, and opens the next.
    ///
    /// # Safety
    /// The span is this writer's, and the last one has been written in full.
    #[inline(always)]
    pub unsafe fn open<V: Vector>(&mut self, v: V, span: Range<usize>) {
        if let Some(stream) = &mut self.stream {
            // SAFETY: the caller's promise.
            self.origin =
                unsafe { stream.open(v, span.start * self.channels..span.end * self.channels) };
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

    /// The way for a kernel to store its results to the open span itself, if the finish is one that
    /// it can do in registers.
    #[inline(always)]
    pub fn direct(&self) -> Option<Landing> {
        let work = Work::of(self.finish, self.sums).filter(|_| !self.origin.is_null())?;
        let rows = |start: *const f32| Tile { start: start.cast_mut(), pitch: self.channels };
        Some(Landing {
            to: rows(self.origin),
            addend: self.addend.map(|addend| rows(addend.as_ptr())),
            work,
            channel: 0,
            streams: self.streams,
        })
    }

    /// Writes the rows of `tile` to `channels` of `pixels`. It may change the tile.
    ///
    /// # Safety
    /// The pixels are in the open span. The channels are this writer's, start on a multiple of a
    /// vector, and end on one or at the last channel. The tile has a row for each pixel.
    #[inline(always)]
    pub unsafe fn put<V: Vector>(
        &self,
        v: V,
        tile: Tile,
        pixels: Pixels,
        channels: Range<usize>,
        traffic: &mut Traffic,
    ) {
        let (first_channel, width, count, sums) =
            (channels.start, channels.len(), pixels.count, self.sums);
        let rows = |start: *const f32| {
            Tile { start: start.cast_mut(), pitch: self.channels }.of(pixels, first_channel)
        };
        let to = if self.origin.is_null() { tile } else { rows(self.origin) };
        // Stores `$value` of each vector of the tile to `$to`. `$other` is a place that moves with it.
        macro_rules! store {
            ($to:expr, $other:expr, |$column:ident, $lanes:ident| { $($before:stmt;)* }, |$x:ident, $at:pat_param| $value:expr, $after:expr) => {{
                let ((to, streams), other): ((Tile, bool), Tile) = ($to, $other);
                let traffic = &mut *traffic;
                outlined!(v, {
                    let mut ahead = traffic.lookahead(count * width.div_ceil(V::LANES), 1);
                    each_vector!(v, 0..width, |$column, $lanes| {
                        $($before)*
                        let [mut from, mut at, mut beside] = [tile.at(0, $column), to.at(0, $column), other.at(0, $column)];
                        times!(count, {
                            let ($x, $at) = (v.load(from), beside);
                            ahead.turn(v);
                            $lanes.store_or_stream(v.pin($value), at, streams);
                            [from, at, beside] = [from.wrapping_add(tile.pitch), at.wrapping_add(to.pitch), beside.wrapping_add(other.pitch)];
                        });
                        $after
                    })
                })
            }};
        }
        // SAFETY: the sink checked each array's length against the tensor's, the pixels and lanes
        // are in the tensor, and a finish that takes sums has this writer's accumulators.
        unsafe {
            if self.direct().is_some_and(|landing| landing.is_plain())
                && tile.pitch == width
                && to.pitch == width
            {
                return super::source::copy(v, tile.start, to.start, count * width, traffic);
            }
            if let Some(addend) = self.addend {
                store!(
                    (tile, false),
                    rows(addend.as_ptr()),
                    |column, lanes| {},
                    |x, at| x + lanes.load(at),
                    ()
                );
            }
            match self.finish {
                Epilogue::Activate(activation) => each_activation!(
                    activation,
                    store!(
                        (to, self.streams),
                        to,
                        |column, lanes| {},
                        |x, _| activation.apply(x),
                        ()
                    )
                ),
                Epilogue::Moments => store!(
                    (to, self.streams),
                    to,
                    |column, lanes| {
                        let sums = Accumulator::lanes(sums, first_channel + column);
                        sums.ensure_pivot(v, tile.from(0, column), count);
                        let mut moments = sums.moments(v, count);
                    },
                    |x, _| {
                        moments.take(x);
                        x
                    },
                    sums.add(moments.sums)
                ),
                Epilogue::Gradient(pending, buffer) => {
                    let activation = pending.activation;
                    each_activation!(
                        activation,
                        store!(
                            (to, self.streams),
                            rows(buffer.as_ptr()),
                            |column, lanes| {
                                let channel = first_channel + column;
                                let (scale, shift) = (
                                    pending.scale.load(v, channel),
                                    pending.shift.load(v, channel),
                                );
                                let (mean, mut first, mut second) =
                                    (pending.mean.load(v, channel), v.zero(), v.zero());
                            },
                            |gradient, at| {
                                let y = lanes.load(at);
                                let dz = activation.backward(y.mul_add(scale, shift), gradient);
                                (first, second) = (first + dz, dz.mul_add(y - mean, second));
                                dz
                            },
                            Accumulator::lanes(sums, channel).add([first, second])
                        )
                    )
                }
            }
        }
    }
}
