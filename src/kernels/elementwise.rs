//! Sweeps that move values from sources to a sink, for work with no convolution to fuse into.

use std::ops::Range;

use super::fusion::{Sink, Source, Sums, Tile};
use super::memory::Buffer;
use super::parallel::{self, Split, pieces};
use super::prefetch::{PrefetchRegion, Prefetcher};
use super::simd::{LINE, Simd, Vector, vectorized};
use super::{Precision, ValuesMut, flat};

/// The most pixels in a tile.
pub(super) const TILE_PIXELS: usize = 16;
/// The most channels in a tile.
pub(super) const TILE_CHANNELS: usize = 8 * LINE;

/// How a second source joins the first.
#[derive(Clone, Copy)]
pub(crate) enum Join {
    Add,
    Multiply,
}

/// One or two sources of the same shape, read a tile at a time.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    first: Source<'a>,
    second: Option<(Join, Source<'a>)>,
}

impl<'a> From<Source<'a>> for Operands<'a> {
    fn from(first: Source<'a>) -> Self {
        Self { first, second: None }
    }
}

impl<'a> Operands<'a> {
    pub fn joined(first: Source<'a>, join: Join, second: Source<'a>) -> Self {
        assert_eq!((first.pixels(), first.channels()), (second.pixels(), second.channels()));
        Self { first, second: Some((join, second)) }
    }

    pub(super) fn first(&self) -> &Source<'a> {
        &self.first
    }

    pub(super) fn second(&self) -> Option<(Join, Source<'a>)> {
        self.second
    }

    pub(super) fn count(&self) -> usize {
        1 + usize::from(self.second.is_some())
    }

    /// Room for [`Self::fetch`].
    pub(super) fn scratch() -> Buffer {
        Buffer::scratch(2 * TILE_PIXELS * TILE_CHANNELS)
    }

    /// Pixels in a block, which is prefetched while the one before it is computed.
    pub(super) fn block_pixels(&self) -> usize {
        (4096 / self.first.channels()).max(1).next_multiple_of(TILE_PIXELS)
    }

    /// Enqueues what fetching `pixels` will read.
    #[inline]
    pub(super) fn enqueue(&self, pixels: Range<usize>, prefetcher: &mut Prefetcher) {
        let region = PrefetchRegion::pixels(pixels, self.first.channels());
        if let Some((_, second)) = &self.second {
            second.enqueue(region, prefetcher);
        }
        self.first.enqueue(region, prefetcher);
    }

    /// # Safety
    /// The ranges are in the sources and fit a tile, and `scratch` is from [`Self::scratch`].
    #[inline(always)]
    pub(super) unsafe fn fetch<V: Vector>(
        &self,
        v: V,
        pixels: Range<usize>,
        channels: Range<usize>,
        scratch: &mut [f32],
        prefetcher: &mut Prefetcher,
    ) -> Tile {
        let pitch = channels.len().next_multiple_of(V::LANES);
        let tile = Tile::new(scratch, pitch);
        // SAFETY: the caller's promise. The scratch holds two tiles.
        unsafe {
            self.first.fetch(v, pixels.clone().into(), channels.clone(), tile, prefetcher);
            if let Some((join, second)) = &self.second {
                let other = tile.from(TILE_PIXELS, 0);
                second.fetch(v, pixels.clone().into(), channels, other, prefetcher);
                for vector in pieces(0..pixels.len() * pitch, V::LANES) {
                    let (a, b) =
                        (v.load(tile.at(0, vector.start)), v.load(other.at(0, vector.start)));
                    let joined = match join {
                        Join::Add => a + b,
                        Join::Multiply => a * b,
                    };
                    joined.store(tile.at(0, vector.start));
                }
            }
        }
        tile
    }
}

pub(crate) fn transfer(simd: Simd, from: Operands, mut to: Sink) -> Sums {
    let (pixels, channels) = (from.first.pixels(), from.first.channels());
    assert!(to.fits(pixels, channels));
    if let Some(sums) = flat::transfer(simd, &from, &mut to) {
        return sums;
    }
    let tasks = parallel::part_count(0, 2 * (from.count() + 1) * from.first.len());
    let split = Split::in_grains(pixels, TILE_PIXELS, to.parts_for(tasks));
    let (sink, size) = (to.share(simd, split.parts), from.block_pixels());
    parallel::for_each(split.parts, &|part| {
        let (pixels, mut scratch) = (split.range(part), Operands::scratch());
        // SAFETY: the pixels are this task's alone, and each span is written in full.
        vectorized!(simd, |v| unsafe {
            let prefetcher = &mut Prefetcher::new();
            let mut writer = sink.writer(part, 0..channels, Some(TILE_PIXELS));
            for block in pieces(pixels, size) {
                let next = block.end..block.end + size;
                prefetcher.next_block();
                writer.enqueue_with_epilogue(
                    PrefetchRegion::pixels(next.clone(), channels),
                    prefetcher,
                );
                from.enqueue(next, prefetcher);
                for pixels in pieces(block, TILE_PIXELS) {
                    writer.open(v, pixels.clone());
                    for channels in pieces(0..channels, TILE_CHANNELS) {
                        let tile = from.fetch(
                            v,
                            pixels.clone(),
                            channels.clone(),
                            &mut scratch,
                            prefetcher,
                        );
                        writer.put(v, tile, pixels.clone().into(), channels, prefetcher);
                    }
                }
            }
            writer.close(v);
        })
    });
    sink.sums()
}

/// Plain floats are taken as flat, so that few channels do not leave lanes idle.
pub(crate) fn join(simd: Simd, a: Source, join: Join, b: Source, to: ValuesMut) {
    match (a.as_plain().zip(b.as_plain()).filter(|_| to.precision == Precision::F32), join) {
        (Some((a, b)), Join::Add) => map(simd, to.words, [a, b], |[a, b]| a + b),
        (Some((a, b)), Join::Multiply) => map(simd, to.words, [a, b], |[a, b]| a * b),
        _ => drop(transfer(simd, Operands::joined(a, join, b), Sink::storing(to, a.channels()))),
    }
}

/// Writes `map` of the inputs' elements. The compiler vectorises a `map` that is plain arithmetic.
pub(crate) fn map<const INPUTS: usize>(
    simd: Simd,
    output: &mut [f32],
    inputs: [&[f32]; INPUTS],
    map: impl Fn([f32; INPUTS]) -> f32 + Sync + Copy,
) {
    update(simd, output, inputs, move |_, inputs| map(inputs));
}

/// As [`map`], where a new value depends on the old one too.
pub(crate) fn update<const INPUTS: usize>(
    simd: Simd,
    values: &mut [f32],
    inputs: [&[f32]; INPUTS],
    update: impl Fn(f32, [f32; INPUTS]) -> f32 + Sync + Copy,
) {
    let tasks = parallel::task_count(0, (INPUTS + 1) * values.len());
    parallel::for_each_part(values, LINE, tasks, |range, values| {
        let inputs = inputs.map(|input| &input[range.clone()]);
        vectorized!(simd, |_v| {
            let (update, inputs) = (update, inputs);
            for (index, value) in values.iter_mut().enumerate() {
                // SAFETY: each input was cut to the length of `values`.
                *value = update(*value, inputs.map(|input| unsafe { *input.get_unchecked(index) }));
            }
        })
    });
}

/// Writes `factor` times each value.
pub(crate) fn scale(simd: Simd, values: &[f32], factor: f32, to: &mut [f32]) {
    map(simd, to, [values], move |[x]| x * factor);
}
