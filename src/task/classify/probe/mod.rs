//! The classifier stage, on features that are computed once: logistic regression, or for many classes
//! linear discriminant analysis.

mod features;

use ndarray::{Array1, ArrayView2, Axis};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use self::features::Features;
use super::objective::Objective;
use crate::error::{Result, invalid};
use crate::nn::{Layer, Linear, Module};
use crate::optim::{Optimizer, Schedule};
use crate::{Parameter, Runtime};

pub(crate) const LEARNING_RATE: f32 = 1.0;
/// The weight decay, times the number of images.
const PENALTY: f32 = 1.0;
const BATCH: usize = 128;
const LEAST_STEPS: usize = 200;
const LEAST_PASSES: usize = 10;
/// With this many classes descent takes long to converge, and the closed form is as accurate.
const MANY_CLASSES: usize = 128;
/// The closed form's time grows as the cube of the number of features.
const WIDEST_SOLVED: usize = 4096;

pub(super) struct Probe<'a> {
    pub runtime: &'a Runtime,
    pub objective: &'a Objective,
    /// Whether the classifier has trained rows, to which the fit adds. Otherwise it replaces them.
    pub adds: bool,
}

impl Probe<'_> {
    /// Fits `classifier`, and returns the loss of the last pass. `share_of_time` is asked before each
    /// step how much of the time is gone, and the fit hurries to end by then.
    pub fn fit(
        &self,
        classifier: &Linear,
        features: &[f32],
        labels: &[usize],
        share_of_time: impl Fn() -> Result<f64>,
    ) -> Result<f32> {
        let (count, &[width, classes]) = (labels.len(), classifier.weight.shape()) else {
            unreachable!("a linear layer has a matrix")
        };
        let rows = ArrayView2::from_shape((count, width), features).map_err(|_| {
            invalid!("there are {} features for {count} images of {width}", features.len())
        })?;
        let features = Features::new(rows, labels, classifier.bias.is_some());
        let mut layer = Linear::new(width, classes);
        layer.bias = layer.bias.filter(|_| classifier.bias.is_some());
        for parameter in layer.parameters() {
            parameter.set(ndarray::ArrayD::zeros(parameter.shape()))?;
        }
        let is_solved =
            !self.adds && classes >= MANY_CLASSES && width <= WIDEST_SOLVED && layer.bias.is_some();
        if !self.adds {
            features.choose_nearest_mean(&layer, is_solved.then_some(self.runtime))?;
        }
        let loss = match is_solved {
            true => self.temper(&layer, &features, share_of_time)?,
            false => self.descend(&layer, classifier, &features, share_of_time)?,
        };

        let weight = (&layer.weight.value()?.view() * features.scale)
            .into_shape_with_order((width, classes));
        let weight = weight.expect("it was made with that shape");
        let set = |parameter: &Parameter, fitted: ndarray::ArrayD<f32>| match self.adds {
            true => parameter.set(fitted + parameter.value()?.view()),
            false => parameter.set(fitted),
        };
        if let (Some(bias), Some(fitted)) = (&classifier.bias, &layer.bias) {
            let mut values = fitted.value()?.to_array();
            for (row, &mean) in weight.rows().into_iter().zip(&features.mean) {
                values.scaled_add(-mean, &row);
            }
            set(bias, values)?;
        }
        set(&classifier.weight, weight.into_dyn()).map(|()| loss)
    }

    /// Scales the logits of `layer` for the least loss on a sample, adds the classes' frequencies, and
    /// returns that loss.
    fn temper(
        &self,
        layer: &Linear,
        features: &Features,
        share_of_time: impl Fn() -> Result<f64>,
    ) -> Result<f32> {
        let count = features.labels.len();
        let batch = features.batch(&Vec::from_iter((0..count).step_by(count.div_ceil(2 * BATCH))));
        let logits = layer.forward(self.runtime.infer().input(&batch.images))?.tensor()?;
        let mut best = (f32::INFINITY, 1.0);
        for factor in (-28..=4).map(|power| 2f32.powf(power as f32 / 2.0)) {
            // It is asked only for a cancellation: this is all quick.
            share_of_time()?;
            let loss = self
                .objective
                .loss(self.runtime.infer().input(&logits).scale(factor)?, &batch)?
                .item()?;
            best = if loss < best.0 { (loss, factor) } else { best };
        }
        let (loss, factor) = best;
        layer.weight.set(&layer.weight.value()?.view() * factor)?;
        if let Some(bias) = &layer.bias {
            // The frequencies weigh as they did against the logits before.
            let priors = self.objective.log_priors(features.labels);
            bias.set((&bias.value()?.view() + &Array1::from(priors)) * factor)?;
        }
        Ok(loss)
    }

    fn descend(
        &self,
        layer: &Linear,
        classifier: &Linear,
        features: &Features,
        share_of_time: impl Fn() -> Result<f64>,
    ) -> Result<f32> {
        let (count, classes) = (features.labels.len(), layer.weight.shape()[1]);
        // A class's row moves only for its own images, so with many classes a batch is larger, and the
        // rate with it. Each image then counts as much as in a small one.
        let growth = (classes / BATCH).clamp(1, 8).min(count.div_ceil(BATCH));
        let each = count.div_ceil(BATCH * growth);
        let passes = LEAST_STEPS.div_ceil(each * growth).max(LEAST_PASSES);
        let mut optimizer = Optimizer::nesterov(LEARNING_RATE * growth as f32, 0.9)
            .weight_decay(PENALTY / count as f32);
        let (mut order, mut rng) =
            (Vec::from_iter(0..count), Xoshiro256PlusPlus::seed_from_u64(self.runtime.seed()));
        let (mut loss_sum, mut seen) = (0.0, 0);
        for pass in 0..passes {
            order.shuffle(&mut rng);
            for (index, members) in order.chunks(count.div_ceil(each)).enumerate() {
                let share = (((pass * each + index) as f64 + 0.5) / (passes * each) as f64)
                    .max(share_of_time()?);
                if share >= 1.0 && seen > 0 {
                    return Ok((loss_sum / seen as f64) as f32);
                }
                if index == 0 {
                    (loss_sum, seen) = (0.0, 0);
                }
                let (tape, batch) = (self.runtime.train(), features.batch(members));
                let mut logits = layer.forward(tape.input(&batch.images))?;
                if self.adds {
                    let raw = features.rows.select(Axis(0), members);
                    let known = classifier.forward(self.runtime.infer().input(raw))?.tensor()?;
                    logits = (logits + tape.input(known))?;
                }
                let loss = self.objective.loss(logits, &batch)?;
                (loss_sum, seen) = (
                    loss_sum + f64::from(loss.item()?) * members.len() as f64,
                    seen + members.len(),
                );
                optimizer.set_rate_factor(Schedule::WarmupCosine { warmup: 0.05 }.at(share));
                optimizer.step(&loss.backward()?)?;
            }
        }
        Ok((loss_sum / seen as f64) as f32)
    }
}
