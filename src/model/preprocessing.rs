use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};

/// The most rows or columns of a model's input.
pub(super) const MAX_SIDE: usize = 16_384;

/// A channel of a pixel: a `u8` from 0 to 255, or an `f32` from 0 to 1.
pub trait Intensity: Copy + Into<f32> {
    /// The value of full brightness.
    const FULL: f32;
}

impl Intensity for u8 {
    const FULL: f32 = 255.0;
}

impl Intensity for f32 {
    const FULL: f32 = 1.0;
}

/// The filter that resizes an image. Both are antialiased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interpolation {
    /// A triangle filter.
    Bilinear,
    /// A Catmull-Rom filter.
    #[default]
    Bicubic,
}

/// How an image of any proportions gets the size of a model's input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    /// As in timm: it is resized to cover `size / crop_fraction`, and its centre is cropped.
    #[default]
    Crop,
    /// Each side is resized by itself.
    Stretch,
    /// It is resized to lie within the input, and centred on the background.
    Pad,
}

/// How an image becomes a model's input outside training: it is decoded to 8 bits, fitted to `size`,
/// scaled to 0..1 and normalised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocessing {
    /// Rows and columns.
    pub size: [usize; 2],
    /// How it gets that size.
    #[serde(default, skip_serializing_if = "Fit::crops")]
    pub fit: Fit,
    /// The share of each side that [`Fit::Crop`] keeps.
    pub crop_fraction: f64,
    /// The grey behind what is transparent, and round what is padded. 255 is white.
    #[serde(default = "white", skip_serializing_if = "is_white")]
    pub background: u8,
    /// How many bits of a 16-bit file's values are in use, from 8 to 16. With 12, 4095 is white.
    #[serde(default = "all_bits", skip_serializing_if = "is_all_bits")]
    pub bits: u8,
    /// The resizing filter.
    pub interpolation: Interpolation,
    /// What is subtracted from each channel.
    pub mean: Vec<f32>,
    /// What each channel is then divided by.
    pub std: Vec<f32>,
}

// What version 1 lacked is left out at its old value, so that a run's checksum of it stays.
impl Fit {
    fn crops(&self) -> bool {
        *self == Self::Crop
    }
}

fn is_white(background: &u8) -> bool {
    *background == white()
}

fn is_all_bits(bits: &u8) -> bool {
    *bits == all_bits()
}

fn white() -> u8 {
    u8::MAX
}

fn all_bits() -> u8 {
    16
}

impl Preprocessing {
    /// Bicubic resizing to cover `size`, with no margin and no normalisation.
    pub fn plain(size: [usize; 2], channels: usize) -> Self {
        Self {
            size,
            fit: Fit::Crop,
            crop_fraction: 1.0,
            background: white(),
            bits: all_bits(),
            interpolation: Interpolation::default(),
            mean: vec![0.0; channels],
            std: vec![1.0; channels],
        }
    }

    /// Sets the fit. One that does not crop leaves no margin either.
    #[must_use]
    pub fn with_fit(self, fit: Fit) -> Self {
        let crop_fraction = if fit == Fit::Crop { self.crop_fraction } else { 1.0 };
        Self { fit, crop_fraction, ..self }
    }

    /// The number of input channels.
    pub fn channels(&self) -> usize {
        self.mean.len()
    }

    /// The shape of `batch` inputs: `[batch, rows, columns, channels]`.
    pub fn batch_shape(&self, batch: usize) -> [usize; 4] {
        [batch, self.size[0], self.size[1], self.channels()]
    }

    /// Writes `pixels`, whose channels are adjacent, as the model takes them.
    pub(crate) fn normalize<T: Intensity>(&self, pixels: &[T], to: &mut [f32]) {
        // Over 16 pixels the loop is a whole number of vectors, whatever the number of channels.
        let channels = self.mean.iter().zip(&self.std).cycle().take(16 * self.channels());
        let (scales, shifts): (Vec<_>, Vec<_>) =
            channels.map(|(mean, std)| ((T::FULL * std).recip(), -mean / std)).unzip();
        for (to, from) in to.chunks_mut(scales.len()).zip(pixels.chunks(scales.len())) {
            for (((to, &from), scale), shift) in to.iter_mut().zip(from).zip(&scales).zip(&shifts) {
                *to = from.into() * scale + shift;
            }
        }
    }

    /// Fails if a field has a value that cannot work.
    pub fn check(&self) -> Result<()> {
        let Self { size, crop_fraction, bits, mean, std, .. } = self;
        ensure!((8..=16).contains(bits), "bits is {bits}, and must be from 8 to 16");
        ensure!(
            size.iter().all(|side| (1..=MAX_SIDE).contains(side)),
            "the input size is {size:?}, and each side must be from 1 to {MAX_SIDE}"
        );
        ensure!(
            (0.1..=1.0).contains(crop_fraction),
            "crop_fraction is {crop_fraction}, and must be from 0.1 to 1"
        );
        ensure!(
            !mean.is_empty() && mean.len() == std.len(),
            "mean has {} values and std has {}, and each needs one for every channel",
            mean.len(),
            std.len()
        );
        ensure!(mean.iter().all(|mean| mean.is_finite()), "mean is {mean:?}, and must be finite");
        ensure!(
            std.iter().all(|std| std.is_normal() && *std > 0.0),
            "std is {std:?}, and must be positive"
        );
        Ok(())
    }
}
