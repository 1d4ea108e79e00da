//! Sums over the middle axis of a tensor seen as images, pixels and channels.

use super::elementwise::{Operands, TILE_CHANNELS, TILE_PIXELS};
use super::flat::{self, Axes};
use super::parallel::{self, Split, pieces};
use super::partials::Partials;
use super::prefetch::Prefetcher;
use super::simd::{Simd, Vector, times, vectorized};

/// The most pixels that are summed in one chain.
const LONGEST_SUM: usize = 8192;

/// Writes `scale` times the sum over each image's pixels, for each channel.
pub(crate) fn image_sums(simd: Simd, from: Operands, scale: f32, sums: &mut [f32]) {
    let channels = from.first().channels();
    let images = sums.len() / channels.max(1);
    let pixels = from.first().pixels() / images.max(1);
    assert_eq!(sums.len() * pixels, from.first().len());
    let axes = Axes { outer: images, count: pixels, inner: channels };
    if flat::image_sums(simd, &from, axes, scale, sums).is_some() {
        return;
    }
    let tasks = parallel::part_count(0, from.count() * from.first().len());
    let by_image = Split::new(images, tasks);
    let by_pixel = Split::new(pixels, (tasks / images.max(1)).max(pixels / LONGEST_SUM));
    let (partials, size) = (Partials::new(sums, by_pixel.parts), from.block_pixels());
    parallel::for_each(by_image.parts * by_pixel.parts, &|task| {
        let (part, mut scratch) = (task % by_pixel.parts, Operands::scratch());
        let mut prefetcher = Prefetcher::new();
        let within = by_pixel.range(part);
        vectorized!(simd, |v| for image in by_image.range(task / by_pixel.parts) {
            let (sums, first) =
                (partials.share(part).wrapping_add(image * channels), image * pixels);
            for block in pieces(first + within.start..first + within.end, size) {
                prefetcher.next_block();
                from.enqueue(block.end..block.end + block.len(), &mut prefetcher);
                for rows in pieces(block, TILE_PIXELS) {
                    let is_first = rows.start == first + within.start;
                    for group in pieces(0..channels, TILE_CHANNELS) {
                        // SAFETY: the tile is in the sources, and this image's share of the sums
                        // is this task's alone.
                        unsafe {
                            let tile = from.fetch(
                                v,
                                rows.clone(),
                                group.clone(),
                                &mut scratch,
                                &mut prefetcher,
                            );
                            for vector in pieces(group.clone(), v.width()) {
                                let (lanes, to) = (v.lanes(vector.len()), sums.add(vector.start));
                                let mut sum = v.zero();
                                let mut at = tile.at(0, vector.start - group.start);
                                times!(
                                    rows.len(),
                                    (sum, at) = (sum + v.load(at), at.wrapping_add(tile.pitch))
                                );
                                let before = if is_first { v.zero() } else { lanes.load(to) };
                                lanes.store(sum.mul_add(v.splat(scale), before), to);
                            }
                        }
                    }
                }
            }
        })
    });
    partials.add_up(simd);
}

/// The sum of `term` of each value, in 64 bits.
pub(crate) fn total(simd: Simd, values: &[f32], term: impl Fn(f64) -> f64 + Sync + Copy) -> f64 {
    let split = Split::new(values.len(), parallel::part_count(0, values.len()));
    let mut sums = vec![0.0; split.parts];
    parallel::for_each_part(&mut sums, 1, split.parts, |part, sum| {
        sum[0] = vectorized!(simd, |_v| add_up(&values[split.range(part.start)], term));
    });
    sums.iter().sum()
}

#[inline(always)]
fn add_up(values: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    // Enough chains to hide the latency of an addition.
    let (chunks, rest) = values.as_chunks::<32>();
    let mut sums = [0.0; 32];
    for chunk in chunks {
        for (sum, &value) in sums.iter_mut().zip(chunk) {
            *sum += term(f64::from(value));
        }
    }
    sums.into_iter().chain(rest.iter().map(|&value| term(f64::from(value)))).sum()
}
