//! An evaluation, cut down to what a report shows of it.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::{ClassScore, Evaluation, Verdict};
use crate::data::Dataset;
use crate::text::last_part;

const MISTAKES: usize = 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    /// The epoch whose weights were scored.
    pub epoch: usize,
    pub accuracy: f32,
    pub classes: Vec<ClassScore>,
    /// See [`Evaluation::pairs`].
    pub pairs: Vec<[usize; 3]>,
    /// Those with the highest loss first.
    pub mistakes: Vec<Mistake>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mistake {
    /// The image's place in its data set.
    pub index: usize,
    pub file: Option<String>,
    pub label: usize,
    pub predicted: usize,
    /// The probability of the predicted class.
    pub confidence: f32,
    /// A JPEG file in base 64, if the input is an image.
    pub thumbnail: Option<String>,
}

impl Review {
    /// Thumbnails that an `earlier` review of the same data has are not made again.
    pub fn new(
        epoch: usize,
        result: &Evaluation,
        data: &dyn Dataset,
        earlier: Option<&Self>,
        has_thumbnails: bool,
    ) -> Self {
        use rayon::prelude::*;

        let mut wrong: Vec<_> =
            result.verdicts().iter().enumerate().filter(|(_, verdict)| verdict.rank > 0).collect();
        wrong.sort_by(|(_, a), (_, b)| b.loss.total_cmp(&a.loss));
        wrong.truncate(MISTAKES);
        let mistake = |(index, verdict): (usize, &Verdict)| {
            let &Verdict { label, predicted, confidence, .. } = verdict;
            let mut known = earlier.iter().flat_map(|review| &review.mistakes);
            let thumbnail = match known.find(|mistake| mistake.index == index) {
                Some(mistake) => mistake.thumbnail.clone(),
                None => has_thumbnails.then(|| thumbnail(data, index)).flatten(),
            };
            let file = data.path(index).map(|path| {
                let rest = data.root().and_then(|root| path.strip_prefix(root).ok());
                // A path that leaves the root would show what lies outside.
                let is_inside =
                    |rest: &&Path| rest.components().all(|it| matches!(it, Component::Normal(_)));
                rest.filter(is_inside)
                    .map_or_else(|| last_part(path), |rest| rest.display().to_string())
            });
            Mistake { index, file, label, predicted, confidence, thumbnail }
        };
        Self {
            epoch,
            accuracy: result.accuracy(),
            classes: result.classes(),
            pairs: result.pairs(),
            mistakes: wrong.into_par_iter().map(mistake).collect(),
        }
    }

    /// Whether every class that it counts has a name.
    pub fn is_possible(&self) -> bool {
        let counted = self.pairs.iter().map(|&[label, predicted, _]| label.max(predicted));
        let shown = self.mistakes.iter().map(|mistake| mistake.label.max(mistake.predicted));
        counted.chain(shown).all(|class| class < self.classes.len())
    }
}

impl Evaluation {
    /// The cells of the confusion matrix that are not zero, in order: the right class, the
    /// predicted one and the number of images.
    pub(crate) fn pairs(&self) -> Vec<[usize; 3]> {
        let mut pairs: Vec<_> =
            self.verdicts().iter().map(|verdict| (verdict.label, verdict.predicted)).collect();
        pairs.sort_unstable();
        pairs.chunk_by(PartialEq::eq).map(|same| [same[0].0, same[0].1, same.len()]).collect()
    }
}

/// The input as the model saw it. One that cannot be read again is no reason to stop a run.
#[cfg(feature = "images")]
fn thumbnail(data: &dyn Dataset, index: usize) -> Option<String> {
    use base64::Engine;

    const SIDE: usize = 112;
    let [rows, columns, channels @ (1 | 3)] = data.shape()[..] else { return None };
    let mut input = vec![0.0; rows * columns * channels];
    data.read(index, &mut input).ok()?;
    let (low, high) = input.iter().fold((f32::MAX, f32::MIN), |(l, h), &x| (l.min(x), h.max(x)));
    // Numbers of no known origin are stretched from black to white.
    let undo = [0, 1, 2].map(|channel| match data.preprocessed_by() {
        Some(by) if by.channels() == channels && by.check().is_ok() => {
            (by.std[channel % channels], by.mean[channel % channels])
        }
        _ => (1.0 / (high - low), low / (low - high)),
    });

    let shrink = rows.max(columns).div_ceil(SIDE);
    let [height, width] = [rows, columns].map(|side| side.div_ceil(shrink));
    let image = image::RgbImage::from_fn(width as u32, height as u32, |x, y| {
        let [across, down] = [(x, columns), (y, rows)]
            .map(|(at, side)| at as usize * shrink..side.min((at as usize + 1) * shrink));
        image::Rgb([0, 1, 2].map(|channel| {
            let pixels = down.clone().flat_map(|y| across.clone().map(move |x| y * columns + x));
            let sum: f32 = pixels.map(|pixel| input[pixel * channels + channel % channels]).sum();
            let (scale, shift) = undo[channel];
            (255.0 * (sum / (down.len() * across.len()) as f32 * scale + shift)).round() as u8
        }))
    });
    let mut file = Vec::new();
    image::codecs::jpeg::JpegEncoder::new_with_quality(&mut file, 88).encode_image(&image).ok()?;
    Some(base64::prelude::BASE64_STANDARD.encode(file))
}

#[cfg(not(feature = "images"))]
fn thumbnail(_: &dyn Dataset, _: usize) -> Option<String> {
    None
}
