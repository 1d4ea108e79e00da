//! One task's way into a sink.
//!
//! Loop order: vectors of channels, then the pixels of a tile. A channel's coefficients and sums
//! stay in registers over the tile.

use std::ops::Range;

use super::sums::Accumulator;
use super::{Activation, Finish, Tile, each_activation};
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{LINE, Vector, outlined};
use crate::kernels::stream::Stream;

pub(crate) struct Writer<'a> {
    /// Where element 0 of the tensor is, or would be, written. Null if values are discarded.
    pub(super) origin: *mut f32,
    pub(super) len: usize,
    pub(super) channels: usize,
    pub(super) addend: Option<&'a [f32]>,
    pub(super) finish: Finish<'a>,
    pub(super) sums: *mut Accumulator,
    pub(super) stream: Option<Stream>,
}

impl Writer<'_> {
    /// Adds what writing `pixels` would touch, beyond the buffer of a gradient's finish.
    #[inline]
    pub fn announce(&self, pixels: Range<usize>, prefetch: &mut Prefetch) {
        let start = pixels.start * self.channels;
        let len = (pixels.end * self.channels).min(self.len).saturating_sub(start);
        if self.stream.is_none() && !self.origin.is_null() {
            prefetch.add(self.origin.wrapping_add(start), len);
        }
        if let Some(addend) = self.addend {
            prefetch.add(addend.as_ptr().wrapping_add(start), len);
        }
    }

    /// As [`Self::announce`], for a kernel that does not read the finish's buffer itself.
    #[inline]
    pub fn announce_with_finish(&self, pixels: Range<usize>, prefetch: &mut Prefetch) {
        if let Finish::Gradient(_, buffer) = self.finish {
            super::Source::plain(buffer, self.channels).announce(pixels.clone(), prefetch);
        }
        self.announce(pixels, prefetch);
    }

    /// Opens the span from the end of the last one up to pixel `end`.
    ///
    /// # Safety
    /// The span is this writer's, and the last one has been written in full.
    #[inline(always)]
    pub unsafe fn open<V: Vector>(&mut self, v: V, end: usize) {
        if let Some(stream) = &mut self.stream {
            // SAFETY: the caller's promise.
            self.origin = unsafe { stream.open(v, end * self.channels) };
        }
    }

    /// # Safety
    /// The last span has been written in full.
    #[inline(always)]
    pub unsafe fn close<V: Vector>(self, v: V) {
        if let Some(stream) = self.stream {
            // SAFETY: the caller's promise.
            unsafe { stream.finish(v) };
        }
    }

    /// Where element 0 would be written, if a kernel may store its results to the open span itself.
    /// It then reports them to [`Self::wrote`].
    #[inline(always)]
    pub fn direct(&self) -> Option<*mut f32> {
        let is_plain = matches!(self.finish, Finish::Activate(Activation::Identity));
        (is_plain && self.addend.is_none() && !self.origin.is_null()).then_some(self.origin)
    }

    /// Streams out as many floats as were just written.
    #[inline(always)]
    pub fn wrote<V: Vector>(&mut self, v: V, floats: usize) {
        if let Some(stream) = &mut self.stream {
            stream.drain(v, floats);
        }
    }

    /// Writes the rows of `tile` to every channel of `pixels`.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline(always)]
    pub unsafe fn put_run<V: Vector>(&mut self, v: V, tile: Tile, pixels: Range<usize>) {
        const GROUP: usize = 8;
        for group in pieces(pixels.clone(), GROUP) {
            let targets: [usize; GROUP] = std::array::from_fn(|row| group.start + row);
            for channels in pieces(0..self.channels, 4 * LINE) {
                let tile = tile.from(group.start - pixels.start, channels.start);
                // SAFETY: the caller's promise.
                unsafe { self.put(v, tile, &targets[..group.len()], channels) };
            }
        }
    }

    /// Writes the rows of `tile` to `channels` of `pixels`.
    ///
    /// # Safety
    /// The pixels are in the open span. The channels are this writer's, start on a multiple of a
    /// vector, and end on one or at the last channel. The tile has a row for each pixel.
    #[inline(always)]
    pub unsafe fn put<V: Vector>(
        &mut self,
        v: V,
        tile: Tile,
        pixels: &[usize],
        channels: Range<usize>,
    ) {
        outlined!(v, {
            for vector in pieces(channels.clone(), V::LANES) {
                let tile = tile.from(0, vector.start - channels.start);
                // SAFETY: the caller's promise.
                unsafe { self.put_column(v, tile, pixels, vector) };
            }
            self.wrote(v, pixels.len() * channels.len());
        })
    }

    #[inline(always)]
    unsafe fn put_column<V: Vector>(
        &self,
        v: V,
        tile: Tile,
        pixels: &[usize],
        vector: Range<usize>,
    ) {
        let (channel, lanes) = (vector.start, v.lanes(vector.len()));
        let (origin, pitch, addend) = (self.origin, self.channels, self.addend);
        macro_rules! store {
            (|$x:ident, $at:ident| $value:expr) => {
                for (row, &pixel) in pixels.iter().enumerate() {
                    let $at = pixel * pitch + channel;
                    let mut $x = v.load(tile.at(row, 0));
                    if let Some(addend) = addend {
                        $x = $x + lanes.load(addend.as_ptr().add($at));
                    }
                    let value = $value;
                    if !origin.is_null() {
                        lanes.store(value, origin.wrapping_add($at));
                    }
                }
            };
        }
        let sums = self.sums.wrapping_add(channel / LINE).cast::<f32>();
        // The fields of an `Accumulator`, at this vector's lanes.
        let field = |index: usize| sums.wrapping_add(index * LINE + channel % LINE);
        let (mut first, mut second) = (v.zero(), v.zero());
        // SAFETY: the sink checked each array's length against the tensor's, the pixels and lanes
        // are in the tensor, and a finish that takes sums has this writer's accumulators.
        unsafe {
            match self.finish {
                Finish::Activate(activation) => {
                    return each_activation!(activation, store!(|x, at| activation.apply(x)));
                }
                Finish::Moments => {
                    let count = v.splat(pixels.len() as i32 as f32);
                    if *field(3) == 0.0 {
                        let mut sum = v.zero();
                        for row in 0..pixels.len() {
                            sum = sum + v.load(tile.at(row, 0));
                        }
                        (sum / count).store(field(2));
                    }
                    (v.load(field(3)) + count).store(field(3));
                    let pivot = v.load(field(2));
                    store!(|x, at| {
                        let centered = x - pivot;
                        (first, second) = (first + centered, centered.mul_add(centered, second));
                        x
                    });
                }
                Finish::Gradient(pending, buffer) => {
                    let scale = pending.scale.load(v, channel);
                    let shift = pending.shift.load(v, channel);
                    let (mean, activation) = (pending.mean.load(v, channel), pending.activation);
                    each_activation!(
                        activation,
                        store!(|gradient, at| {
                            let y = lanes.load(buffer.as_ptr().add(at));
                            let dz = activation.backward(y.mul_add(scale, shift), gradient);
                            (first, second) = (first + dz, dz.mul_add(y - mean, second));
                            dz
                        })
                    );
                }
            }
            (v.load(field(0)) + first).store(field(0));
            (v.load(field(1)) + second).store(field(1));
        }
    }
}
