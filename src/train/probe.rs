//! The classifier stage: logistic regression on features that are computed once.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::objective::Objective;
use crate::data::Batch;
use crate::error::{Result, ensure, invalid};
use crate::nn::{Layer, Linear, Module};
use crate::optim::{Optimizer, Schedule};
use crate::{Parameter, Runtime, Tensor};

/// The most memory for features. A larger data set is sampled.
const FEATURE_BYTES: usize = 256 << 20;

/// Features are centred and scaled to this mean squared length, so one rate suits every network.
const SQUARED_LENGTH: f32 = 16.0;
pub(super) const LEARNING_RATE: f32 = 1.0;
/// The weight decay, times the number of images.
const PENALTY: f32 = 1.0;
const BATCH: usize = 128;
const LEAST_STEPS: usize = 200;
const LEAST_PASSES: usize = 10;

/// How many images' features of this `width` are kept.
pub(super) fn most_images(width: usize) -> usize {
    (FEATURE_BYTES / 4 / width.max(1)).max(1)
}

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
    /// Whether the classifier has trained rows, to which the fit adds. Otherwise it replaces them.
    pub adds: bool,
}

/// Features, and what brings them to a standard length round zero.
struct Features<'a> {
    rows: ArrayView2<'a, f32>,
    labels: &'a [usize],
    mean: Array1<f32>,
    scale: f32,
}

impl Probe<'_> {
    /// Fits `classifier`, and returns the loss of the last pass. `share_of_time` is asked before each
    /// step how much of the time is gone, and the fit hurries to end by then.
    pub fn fit(
        &self,
        classifier: &Linear,
        (features, labels): (&[f32], &[usize]),
        share_of_time: impl Fn() -> Result<f64>,
    ) -> Result<f32> {
        let (count, &[width, classes]) = (labels.len(), classifier.weight.shape()) else {
            unreachable!("checked by `linear_in`")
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
        if !self.adds {
            features.start_at_class_means(&layer)?;
        }
        let loss = self.descend(&layer, classifier, &features, share_of_time)?;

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
                let (tape, raw) = (self.runtime.train(), features.rows.select(Axis(0), members));
                let labels = members.iter().map(|&member| features.labels[member]).collect();
                let images = Tensor::from((&raw - &features.mean) * features.scale);
                let batch = Batch { images, labels, targets: None };
                let mut logits = layer.forward(tape.input(&batch.images))?;
                if self.adds {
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

impl<'a> Features<'a> {
    fn new(rows: ArrayView2<'a, f32>, labels: &'a [usize], is_centred: bool) -> Self {
        let mean = rows.sum_axis(Axis(0)) * (f32::from(is_centred) / labels.len() as f32);
        let squares = rows.rows().into_iter().map(|row| (&row - &mean).mapv_into(|x| x * x).sum());
        let squares: f64 = squares.map(f64::from).sum();
        let scale = (SQUARED_LENGTH / (squares / labels.len() as f64).max(1e-12) as f32).sqrt();
        Self { rows, labels, mean, scale }
    }

    /// Makes `layer` choose the class with the nearest mean. That is most of the way for a class with
    /// few images, and all that a fit which is out of time can give.
    fn start_at_class_means(&self, layer: &Linear) -> Result<()> {
        let classes = layer.weight.shape()[1];
        let (mut means, mut counts) =
            (Array2::<f32>::zeros((classes, self.mean.len())), vec![0.0; classes]);
        for (row, &label) in self.rows.rows().into_iter().zip(self.labels) {
            means.row_mut(label).scaled_add(1.0, &row);
            counts[label] += 1.0;
        }
        for (mut sum, &count) in means.rows_mut().into_iter().zip(&counts) {
            sum.zip_mut_with(&self.mean, |sum, mean| {
                *sum = (*sum - count * mean) * self.scale / count.max(1.0)
            });
        }
        if let Some(bias) = &layer.bias {
            bias.set(
                means.map_axis(Axis(1), |mean| -0.5 * mean.iter().map(|x| x * x).sum::<f32>()),
            )?;
        }
        layer.weight.set(means.reversed_axes())
    }
}
