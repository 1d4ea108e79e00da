//! The classifier stage: logistic regression on features that are computed once.

use ndarray::{Array2, ArrayView2, Axis};

use super::objective::Objective;
use crate::data::{Arrays, Batches};
use crate::error::{Result, ensure, invalid};
use crate::nn::{Layer, Linear, Module};
use crate::optim::{Optimizer, Schedule};
use crate::tape::mix_seed;
use crate::{Parameter, Runtime, Tensor};

/// The most memory for features. A larger data set is sampled.
pub(super) const FEATURE_BYTES: usize = 256 << 20;

/// Features are centred and scaled to this mean squared length, so one rate suits every network.
const SQUARED_LENGTH: f32 = 16.0;
pub(super) const LEARNING_RATE: f32 = 1.0;
/// The weight decay, times the number of images.
const PENALTY: f32 = 1.0;
const BATCH: usize = 128;
const LEAST_STEPS: usize = 200;
const LEAST_PASSES: usize = 10;

/// The one linear layer that `classifier` must be.
pub(super) fn linear_in(classifier: &dyn Layer, classes: usize) -> Result<Linear> {
    let parameters = classifier.parameters();
    let shapes: Vec<_> = parameters.iter().map(Parameter::shape).collect();
    ensure!(
        matches!(shapes[..], [&[_, outputs]] | [&[_, outputs], [_]] if outputs == classes),
        "the classifier must be one linear layer with {classes} outputs, and has {parameters:?}"
    );
    Ok(Linear { weight: parameters[0].clone(), bias: parameters.get(1).cloned() })
}

pub(super) struct Probe<'a> {
    pub runtime: &'a Runtime,
    pub objective: &'a Objective,
    pub classes: &'a [String],
}

impl Probe<'_> {
    /// Replaces the weights of `classifier`, and returns the loss of the last pass. `go_on` is asked
    /// before each step.
    pub fn fit(
        &self,
        classifier: &Linear,
        (features, labels): (&[f32], Vec<usize>),
        go_on: impl Fn() -> Result<()>,
    ) -> Result<f32> {
        let (count, width) = (labels.len(), classifier.weight.shape()[0]);
        let features = ArrayView2::from_shape((count, width), features).map_err(|_| {
            invalid!("there are {} features for {count} images of {width}", features.len())
        })?;
        let mut mean = features.sum_axis(Axis(0)) / count as f32;
        if classifier.bias.is_none() {
            mean.fill(0.0);
        }
        let mut centred = &features - &mean;
        let squares = centred.fold(0.0, |sum, &value| sum + f64::from(value).powi(2));
        let scale = (SQUARED_LENGTH / (squares / count as f64).max(1e-12) as f32).sqrt();
        centred *= scale;

        let mut layer = Linear::new(width, self.classes.len());
        layer.bias = layer.bias.filter(|_| classifier.bias.is_some());
        for parameter in layer.parameters() {
            parameter.set(ndarray::ArrayD::zeros(parameter.shape()))?;
        }
        let loss =
            self.descend(&layer, &Arrays::new(centred, labels, self.classes)?, count, go_on)?;

        let values = layer.weight.value()?;
        let weight = Array2::from_shape_fn((width, self.classes.len()), |(row, column)| {
            scale * values.as_slice()[row * self.classes.len() + column]
        });
        if let (Some(bias), Some(fitted)) = (&classifier.bias, &layer.bias) {
            let offsets = (&weight * &mean.insert_axis(Axis(1))).sum_axis(Axis(0));
            bias.set(Tensor::from(&fitted.value()?.view() - &offsets))?;
        }
        classifier.weight.set(weight)?;
        Ok(loss)
    }

    fn descend(
        &self,
        layer: &Linear,
        data: &Arrays,
        count: usize,
        go_on: impl Fn() -> Result<()>,
    ) -> Result<f32> {
        let each = count.div_ceil(BATCH);
        let passes = LEAST_STEPS.div_ceil(each).max(LEAST_PASSES);
        let mut optimizer =
            Optimizer::nesterov(LEARNING_RATE, 0.9).weight_decay(PENALTY / count as f32);
        let (mut batches, mut loss_sum) = (Batches::new(data, count.div_ceil(each)), 0.0);
        for pass in 0..passes {
            (batches, loss_sum) =
                (batches.shuffled(mix_seed(self.runtime.seed(), pass as u64)), 0.0);
            for (index, batch) in batches.iter().enumerate() {
                go_on()?;
                let batch = batch?;
                let logits = layer.forward(self.runtime.train().input(&batch.images))?;
                let loss = self.objective.loss(logits, &batch)?;
                loss_sum += f64::from(loss.item()?) * batch.labels.len() as f64;
                let schedule = Schedule::WarmupCosine { warmup: 0.05 };
                optimizer.set_rate_factor(schedule.factor(pass * each + index, passes * each));
                optimizer.step(&loss.backward()?)?;
            }
        }
        Ok((loss_sum / count as f64) as f32)
    }
}
