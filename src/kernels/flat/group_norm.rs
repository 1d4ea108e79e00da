//! Group norm, as sweeps over as many images at a time as stay in the cache.

use super::Axes;
use super::sweep::{Sweep, formula};
use crate::kernels::memory::Buffer;
use crate::kernels::norms::{NormGradients, Statistics};
use crate::kernels::{Simd, parallel};

/// The floats of the images that a task takes, if one has no more.
const CACHED_FLOATS: usize = 32 << 10;

pub(crate) struct GroupNorm<'a> {
    pub input: &'a [f32],
    pub scale: &'a [f32],
    pub groups: usize,
    /// The floats of an image.
    pub image_len: usize,
}

/// The axes of some images' pixels, and those of the channels in each of their groups.
#[derive(Clone, Copy)]
struct Images {
    simd: Simd,
    pixels: Axes,
    members: Axes,
}

impl Images {
    /// The mean over each group's elements, from `sums` for each image and channel.
    fn means(self, sums: &[f32]) -> Vec<f32> {
        let mut means = vec![0.0; self.members.outer];
        let share = ((self.pixels.count * self.members.count) as f32).recip();
        self.members.sum(self.simd, sums, share, &mut means);
        means
    }

    /// Writes each group's value for each of its channels.
    fn spread(self, by_group: impl Iterator<Item = f32>, to: &mut [f32]) {
        self.members.repeat(self.simd, &by_group.collect::<Vec<_>>(), 1.0, to);
    }

    /// Multiplies each image's `table` by a factor for each channel.
    fn weigh(self, table: &mut [f32], factors: &[f32]) {
        for row in table.chunks_exact_mut(factors.len()) {
            row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
    }
}

impl GroupNorm<'_> {
    fn images_at_once(&self) -> usize {
        (CACHED_FLOATS / self.image_len).max(1)
    }

    fn images(&self, simd: Simd, len: usize) -> Images {
        let (outer, inner) = (len / self.image_len, self.scale.len());
        let members = Axes { outer: outer * self.groups, count: inner / self.groups, inner: 1 };
        Images { simd, pixels: Axes { outer, count: self.image_len / inner, inner }, members }
    }

    pub fn forward(
        &self,
        simd: Simd,
        shift: &[f32],
        epsilon: f32,
        statistics: &mut [Statistics],
        to: &mut [f32],
    ) {
        let (count, len) = (self.images_at_once(), self.images_at_once() * self.image_len);
        let parts = self.input.chunks(len).zip(statistics.chunks_mut(count * self.groups));
        parallel::for_each_item(parts.zip(to.chunks_mut(len)), |((input, statistics), to)| {
            let images = self.images(simd, input.len());
            let (pixels, short) = (images.pixels, images.pixels.short_len());
            let mut scratch = Buffer::scratch(3 * short);
            let (mean, rest) = scratch.split_at_mut(short);
            let (sums, shifts) = rest[..2 * short].split_at_mut(short);
            pixels.sum(simd, input, 1.0, sums);
            let means = images.means(sums);
            images.spread(means.iter().copied(), mean);
            let squares = Sweep::new(pixels, [input], [mean]).summing(1.0, sums);
            squares.run(simd, formula!(|v, [x], [mean]| (x, [(x - mean) * (x - mean)])));
            for ((entry, mean), variance) in
                statistics.iter_mut().zip(means).zip(images.means(sums))
            {
                *entry = [mean, (variance + epsilon).sqrt().recip()];
            }
            let factors = sums;
            images.spread(statistics.iter().map(|&[_, inverse]| inverse), factors);
            images.weigh(factors, self.scale);
            shifts.chunks_exact_mut(shift.len()).for_each(|row| row.copy_from_slice(shift));
            Sweep::new(pixels, [input], [mean, factors, shifts]).writing(Some(to)).run(
                simd,
                formula!(|v, [x], [mean, factor, shift]| ((x - mean).mul_add(factor, shift), [])),
            );
        });
    }

    pub fn backward(
        &self,
        simd: Simd,
        statistics: &[Statistics],
        gradient: &[f32],
        mut to: NormGradients,
    ) {
        let (count, len) = (self.images_at_once(), self.images_at_once() * self.image_len);
        let channels = self.scale.len();
        let mut totals = vec![0.0; self.input.len().div_ceil(len) * 2 * channels];
        let read = self.input.chunks(len).zip(gradient.chunks(len));
        let written = to.input.chunks_mut(len).zip(totals.chunks_mut(2 * channels));
        let parts = read.zip(statistics.chunks(count * self.groups)).zip(written);
        parallel::for_each_item(parts, |(((input, gradient), statistics), (to, totals))| {
            let images = self.images(simd, input.len());
            let (pixels, short) = (images.pixels, images.pixels.short_len());
            let mut scratch = Buffer::scratch(4 * short);
            let (tables, sums) = scratch[..4 * short].split_at_mut(2 * short);
            let (mean, inverse) = tables.split_at_mut(short);
            images.spread(statistics.iter().map(|&[mean, _]| mean), mean);
            images.spread(statistics.iter().map(|&[_, inverse]| inverse), inverse);
            Sweep::new(pixels, [input, gradient], [mean, inverse]).summing(1.0, sums).run(
                simd,
                formula!(|v, [x, dy], [mean, inverse]| (x, [(x - mean) * inverse * dy, dy])),
            );
            Axes { outer: 2, count: pixels.outer, inner: channels }.sum(simd, sums, 1.0, totals);
            images.weigh(sums, self.scale);
            let (slopes, offsets) = sums.split_at_mut(short);
            for (table, power) in [(&mut *slopes, 2), (&mut *offsets, 1)] {
                let means = images.means(table).into_iter().zip(statistics);
                images.spread(means.map(|(mean, [_, inverse])| -mean * inverse.powi(power)), table);
            }
            images.weigh(inverse, self.scale);
            Sweep::new(pixels, [input, gradient], [mean, inverse, slopes, offsets])
                .writing(Some(to))
                .run(
                    simd,
                    formula!(|v, [x, dy], [mean, factor, slope, offset]| (
                        dy.mul_add(factor, (x - mean).mul_add(slope, offset)),
                        []
                    )),
                );
        });
        to.add_up(&totals);
    }
}
