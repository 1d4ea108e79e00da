use serde::{Deserialize, Serialize};

use crate::Tensor;
use crate::data::Dataset;
use crate::error::{Result, ensure};
use crate::task::{Examples, Measures, Scores};

pub(crate) const ACCURACY: &str = "accuracy";
pub(crate) const BALANCED_ACCURACY: &str = "balanced_accuracy";

/// What a model made of each image of a data set.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    classes: Vec<String>,
    verdicts: Vec<Verdict>,
}

/// What a model made of one image.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// The right class.
    pub label: usize,
    /// The class with the highest logit, or the first of them.
    pub predicted: usize,
    /// The probability that the model gave that class.
    pub confidence: f32,
    /// How many classes came before the right one.
    pub rank: usize,
    /// Minus the logarithm of the right class's probability.
    pub loss: f32,
}

/// How a model did on one class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassScore {
    /// The class's name.
    pub name: String,
    /// Its images.
    pub images: usize,
    /// The share of its predictions that were right, unless it was never predicted.
    pub precision: Option<f32>,
    /// The share of its images that were found, unless it has none.
    pub recall: Option<f32>,
}

/// A [`Verdict`] for each image of a batch.
pub(super) fn measure(logits: &Tensor, batch: &Examples) -> Result<Measures> {
    let (labels, classes) = (batch.labels(), batch.data().classes().len());
    check_logits(logits.shape(), labels.len(), classes)?;
    let rows = logits.as_slice().chunks_exact(classes).zip(labels).zip(batch.members());
    let verdicts = rows.map(|((logits, &label), image)| {
        ensure!(
            logits.iter().all(|logit| logit.is_finite()),
            "the model's output for image {image} is not finite"
        );
        Ok(Verdict::new(logits, label).to_row())
    });
    verdicts.collect()
}

pub(super) fn check_logits(shape: &[usize], images: usize, classes: usize) -> Result<()> {
    ensure!(
        shape == [images, classes],
        "the model's output has shape {shape:?}, and {images} images of {classes} classes need [{images}, {classes}]"
    );
    Ok(())
}

impl Verdict {
    fn new(logits: &[f32], label: usize) -> Self {
        let beats = |a: usize, b: usize| logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
        let classes = 0..logits.len();
        let predicted =
            classes.clone().fold(0, |best, class| if beats(class, best) { class } else { best });
        let total: f32 = logits.iter().map(|logit| (logit - logits[predicted]).exp()).sum();
        let loss = total.ln() + (logits[predicted] - logits[label]);
        let rank = classes.filter(|&class| beats(class, label)).count();
        Self { label, predicted, confidence: total.recip(), rank, loss }
    }

    fn to_row(self) -> Vec<f64> {
        vec![self.predicted as f64, self.confidence.into(), self.rank as f64, self.loss.into()]
    }

    fn from_row(row: &[f64], label: usize) -> Self {
        let &[predicted, confidence, rank, loss] = row else { unreachable!("`to_row` made it") };
        let (predicted, rank) = (predicted as usize, rank as usize);
        Self { label, predicted, confidence: confidence as f32, rank, loss: loss as f32 }
    }
}

impl Evaluation {
    pub(crate) fn new(measures: &Measures, data: &dyn Dataset) -> Self {
        let verdicts =
            measures.iter().zip(data.labels()).map(|(row, &label)| Verdict::from_row(row, label));
        Self { classes: data.classes().to_vec(), verdicts: verdicts.collect() }
    }

    pub(crate) fn scores(&self) -> Scores {
        Scores::new(self.loss())
            .with_score(ACCURACY, self.accuracy())
            .with_score(BALANCED_ACCURACY, self.balanced_accuracy())
    }

    /// One for each image, in the data set's order.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// The share of the images that are right.
    pub fn accuracy(&self) -> f32 {
        self.top_accuracy(1)
    }

    /// The share of the images whose class is among the first `count` predictions.
    pub fn top_accuracy(&self, count: usize) -> f32 {
        mean(self.verdicts.iter().map(|verdict| f32::from(verdict.rank < count)))
    }

    /// The mean recall of the classes that have images.
    pub fn balanced_accuracy(&self) -> f32 {
        mean(self.classes().iter().filter_map(|class| class.recall))
    }

    /// Whether guessing could well have done as much: its mean recall is less than 1.64 standard errors
    /// above that of any model that ignores the image.
    pub fn is_at_chance(&self) -> bool {
        let images: Vec<_> =
            self.classes().iter().map(|it| it.images as f32).filter(|&it| it > 0.0).collect();
        let (classes, chance) = (images.len() as f32, (images.len() as f32).recip());
        let variance =
            chance * (1.0 - chance) * images.iter().map(|count| count.recip()).sum::<f32>();
        let recall = self.balanced_accuracy();
        recall < 1.0 && classes > 1.0 && recall <= chance + 1.64 * variance.sqrt() / classes
    }

    /// The mean cross-entropy.
    pub fn loss(&self) -> f32 {
        mean(self.verdicts.iter().map(|verdict| verdict.loss))
    }

    /// Each class's precision and recall.
    pub fn classes(&self) -> Vec<ClassScore> {
        let mut counts = vec![[0; 3]; self.classes.len()];
        for verdict in &self.verdicts {
            counts[verdict.label][0] += 1;
            counts[verdict.predicted][1] += 1;
            counts[verdict.label][2] += usize::from(verdict.rank == 0);
        }
        let score = |(name, [images, predicted, right]): (&String, [usize; 3])| {
            let share_of = |total: usize| (total > 0).then(|| right as f32 / total as f32);
            ClassScore {
                name: name.clone(),
                images,
                precision: share_of(predicted),
                recall: share_of(images),
            }
        };
        self.classes.iter().zip(counts).map(score).collect()
    }

    /// The number of images for each right class (the row) and predicted class (the column).
    pub fn confusion(&self) -> Vec<Vec<u32>> {
        let mut matrix = vec![vec![0; self.classes.len()]; self.classes.len()];
        self.verdicts.iter().for_each(|verdict| matrix[verdict.label][verdict.predicted] += 1);
        matrix
    }
}

impl Serialize for Evaluation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let mut object = serializer.serialize_struct("Evaluation", 7)?;
        object.serialize_field("accuracy", &self.accuracy())?;
        object.serialize_field("top5_accuracy", &self.top_accuracy(5))?;
        object.serialize_field("balanced_accuracy", &self.balanced_accuracy())?;
        object.serialize_field("loss", &self.loss())?;
        object.serialize_field("images", &self.verdicts.len())?;
        object.serialize_field("classes", &self.classes())?;
        object.serialize_field("confusion", &self.confusion())?;
        object.end()
    }
}

fn mean(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) =
        values.fold((0.0, 0.0), |(sum, count), value| (sum + f64::from(value), count + 1.0));
    (sum / count) as f32
}
