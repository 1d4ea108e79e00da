//! Zoom, shift, rotation and a change of size, as one bilinear resampling of an input.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use super::Augmentation;

const LEAST_ZOOM: f32 = 0.75;
const MOST_DEGREES: f32 = 15.0;

/// Where each pixel of the result is read from. Pairs are for rows and columns.
pub(super) struct Warp {
    from: [usize; 2],
    to: [usize; 2],
    /// Source pixels for each pixel of the result.
    step: [f32; 2],
    /// The source position of the result's centre, from the source's centre.
    offset: [f32; 2],
    radians: f32,
}

impl Warp {
    pub fn random(
        augmentation: &Augmentation,
        from: [usize; 2],
        to: [usize; 2],
        seed: u64,
    ) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        let (mut step, mut offset) = ([0.0; 2], [0.0; 2]);
        for axis in 0..2 {
            let side = from[axis] as f32;
            let zoom = if augmentation.zoom { rng.random_range(LEAST_ZOOM..=1.0) } else { 1.0 };
            step[axis] = side / zoom / to[axis] as f32;
            offset[axis] = (side / zoom - side) * rng.random_range(-0.5..=0.5);
            if augmentation.shift {
                let most = (from[axis] / 8) as i32;
                offset[axis] += rng.random_range(-most..=most) as f32;
            }
        }
        let most = if augmentation.rotate { MOST_DEGREES.to_radians() } else { 0.0 };
        Self { from, to, step, offset, radians: most * rng.random_range(-1.0..=1.0) }
    }

    /// What lies outside `source` reads as 0, which after normalisation is the mean colour. A
    /// reflection would show a class's mirror image, and a repeated edge would enlarge a defect.
    pub fn apply(&self, source: &[f32], result: &mut [f32]) {
        match source.len() / (self.from[0] * self.from[1]) {
            1 => self.resample(source, result, 1),
            3 => self.resample(source, result, 3),
            channels => self.resample(source, result, channels),
        }
    }

    #[inline(always)]
    fn resample(&self, source: &[f32], result: &mut [f32], channels: usize) {
        let ([rows, columns], (sin, cos)) = (self.from, self.radians.sin_cos());
        let from_centre = |index: usize, axis: usize| {
            (index as f32 - (self.to[axis] - 1) as f32 / 2.0) * self.step[axis] + self.offset[axis]
        };
        for (row, line) in result.chunks_exact_mut(self.to[1] * channels).enumerate() {
            let down = from_centre(row, 0);
            for (column, pixel) in line.chunks_exact_mut(channels).enumerate() {
                let across = from_centre(column, 1);
                let (Some((top, bottom, lower)), Some((left, right, further))) = (
                    neighbours(cos * down + sin * across, rows),
                    neighbours(cos * across - sin * down, columns),
                ) else {
                    pixel.fill(0.0);
                    continue;
                };
                let at = |row, column| &source[(row * columns + column) * channels..][..channels];
                let corners = [at(top, left), at(top, right), at(bottom, left), at(bottom, right)];
                for (channel, value) in pixel.iter_mut().enumerate() {
                    let [a, b, c, d] = corners.map(|corner| corner[channel]);
                    let (upper, under) = (a + further * (b - a), c + further * (d - c));
                    *value = upper + lower * (under - upper);
                }
            }
        }
    }
}

/// The two of `len` pixels round a position from their centre, and the second one's share.
#[inline(always)]
fn neighbours(position: f32, len: usize) -> Option<(usize, usize, f32)> {
    let last = (len - 1) as f32;
    let clamped = (position + last / 2.0).clamp(0.0, last);
    let first = clamped as u32;
    let is_inside = position.abs() <= len as f32 / 2.0;
    is_inside.then(|| (first as usize, (first as usize + 1).min(len - 1), clamped - first as f32))
}
