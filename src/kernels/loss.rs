//! Softmax cross-entropy, a row of logits at a time.

use std::ops::Range;

use super::parallel::{self, Disjoint, Split};
use super::simd::{Floats, LINE, Simd, Vector, each_vector, vectorized};

/// What each row of logits should predict.
pub(crate) enum Targets<Labels, Shares> {
    /// One class.
    Labels(Labels),
    /// A probability for each class.
    Shares(Shares),
}

/// The sum of `-weight * log_softmax(logits)`. A weight is its smoothed target times its class's.
pub(crate) struct SoftmaxLoss<'a> {
    pub logits: &'a [f32],
    pub targets: Targets<&'a [usize], &'a [f32]>,
    pub class_weights: &'a [f32],
    pub smoothing: f32,
}

/// A row's highest logit, the sum of its exponentials from there, and the sum of its weights.
pub(crate) type Summary = [f32; 3];

impl SoftmaxLoss<'_> {
    pub fn forward(&self, simd: Simd, summaries: &mut [Summary]) -> f64 {
        let split = Split::new(summaries.len(), self.tasks());
        let (mut losses, summaries) = (vec![0.0; split.parts], Disjoint::new(summaries));
        parallel::for_each_part(&mut losses, 1, split.parts, |part, loss| {
            let rows = split.range(part.start);
            // SAFETY: the runs of a split lie within its total and do not overlap.
            let summaries = unsafe { summaries.part(rows.clone()) };
            let weighted = vectorized!(simd, |v| {
                let mut sum = 0.0;
                for (row, summary) in rows.zip(&mut *summaries) {
                    sum += f64::from(self.summarize(v, row, summary));
                }
                sum
            });
            // A call of the logarithm in the loop above would spill all its vectors.
            let logarithms = summaries.iter().map(|[_, total, weight]| weight * total.ln());
            loss[0] = logarithms.map(f64::from).sum::<f64>() - weighted;
        });
        losses.iter().sum()
    }

    /// Writes `factor` times the gradient at each logit.
    pub fn backward(&self, simd: Simd, summaries: &[Summary], factor: f32, to: &mut [f32]) {
        let classes = self.class_weights.len();
        parallel::for_each_part(to, classes, self.tasks(), |range, to| {
            let rows = range.start / classes..;
            vectorized!(
                simd,
                |v| for (row, to) in rows.clone().zip(to.chunks_exact_mut(classes)) {
                    let ([highest, total, weight], logits) =
                        (summaries[row], self.row(self.logits, row));
                    let (highest, share, factors) =
                        (v.splat(highest), v.splat(weight / total), v.splat(factor));
                    each_vector!(v, 0..classes, |at, lanes| {
                        let vector = at..at + lanes.count;
                        let power =
                            (v.read(&logits[vector.clone()], v.zero()) - highest).exp_or_zero();
                        let weights =
                            self.spread_weights(v, row, vector.clone()).unwrap_or(v.zero());
                        v.write((power * share - weights) * factors, &mut to[vector])
                    });
                }
            );
            // Reading a label's place right after a vector's store to it would stall.
            for (row, to) in rows.zip(to.chunks_exact_mut(classes)) {
                if let Some((label, weight)) = self.label(row) {
                    to[label] -= weight * factor;
                }
            }
        });
    }

    fn tasks(&self) -> usize {
        let classes = self.class_weights.len();
        parallel::part_count(0, 4 * self.logits.len() / classes * classes.max(LINE))
    }

    #[inline(always)]
    fn row<'a>(&self, values: &'a [f32], row: usize) -> &'a [f32] {
        &values[row * self.class_weights.len()..][..self.class_weights.len()]
    }

    /// A row's label, with the weight that it has beyond [`Self::spread_weights`].
    #[inline(always)]
    fn label(&self, row: usize) -> Option<(usize, f32)> {
        let Targets::Labels(labels) = self.targets else { return None };
        Some((labels[row], (1.0 - self.smoothing) * self.class_weights[labels[row]]))
    }

    /// The weights of a vector of classes, unless a label has them all.
    #[inline(always)]
    fn spread_weights<V: Vector>(
        &self,
        v: V,
        row: usize,
        vector: Range<usize>,
    ) -> Option<Floats<V>> {
        let floor = v.splat(self.smoothing / self.class_weights.len() as f32);
        let targets = match self.targets {
            Targets::Labels(_) if self.smoothing == 0.0 => return None,
            Targets::Labels(_) => floor,
            Targets::Shares(shares) => v
                .read(&self.row(shares, row)[vector.clone()], v.zero())
                .mul_add(v.splat(1.0 - self.smoothing), floor),
        };
        Some(targets * v.read(&self.class_weights[vector], v.zero()))
    }

    /// Also gives the weighted sum of the row's logits, counted from the highest.
    #[inline(always)]
    fn summarize<V: Vector>(&self, v: V, row: usize, summary: &mut Summary) -> f32 {
        let (logits, lowest, zero) =
            (self.row(self.logits, row), v.splat(f32::NEG_INFINITY), v.zero());
        let mut highest = lowest;
        each_vector!(v, 0..logits.len(), |at, lanes| {
            highest = highest.raised_to(v.read(&logits[at..at + lanes.count], lowest))
        });
        let highest = highest.max();
        let (mut total, mut weight, mut weighted) = (zero, zero, zero);
        each_vector!(v, 0..logits.len(), |at, lanes| {
            let shifted = v.read(&logits[at..at + lanes.count], lowest) - v.splat(highest);
            total = total + shifted.exp_or_zero();
            if let Some(weights) = self.spread_weights(v, row, at..at + lanes.count) {
                // A class with no weight adds nothing, even at minus infinity.
                weighted = weighted + zero.when(weights.eq(zero), weights * shifted);
                weight = weight + weights;
            }
        });
        let (total, mut weight, mut weighted) = (total.sum(), weight.sum(), weighted.sum());
        if let Some((label, own)) = self.label(row).filter(|&(_, own)| own != 0.0) {
            (weight, weighted) = (weight + own, weighted + own * (logits[label] - highest));
        }
        *summary = [highest, total, weight];
        weighted
    }
}
