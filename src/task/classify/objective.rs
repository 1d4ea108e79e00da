use super::evaluation::check_logits;
use crate::data::{Batch, Dataset};
use crate::error::Result;
use crate::ops::CrossEntropy;
use crate::{Tensor, Var};

/// Smoothed cross-entropy in which each image counts by the weight of its class.
///
/// [`CrossEntropy::class_weights`] would weigh the smoothing by class too, and so push every image
/// towards the rare ones.
pub(super) struct Objective {
    /// Their mean over the images is 1.
    class_weights: Vec<f32>,
    smoothing: f32,
}

impl Objective {
    pub fn new(data: &dyn Dataset, smoothing: f32, balance: bool) -> Self {
        let counts = data.class_counts();
        let present = counts.iter().filter(|&&count| count > 0).count();
        let even = data.labels().len() as f32 / present as f32;
        let weight = |&count: &usize| if balance && count > 0 { even / count as f32 } else { 1.0 };
        Self { class_weights: counts.iter().map(weight).collect(), smoothing }
    }

    pub fn classes(&self) -> usize {
        self.class_weights.len()
    }

    /// The logarithm of how much each class counts among `labels`.
    pub fn log_priors(&self, labels: &[usize]) -> Vec<f32> {
        let mut totals = vec![0.0; self.class_weights.len()];
        labels.iter().for_each(|&label| totals[label] += self.class_weights[label]);
        totals.into_iter().map(|total: f32| total.max(1e-3).ln()).collect()
    }

    pub fn loss(&self, logits: Var, batch: &Batch) -> Result<Var> {
        let (count, classes) = (batch.labels.len(), self.class_weights.len());
        check_logits(logits.shape(), count, classes)?;
        let mut targets = match &batch.targets {
            Some(mixed) => mixed.as_slice().to_vec(),
            None => {
                let one_hot = |&label| (0..classes).map(move |class| f32::from(class == label));
                batch.labels.iter().flat_map(one_hot).collect()
            }
        };
        for target in targets.chunks_exact_mut(classes) {
            target.iter_mut().zip(&self.class_weights).for_each(|(share, weight)| *share *= weight);
            let floor = self.smoothing * target.iter().sum::<f32>() / classes as f32;
            target.iter_mut().for_each(|share| *share = *share * (1.0 - self.smoothing) + floor);
        }
        CrossEntropy::new().soft_loss(logits, Tensor::new(&[count, classes], targets)?)
    }
}
