//! Finding the classes that a mirror image keeps, by what the model makes of mirrored validation
//! images. A class is flipped only once the model tells it from every other in the mirror too. So
//! left and right arrows never are: neither before the model knows them apart, nor after.

use std::collections::HashMap;

use super::Evaluation;
use crate::data::{Dataset, Flips};
use crate::error::Result;
use crate::task::Measurer;

/// The validation images that are mirrored, unless that leaves a class with fewer than ten.
const SAMPLE: usize = 1000;
/// Between two classes, the mirror images must be right this many times as often as confused.
const LEAST_ODDS: f32 = 2.0;
/// Upside down, most things keep their class and yet look like nothing in real use. That flip is
/// for data whose accuracy it lowers by no more than this.
const MOST_LOSS_UPSIDE_DOWN: f32 = 0.025;

/// The flips of each class, for a model with this `accuracy` on the images as they are.
pub(super) fn allowed(
    validation: &dyn Dataset,
    accuracy: f32,
    measure: Measurer,
) -> Result<Vec<Flips>> {
    let Ok(shape) = validation.shape().try_into() else { return Ok(Vec::new()) };
    let score = |horizontal: bool| {
        let mirrored =
            Mirrored::new(validation, shape, Flips { horizontal, vertical: !horizontal });
        measure(&mirrored).map(|measures| Evaluation::new(&measures, &mirrored))
    };
    let (across, down, classes) = (score(true)?, score(false)?, validation.classes().len());
    let has_no_top = down.accuracy() >= accuracy - MOST_LOSS_UPSIDE_DOWN;
    let flips = kept_classes(&across, classes).into_iter().zip(kept_classes(&down, classes));
    Ok(flips
        .map(|(horizontal, vertical)| Flips { horizontal, vertical: vertical && has_no_top })
        .collect())
}

/// Whether each class is still told from all others, in a result on mirror images.
fn kept_classes(result: &Evaluation, classes: usize) -> Vec<bool> {
    let (pairs, mut images) = (result.pairs(), vec![0; classes]);
    pairs.iter().for_each(|&[label, _, count]| images[label] += count);
    let shares: HashMap<_, _> = (pairs.iter())
        .map(|&[label, predicted, count]| ((label, predicted), count as f32 / images[label] as f32))
        .collect();
    let share = |label, predicted| shares.get(&(label, predicted)).copied().unwrap_or(0.0);
    let mut is_kept: Vec<_> = (0..classes).map(|class| share(class, class) > 0.0).collect();
    for &[one, other, _] in pairs.iter().filter(|pair| pair[0] != pair[1]) {
        if share(one, one) + share(other, other)
            < LEAST_ODDS * (share(one, other) + share(other, one))
        {
            (is_kept[one], is_kept[other]) = (false, false);
        }
    }
    is_kept
}

/// A sample of a data set, mirrored.
struct Mirrored<'a> {
    data: &'a dyn Dataset,
    shape: [usize; 3],
    flips: Flips,
    members: Vec<usize>,
    labels: Vec<usize>,
}

impl<'a> Mirrored<'a> {
    fn new(data: &'a dyn Dataset, shape: [usize; 3], flips: Flips) -> Self {
        let (step, counts) = (data.labels().len().div_ceil(SAMPLE), data.class_counts());
        let mut met = vec![0; counts.len()];
        let is_taken = |&(_, label): &(usize, usize)| {
            met[label] += 1;
            (met[label] - 1) % step.min(counts[label] / 10).max(1) == 0
        };
        let (members, labels) = data.labels().iter().copied().enumerate().filter(is_taken).unzip();
        Self { data, shape, flips, members, labels }
    }
}

impl Dataset for Mirrored<'_> {
    fn classes(&self) -> &[String] {
        self.data.classes()
    }

    fn labels(&self) -> &[usize] {
        &self.labels
    }

    fn shape(&self) -> Vec<usize> {
        self.shape.into()
    }

    fn read(&self, index: usize, to: &mut [f32]) -> Result<()> {
        self.data.read(self.members[index], to).map(|()| self.flips.apply(to, self.shape))
    }
}
