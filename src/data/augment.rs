use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::picture::{Picture, Region, luma};
use crate::error::{Result, invalid};

/// The random changes made to training images. Each image's follow from the seed, the epoch and
/// its place in the data set. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Augmentation {
    /// Takes 35 to 100% of the area, stretched by up to 4:3 either way.
    pub crop: bool,
    /// Mirrors half of the images left to right.
    pub flip: bool,
    /// Scales brightness, contrast and saturation, each by 0.7 to 1.3.
    pub jitter: bool,
    /// Blends pairs of images and their labels, by a share drawn from Beta(0.2, 0.2).
    pub mixup: bool,
    /// Swaps a rectangle between half of the pairs, and mixes their labels by its area.
    pub cutmix: bool,
    /// Mirrors half of the images top to bottom.
    pub vflip: bool,
    /// Lets the [`Trainer`](crate::train::Trainer) flip, either way, the classes whose mirror images
    /// it finds to keep their class. [`Batches`](super::Batches) by itself flips none for it.
    pub mirror: bool,
    /// Shrinks each side to 75 to 100%, at a random place, so that all of the image stays in view.
    pub zoom: bool,
    /// Moves the image by up to an eighth of each side, in whole pixels.
    pub shift: bool,
    /// Turns the image by up to 15 degrees.
    pub rotate: bool,
}

type Switch = fn(&mut Augmentation) -> &mut bool;

const SWITCHES: [(&str, Switch); 10] = [
    ("zoom", |it| &mut it.zoom),
    ("shift", |it| &mut it.shift),
    ("crop", |it| &mut it.crop),
    ("rotate", |it| &mut it.rotate),
    ("mirror", |it| &mut it.mirror),
    ("flip", |it| &mut it.flip),
    ("vflip", |it| &mut it.vflip),
    ("jitter", |it| &mut it.jitter),
    ("mixup", |it| &mut it.mixup),
    ("cutmix", |it| &mut it.cutmix),
];

impl Augmentation {
    /// Whether it moves what is in an image.
    pub(crate) fn moves(&self) -> bool {
        Self { jitter: false, mixup: false, ..*self } != Self::default()
    }
}

/// The names of its changes with commas between them, or `none`.
impl std::fmt::Display for Augmentation {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        let chosen = SWITCHES.iter().filter(|(_, switch)| *switch(&mut { *self }));
        let names: Vec<_> = chosen.map(|(name, _)| *name).collect();
        if names.is_empty() { to.write_str("none") } else { to.write_str(&names.join(",")) }
    }
}

/// Reads what it displays as.
impl std::str::FromStr for Augmentation {
    type Err = crate::Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut augmentation = Self::default();
        for name in list.split(',').map(str::trim).filter(|&name| name != "none") {
            let (_, switch) = SWITCHES.iter().find(|switch| switch.0 == name).ok_or_else(|| {
                let names = SWITCHES.map(|(name, _)| name).join(", ");
                invalid!("there is no augmentation {name:?}, only none, {names}")
            })?;
            *switch(&mut augmentation) = true;
        }
        Ok(augmentation)
    }
}

const LEAST_AREA: f64 = 0.35;
const JITTER: f32 = 0.3;
const MIXUP_ALPHA: f64 = 0.2;

/// A random part of an image of `size`, of about the proportions of `target`.
pub(super) fn random_region(size: [usize; 2], target: [usize; 2], rng: &mut Rng) -> Region {
    let [rows, columns] = size.map(|side| side as f64);
    let area = rows * columns * rng.random_range(LEAST_AREA..=1.0);
    let stretch = (4.0f64 / 3.0).powf(rng.random_range(-1.0..=1.0));
    let aspect = stretch * target[1] as f64 / target[0] as f64;
    let height = (area / aspect).sqrt().min(rows).min(columns / aspect);
    let size = [height, height * aspect].map(|side| side.floor().max(1.0));
    let [top, left] = [rows - size[0], columns - size[1]]
        .map(|slack| (rng.random::<f64>() * (slack + 1.0)).floor());
    Region { corner: [top, left], size }
}

pub(super) fn jitter(picture: &mut Picture, rng: &mut Rng) {
    let [brightness, contrast, saturation] =
        [(); 3].map(|()| rng.random_range(1.0 - JITTER..=1.0 + JITTER));
    let total: u64 = picture.bytes.iter().map(|&value| u64::from(value)).sum();
    let mean = total as f32 / picture.bytes.len() as f32;
    // The cast saturates.
    let adjust = |value: f32| (brightness * (mean + contrast * (value - mean)) + 0.5) as u8;
    if picture.channels == 1 {
        return picture.bytes.iter_mut().for_each(|value| *value = adjust(f32::from(*value)));
    }
    for pixel in picture.bytes.as_chunks_mut().0 {
        let grey = f32::from(luma(*pixel));
        *pixel = pixel.map(|value| adjust(grey + saturation * (f32::from(value) - grey)));
    }
}

pub(super) fn flip_vertically(image: &mut [f32], [_, columns, channels]: [usize; 3]) {
    let mut rows = image.chunks_exact_mut(columns * channels);
    while let (Some(upper), Some(lower)) = (rows.next(), rows.next_back()) {
        upper.swap_with_slice(lower);
    }
}

pub(super) fn flip(image: &mut [f32], [_, columns, channels]: [usize; 3]) {
    for row in image.chunks_exact_mut(columns * channels) {
        if channels == 3 {
            row.as_chunks_mut::<3>().0.reverse();
        } else {
            row.reverse();
            row.chunks_exact_mut(channels).for_each(<[f32]>::reverse);
        }
    }
}

/// Mixes two images into each other, and returns the share of each that is now the other's.
pub(super) fn mix(
    [first, second]: [&mut [f32]; 2],
    [rows, columns, channels]: [usize; 3],
    augmentation: &Augmentation,
    seed: u64,
) -> f32 {
    let mut rng = Rng::seed_from_u64(seed);
    if augmentation.cutmix && rng.random() {
        let side_share = rng.random::<f64>().sqrt();
        let [down, across] = [rows, columns].map(|side| {
            let (middle, half) =
                (rng.random_range(0..side), (side as f64 * side_share) as usize / 2);
            middle.saturating_sub(half)..side.min(middle + half)
        });
        for row in down.clone() {
            let [start, end] = [across.start, across.end].map(|at| (row * columns + at) * channels);
            first[start..end].swap_with_slice(&mut second[start..end]);
        }
        (down.len() * across.len()) as f32 / (rows * columns) as f32
    } else if augmentation.mixup {
        let share = symmetric_beta(MIXUP_ALPHA, &mut rng) as f32;
        for (first, second) in first.iter_mut().zip(second) {
            let moved = share * (*second - *first);
            (*first, *second) = (*first + moved, *second - moved);
        }
        share
    } else {
        0.0
    }
}

/// The lesser of a Beta(alpha, alpha) draw and its complement, by Jöhnk's method.
fn symmetric_beta(alpha: f64, rng: &mut Rng) -> f64 {
    loop {
        let [x, y] = [(); 2].map(|()| rng.random::<f64>().powf(alpha.recip()));
        if x + y <= 1.0 && x + y > 0.0 {
            return x.min(y) / (x + y);
        }
    }
}
