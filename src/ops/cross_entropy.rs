use crate::error::{Result, ensure, invalid};
use crate::kernels::{elementwise, loss};
use crate::tape::{Described, Detail, Job, Pass};
use crate::{Tensor, Var, cost};

/// Softmax cross-entropy of `[batch, classes]` logits, averaged over the batch as PyTorch does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropy {
    smoothing: f32,
    class_weights: Option<Vec<f32>>,
}

impl CrossEntropy {
    /// With no smoothing and no class weights.
    pub fn new() -> Self {
        Self::default()
    }

    /// Spreads this share of each target evenly over the classes.
    pub fn label_smoothing(self, smoothing: f32) -> Self {
        Self { smoothing, ..self }
    }

    /// Weighs each class's term.
    pub fn class_weights(self, weights: Vec<f32>) -> Self {
        Self { class_weights: Some(weights), ..self }
    }

    /// The loss for one class index an image. The sum is divided by the labels' total weight.
    pub fn loss(&self, logits: Var, labels: &[usize]) -> Result<Var> {
        let checked = self.check(&logits).and_then(|[batch, classes]| {
            ensure!(
                labels.len() == batch,
                "there are {} labels for a batch of {batch}",
                labels.len()
            );
            if let Some(at) = labels.iter().position(|&label| label >= classes) {
                return Err(invalid!(
                    "label {} at position {at} is out of range for {classes} classes",
                    labels[at]
                ));
            }
            let total: f64 = labels.iter().map(|&label| f64::from(self.weight(label))).sum();
            ensure!(total > 0.0, "every label in the batch has a class weight of 0");
            Ok((classes, total as f32))
        });
        let (classes, total) = checked.map_err(|error| error.within("cross_entropy"))?;
        self.run(logits, total, |targets| {
            targets.fill(0.0);
            labels.iter().enumerate().for_each(|(row, label)| targets[row * classes + label] = 1.0);
        })
    }

    /// The loss for targets that are probabilities, in the logits' shape. The sum is divided by the
    /// batch size.
    pub fn soft_loss(&self, logits: Var, targets: impl Into<Tensor>) -> Result<Var> {
        let targets = targets.into();
        let checked = self.check(&logits).and_then(|shape| {
            ensure!(
                targets.shape() == shape,
                "the targets have shape {:?}, the logits {shape:?}",
                targets.shape()
            );
            Ok(shape[0] as f32)
        });
        let batch = checked.map_err(|error| error.within("cross_entropy"))?;
        self.run(logits, batch, |to| to.copy_from_slice(targets.as_slice()))
    }

    fn weight(&self, class: usize) -> f32 {
        self.class_weights.as_ref().map_or(1.0, |weights| weights[class])
    }

    fn check(&self, logits: &Var) -> Result<[usize; 2]> {
        let (&[batch @ (1..), classes @ (1..)], smoothing) = (logits.shape(), self.smoothing)
        else {
            return Err(invalid!(
                "the logits have shape {:?}, and must be [batch, classes], neither 0",
                logits.shape()
            ));
        };
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            "label smoothing is {smoothing}, and must be from 0 to 1"
        );
        if let Some(weights) = &self.class_weights {
            ensure!(
                weights.len() == classes,
                "there are {} class weights for {classes} classes",
                weights.len()
            );
            let bad = weights.iter().find(|weight| !(0.0..f32::INFINITY).contains(*weight));
            ensure!(
                bad.is_none(),
                "a class weight is {}, and must be finite and not negative",
                bad.unwrap_or(&0.0)
            );
        }
        Ok([batch, classes])
    }

    fn run(
        &self,
        logits: Var,
        divisor: f32,
        write_targets: impl FnOnce(&mut [f32]),
    ) -> Result<Var> {
        let (tape, (input, node), site) =
            (logits.tape(), logits.plain()?, logits.site().with_shape(&[]));
        let (classes, len) = (input.shape()[1], input.len());
        let mut slopes = tape.alloc(input.shape())?;
        let job = Job::new("cross_entropy", Pass::Forward, cost::elementwise(len, 6, 2));
        let output = tape.compute(&site, job, |simd, output| {
            let (weights, floor) = (slopes.as_mut_slice(), self.smoothing / classes as f32);
            write_targets(weights);
            let factors: Vec<f32> =
                (0..classes).map(|class| self.weight(class) / divisor).collect();
            for row in weights.chunks_exact_mut(classes) {
                for (weight, factor) in row.iter_mut().zip(&factors) {
                    *weight = (*weight * (1.0 - self.smoothing) + floor) * factor;
                }
            }
            output[0] = loss::cross_entropy(simd, input.as_slice(), classes, weights) as f32;
        })?;
        tape.record(site, output, &[node], move |gradient, sweep| {
            let gradient = sweep.plain(gradient)?;
            sweep.compute(
                0,
                Job::new("cross_entropy", Pass::Backward, cost::elementwise(len, 3, 2)),
                |simd, to| {
                    let factor = gradient.as_slice()[0];
                    elementwise::map(simd, to, [slopes.as_slice()], move |[slope]| slope * factor);
                },
            )
        })
        .described("cross_entropy", [&logits], || Detail::Opaque)
    }
}

impl Var {
    /// The mean [`CrossEntropy`] of these logits for one class index an image.
    pub fn cross_entropy(self, labels: &[usize]) -> Result<Var> {
        CrossEntropy::new().loss(self, labels)
    }
}
