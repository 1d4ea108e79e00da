use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Precision;
use crate::data::Augmentation;
use crate::error::{Result, ensure};
use crate::optim::Optimizer;

/// The rule that updates the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Adam with decoupled weight decay.
    Adamw,
    /// Stochastic gradient descent with a Nesterov momentum of 0.9.
    Sgd,
    /// [Muon](Optimizer::muon) for dense filters, and AdamW for the rest.
    Muon,
}

/// A first round of the schedule, with its own warm-up and decay. The other epochs follow as a second
/// round, and only if the validation loss has by then fallen well below the first epoch's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The epochs of the first round.
    pub epochs: usize,
    /// The second round's learning rate, over the first's.
    pub later_rate: f32,
    /// The second round's augmentation.
    pub later_augmentation: Augmentation,
}

/// Everything that decides a run's result, apart from the model and the data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Passes over the training images. Fitting the classifier first counts as one.
    pub epochs: usize,
    /// Makes the later epochs depend on how the first ones go.
    pub trial: Option<Trial>,
    /// Images in a batch.
    pub batch: usize,
    /// Batches whose gradients are added for each update.
    pub accumulate: usize,
    /// The optimizer.
    pub method: Method,
    /// The highest learning rate. It rises to this and falls to zero along a cosine.
    pub learning_rate: f32,
    /// The share of the run over which it rises.
    pub warmup: f64,
    /// Weight decay, for filters and matrices.
    pub weight_decay: f32,
    /// The share of each target that is spread over all classes.
    pub label_smoothing: f32,
    /// A limit on the norm of an update's gradients.
    pub clip_norm: Option<f32>,
    /// The random changes to training images.
    pub augmentation: Augmentation,
    /// The share of each side at which training starts. The images grow to their full size.
    pub first_scale: f32,
    /// Whether each class counts the same, in the loss and in choosing the best epoch.
    pub balance: bool,
    /// The decay of a moving average of the weights, which is then what is validated and kept.
    pub average: Option<f32>,
    /// Whether batch norms keep the running statistics that they came with.
    pub freeze_statistics: bool,
    /// Stops after this many epochs in a row that are not the best.
    pub patience: Option<usize>,
    /// Stops after this long, and hurries the schedule so that it ends by then.
    pub time_budget: Option<Duration>,
    /// That of the training steps. Validation is in `f32`, as the saved model is.
    pub precision: Precision,
    /// It decides the first weights, the order of the images, augmentation and dropout.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            epochs: 10,
            trial: None,
            batch: 64,
            accumulate: 1,
            method: Method::Adamw,
            learning_rate: 1e-2,
            warmup: 0.15,
            weight_decay: 0.02,
            label_smoothing: 0.1,
            clip_norm: None,
            augmentation: Augmentation::default(),
            first_scale: 1.0,
            balance: false,
            average: None,
            freeze_statistics: false,
            patience: None,
            time_budget: None,
            precision: Precision::F32,
            seed: 0,
        }
    }
}

impl Settings {
    pub(crate) const MOST_EPOCHS: usize = 1_000_000;

    /// Changes the optimizer, and scales the learning rate and weight decay to suit it.
    #[must_use]
    pub fn with_method(self, method: Method) -> Self {
        if method == self.method {
            return self;
        }
        let scale = |method| match method {
            Method::Sgd => [20.0, 0.01],
            // Where no batch norm follows the weights, AdamW's uneven steps must be much smaller.
            Method::Muon if self.freeze_statistics => [5.0, 1.0],
            Method::Muon | Method::Adamw => [1.0, 1.0],
        };
        let ([old_rate, old_decay], [rate, decay]) = (scale(self.method), scale(method));
        let learning_rate = self.learning_rate * rate / old_rate;
        Self { method, learning_rate, weight_decay: self.weight_decay * decay / old_decay, ..self }
    }

    /// The epoch with which the round ends that follows `done` epochs.
    pub(super) fn last_of_round(&self, done: usize) -> usize {
        let trial = self.trial.filter(|trial| done < trial.epochs);
        trial.map_or(self.epochs, |trial| trial.epochs.min(self.epochs))
    }

    /// Trains for as many epochs as fit in `time`, with the schedule spread over it.
    #[must_use]
    pub fn with_time(self, time: Duration) -> Self {
        Self { epochs: Self::MOST_EPOCHS, trial: None, time_budget: Some(time), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("number of epochs", self.epochs),
            ("number of trial epochs", self.trial.map_or(1, |trial| trial.epochs)),
            ("batch size", self.batch),
            ("number of batches to accumulate", self.accumulate),
            ("patience", self.patience.unwrap_or(1)),
        ];
        for (name, count) in counts {
            ensure!(
                (1..=Self::MOST_EPOCHS).contains(&count),
                "the {name} is {count}, and must be from 1 to 1000000"
            );
        }
        let scale = self.first_scale;
        ensure!(
            (0.25..=1.0).contains(&scale),
            "the first scale is {scale}, and must be from 0.25 to 1"
        );
        let shares = [
            ("warm-up", self.warmup as f32),
            ("label smoothing", self.label_smoothing),
            ("decay of the weight average", self.average.unwrap_or(0.0)),
        ];
        for (name, share) in shares {
            ensure!(
                (0.0..1.0).contains(&share),
                "the {name} is {share}, and must be from 0 to below 1"
            );
        }
        for (name, value) in
            [("learning rate", self.learning_rate), ("weight decay", self.weight_decay)]
        {
            ensure!(
                value >= 0.0 && value.is_finite(),
                "the {name} is {value}, and must be finite and not negative"
            );
        }
        Ok(())
    }

    /// Fails for augmentation that would not suit the targets of a caller's task.
    pub(super) fn check_own_task(&self, is_invariant: bool) -> Result<()> {
        let augmentation @ Augmentation { mirror, mixup, cutmix, .. } = self.augmentation;
        ensure!(
            !(mirror || mixup || cutmix),
            "the augmentation is {augmentation}, and mirror, mixup and cutmix are for classifiers alone"
        );
        ensure!(
            is_invariant || (!augmentation.moves() && self.first_scale == 1.0),
            "augmentation ({augmentation}) or a first scale would move the images and not their targets: \
             switch it off, or say that the task `is_invariant`"
        );
        Ok(())
    }

    /// Fails if a rank would get fewer than two of a batch's images, which batch norm needs.
    pub(super) fn check_shares(&self, ranks: usize, images: usize) -> Result<()> {
        let (batch, least) = (self.batch, 2 * ranks);
        ensure!(
            ranks == 1 || images >= least,
            "{images} training images are fewer than two for each of {ranks} ranks: use fewer ranks"
        );
        ensure!(
            ranks == 1 || batch >= least,
            "a batch of {batch} is fewer than two images for each of {ranks} ranks: the ranks share \
             the batch, so pass `Settings::batch` {least} or more, or use fewer ranks"
        );
        Ok(())
    }

    pub(super) fn optimizer(&self) -> Optimizer {
        let optimizer = match self.method {
            Method::Adamw => Optimizer::adamw(self.learning_rate),
            Method::Sgd => Optimizer::nesterov(self.learning_rate, 0.9),
            Method::Muon => Optimizer::muon(self.learning_rate),
        };
        optimizer.weight_decay(self.weight_decay)
    }
}
