use super::NODE;
use crate::error::{Result, ensure, invalid};
use crate::kernels::loss::{SoftmaxLoss, Summary, Targets};
use crate::ops::function::signature;
use crate::ops::{Call, Function};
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
            Ok(total as f32)
        });
        let total = checked.map_err(|error| error.within("cross_entropy"))?;
        self.run(logits, total, Targets::Labels(labels.to_vec()))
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
        self.run(logits, batch, Targets::Shares(targets))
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

    fn run(&self, logits: Var, divisor: f32, targets: Targets<Vec<usize>, Tensor>) -> Result<Var> {
        let classes = logits.shape()[1];
        let class_weights = self.class_weights.clone().unwrap_or_else(|| vec![1.0; classes]);
        Var::apply(Loss { targets, class_weights, smoothing: self.smoothing, divisor }, &[logits])
    }
}

impl Function for Loss {
    signature!(self, "cross_entropy", NODE, |_| Ok(Vec::new()));

    fn forward(self, call: Call) -> Result<Var> {
        let logits = call.input(0)?;
        let mut summaries = call.alloc(&[logits.shape()[0], size_of::<Summary>() / 4])?;
        let (len, tensors) =
            (logits.len(), 1 + usize::from(matches!(self.targets, Targets::Shares(_))));
        let output = call.compute(cost::elementwise(len, 6, tensors), |simd, output| {
            let sum =
                self.kernel(&logits).forward(simd, summaries.as_mut_slice().as_chunks_mut().0);
            output[0] = (sum / f64::from(self.divisor)) as f32;
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.compute(0, cost::elementwise(len, 3, tensors + 1), |simd, to| {
                let factor = gradient.as_slice()[0] / self.divisor;
                self.kernel(&logits).backward(simd, summaries.as_slice().as_chunks().0, factor, to);
            })
        })
    }
}

struct Loss {
    /// What the sum over the batch is divided by.
    divisor: f32,
    targets: Targets<Vec<usize>, Tensor>,
    class_weights: Vec<f32>,
    smoothing: f32,
}

impl Loss {
    fn kernel<'a>(&'a self, logits: &'a Tensor) -> SoftmaxLoss<'a> {
        let Self { targets, class_weights, smoothing, .. } = self;
        let targets = match targets {
            Targets::Labels(labels) => Targets::Labels(&labels[..]),
            Targets::Shares(shares) => Targets::Shares(shares.as_slice()),
        };
        SoftmaxLoss { logits: logits.as_slice(), targets, class_weights, smoothing: *smoothing }
    }
}

impl Var {
    /// The mean [`CrossEntropy`] of these logits for one class index an image.
    pub fn cross_entropy(self, labels: &[usize]) -> Result<Var> {
        CrossEntropy::new().loss(self, labels)
    }
}
