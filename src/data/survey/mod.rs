//! A look at the training images before they are decoded, and the input that suits them.

#[cfg(feature = "images")]
mod files;

use super::Source;
use super::source::{Example, Item};
use crate::model::{Fit, Preprocessing};

/// The images whose headers are read.
const SAMPLE: usize = 256;
/// Images of up to this many pixels a side are small: they keep their size, and get a model for it.
pub(crate) const SMALL_SIDE: f64 = 64.0;
/// A MobileNet halves each side five times, and learns little from fewer than three pixels at the end.
const GRAIN: f64 = 32.0;
const LEAST_SIDE: f64 = 3.0 * GRAIN;
/// Pretrained filters suit an enlarged image better, up to about this many times.
const MOST_ENLARGEMENT: f64 = 4.0;

/// What the training images of a [`Source`] are like.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The side of a square with the median area.
    side: f64,
    /// The geometric mean of the columns over the rows, or 1 for a mix of wide and tall images.
    aspect: f64,
    /// Whether stretching to one shape would distort many by more than twice.
    has_unlike_shapes: bool,
    has_colour: bool,
    background: u8,
    bits: u8,
}

impl Source {
    /// Reads the headers of some training images, and the pixels of those that are transparent or
    /// have 16 bits.
    pub fn survey(&self) -> Survey {
        let sample: Vec<_> =
            self.train.iter().step_by(self.train.len().div_ceil(SAMPLE).max(1)).collect();
        let (outlines, background, bits) = look_at(&sample, &self.train);
        let mut areas: Vec<_> =
            outlines.iter().map(|([rows, columns], _)| rows * columns).collect();
        areas.sort_unstable();
        let aspects =
            outlines.iter().map(|&([rows, columns], _)| (columns as f64 / rows as f64).ln());
        let mean = aspects.clone().sum::<f64>() / outlines.len().max(1) as f64;
        // The usual shape would distort the others twice as much as a square does.
        let turned = aspects.clone().filter(|aspect| aspect * mean < 0.0).count();
        let mean = if 20 * turned > outlines.len() { 0.0 } else { mean };
        let distorted = aspects.filter(|aspect| (aspect - mean).abs() > 2f64.ln()).count();
        Survey {
            side: areas.get(areas.len() / 2).map_or(f64::INFINITY, |&area| (area as f64).sqrt()),
            aspect: mean.exp(),
            has_unlike_shapes: 5 * distorted > outlines.len(),
            has_colour: outlines.iter().any(|&(_, has_colour)| has_colour),
            background,
            bits,
        }
    }
}

impl Survey {
    /// A model's `input`, changed so that the model sees all of each image, at about the same cost
    /// and in the images' own proportions.
    pub fn input_for(&self, input: &Preprocessing, is_pretrained: bool) -> Preprocessing {
        let own = ((input.size[0] * input.size[1]) as f64).sqrt();
        let wanted = if is_pretrained { MOST_ENLARGEMENT * self.side } else { self.side };
        let (side, grain) = match own > SMALL_SIDE {
            true => (wanted.max(LEAST_SIDE).min(own), GRAIN),
            false if self.side <= SMALL_SIDE => (self.side, 1.0),
            false => (own, 4.0),
        };
        let stretch = self.aspect.sqrt();
        let size = [side / stretch, side * stretch]
            .map(|side| ((side / grain).round().max(1.0) * grain) as usize);
        Preprocessing { size, ..self.decoding_for(input).with_fit(self.fit()) }
    }

    /// `input` with the background and the bits that the images need.
    pub(crate) fn decoding_for(&self, input: &Preprocessing) -> Preprocessing {
        Preprocessing { background: self.background, bits: self.bits, ..input.clone() }
    }

    pub(crate) fn fit(&self) -> Fit {
        if self.has_unlike_shapes { Fit::Pad } else { Fit::Stretch }
    }

    pub(crate) fn side(&self) -> f64 {
        self.side
    }

    pub(crate) fn has_colour(&self) -> bool {
        self.has_colour
    }
}

/// The size of each readable image of `sample` and whether it has colour, the background, and the bits.
fn look_at(sample: &[&Example], all: &[Example]) -> (Vec<([usize; 2], bool)>, u8, u8) {
    let in_memory = sample.iter().filter_map(|example| match &example.item {
        Item::Pixels(picture) => Some((picture.size, picture.channels > 1)),
        Item::File(_) => None,
    });
    #[cfg(feature = "images")]
    if in_memory.clone().next().is_none() {
        return files::look_at(sample, all);
    }
    let _ = all;
    (in_memory.collect(), u8::MAX, 16)
}
