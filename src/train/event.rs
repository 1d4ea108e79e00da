use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Evaluation, Record, Settings};
use crate::Ledger;
use crate::data::Splits;
use crate::model::Description;
use crate::task::classify::{ACCURACY, BALANCED_ACCURACY};
use crate::task::{Metric, Scores};

/// Something that happened in a run.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Images are being decoded.
    Loading {
        /// How many are done.
        done: usize,
        /// How many there are.
        total: usize,
    },
    /// A model that is being quantised is shown images.
    Calibrating {
        /// How many batches are done.
        done: usize,
        /// How many there are.
        total: usize,
    },
    /// The data is decoded and split.
    Loaded(&'a Splits),
    /// Training starts, or goes on from a checkpoint.
    Started(&'a Plan<'a>),
    /// Something was assumed or decided that the user should hear of.
    Note(&'a str),
    /// The starting weights are validated, and compete for best.
    StartScored(&'a Scores),
    /// The flips of [`Augmentation::mirror`](crate::data::Augmentation::mirror) have changed.
    Flips {
        /// The classes that are now mirrored left to right.
        horizontal: usize,
        /// Those that are mirrored top to bottom.
        vertical: usize,
        /// All classes.
        classes: usize,
    },
    /// A batch is done.
    Step {
        /// The epoch, counting from 1.
        epoch: usize,
        /// Its batches that are done.
        done: usize,
        /// All its batches.
        total: usize,
        /// Its mean loss so far, if it has one.
        loss: Option<f32>,
    },
    /// What the report shows has changed. It comes before the [`Self::Epoch`] of each epoch that is
    /// saved, and at the end.
    Recorded(&'a Record),
    /// An epoch is validated, and saved if there is a run folder. Past 100 epochs, very short ones are
    /// saved several at a time.
    Epoch(&'a EpochMetrics),
    /// A classifier's run is over.
    Finished(&'a Outcome),
    /// That of another task is.
    TaskFinished(&'a Outcome<Scores>),
}

/// What a run is about to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// Its settings.
    pub settings: &'a Settings,
    /// What its model is saved with.
    pub description: Option<&'a Description>,
    /// The name of its task, which for a classifier says its loss and its teacher.
    pub task: String,
    /// Whether its score is an accuracy.
    pub is_classifier: bool,
    /// The model's learned values, frozen or not.
    pub parameters: usize,
    /// The shape of one input.
    pub input: Vec<usize>,
    /// Whether the settings describe the updates, as they do not for a program's own optimizer or loop.
    pub has_recipe: bool,
    /// Whether its first epoch fits the classifier alone.
    pub has_classifier_stage: bool,
    /// The threads of its pool.
    pub threads: usize,
    /// The processes that share the run, each with a pool of its own.
    pub ranks: usize,
    /// The measured FMA peak of all their threads.
    pub peak_gflops_per_s: f64,
    /// The epochs that were done before a resumed run's checkpoint.
    pub resumed: Option<&'a [EpochMetrics]>,
    /// Where the best model is kept.
    pub model_path: Option<&'a Path>,
}

/// What an epoch trains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The classifier alone, on features that are computed once.
    Classifier,
    /// Every parameter that is not frozen.
    Network,
}

/// The figures of one epoch, which are also a line of `metrics.jsonl`. FLOPs, times and rates cover
/// its training part, batching included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpochMetrics {
    /// Counting from 1.
    pub epoch: usize,
    /// What it trained.
    pub stage: Stage,
    /// The mean loss that was minimised, with its smoothing.
    pub train_loss: f32,
    /// The mean loss of the validation images. A classifier's is the plain cross-entropy.
    pub val_loss: f32,
    /// The share of them that is right, from 0 to 1. It is NaN unless the model is a classifier.
    #[serde(default = "nan", skip_serializing_if = "is_nan")]
    pub val_accuracy: f32,
    /// The mean of their classes' recalls, likewise.
    #[serde(default = "nan", skip_serializing_if = "is_nan")]
    pub val_balanced_accuracy: f32,
    /// The metrics of any other task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub val_metrics: Vec<Metric>,
    /// Whether no earlier epoch validated as well.
    pub is_best: bool,
    /// The highest learning rate that it used.
    pub learning_rate: f32,
    /// All FLOPs, which are the sum of the next four.
    pub flops: u64,
    /// Those of the forward pass.
    pub forward_flops: u64,
    /// Those of the convolutions' and linear layers' input gradients.
    pub backprop_input_flops: u64,
    /// Those of their filter gradients.
    pub backprop_filter_flops: u64,
    /// Those of all other gradients.
    pub other_flops: u64,
    /// The time that it took.
    pub seconds: f64,
    /// The part of that in which batches were being made.
    pub data_wait_seconds: f64,
    /// The part of it spent waiting for other ranks.
    #[serde(default)]
    pub communication_seconds: f64,
    /// The processes that shared it. FLOPs and rates are totals over them.
    #[serde(default = "one")]
    pub ranks: usize,
    /// Training images a second.
    pub images_per_s: f64,
    /// FLOPs a second, in billions.
    pub gflops_per_s: f64,
    /// That rate over the machine's FMA peak.
    pub peak_share: f64,
    /// The most memory that the process has had resident, in units of 2^20 bytes.
    pub peak_memory_mb: f64,
    /// The time since the run began, with decoding and validation, and without time spent stopped.
    pub elapsed_seconds: f64,
    /// An estimate of the time that the remaining epochs will take.
    pub remaining_seconds: f64,
}

impl EpochMetrics {
    /// How it validated.
    pub fn scores(&self) -> Scores {
        let scores = Scores::new(self.val_loss);
        match self.val_accuracy.is_nan() {
            true => Scores { metrics: self.val_metrics.clone(), ..scores },
            false => scores
                .with_score(ACCURACY, self.val_accuracy)
                .with_score(BALANCED_ACCURACY, self.val_balanced_accuracy),
        }
    }

    pub(super) fn set_scores(&mut self, scores: &Scores) {
        self.val_loss = scores.loss;
        match &scores.metrics[..] {
            [first, second] if [&*first.name, &second.name] == [ACCURACY, BALANCED_ACCURACY] => {
                (self.val_accuracy, self.val_balanced_accuracy) = (first.value, second.value);
            }
            others => self.val_metrics = others.to_vec(),
        }
    }
}

fn nan() -> f32 {
    f32::NAN
}

fn is_nan(value: &f32) -> bool {
    value.is_nan()
}

fn one() -> usize {
    1
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Every epoch is done.
    Completed,
    /// [`Settings::patience`] ran out, or the [`Settings::trial`] gained too little.
    NoImprovement,
    /// [`Settings::time_budget`] ran out.
    OutOfTime,
}

/// The result of a run. The model is left with the weights of the best epoch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome<Scored = Evaluation> {
    /// Every epoch, those before a resumption too.
    pub history: Vec<EpochMetrics>,
    /// The epoch that validated best, counting from 1, or 0 for the starting weights.
    pub best_epoch: usize,
    /// Why it ended.
    pub stop: Stop,
    /// The best epoch's result on the validation images.
    pub validation: Scored,
    /// Its result on the test images.
    pub test: Option<Scored>,
    /// The kernel launches of the training steps since the run started or was resumed.
    pub ledger: Ledger,
    /// What its report shows.
    pub record: Record,
}

impl<Scored> Outcome<Scored> {
    /// `convert` hears whether a result is the test's.
    pub(super) fn map<T>(self, convert: impl Fn(Scored, bool) -> T) -> Outcome<T> {
        let Self { history, best_epoch, stop, validation, test, ledger, record } = self;
        let (validation, test) = (convert(validation, false), test.map(|test| convert(test, true)));
        Outcome { history, best_epoch, stop, validation, test, ledger, record }
    }
}
