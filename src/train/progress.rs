use serde::{Deserialize, Serialize};

use super::{EpochMetrics, Settings, Stage, Stop};
use crate::data::Flips;
use crate::error::Result;
use crate::task::Scores;
use crate::task::classify::BALANCED_ACCURACY;
use crate::{Ledger, Pass, Ranks};

/// A trial has gained if it leaves less than this share of the first epoch's validation loss.
const TRIAL_GAIN: f32 = 0.78;

/// How far a run has got: all of a checkpoint but its tensors.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub history: Vec<EpochMetrics>,
    /// The updates so far, apart from those of the classifier stage.
    pub steps: u64,
    pub elapsed_seconds: f64,
    /// When the first update of the current round began.
    pub schedule_start_seconds: f64,
    pub epoch: Tally,
    pub stop: Option<Stop>,
    /// How the starting weights validated, if they compete for best.
    #[serde(default)]
    pub start: Option<Scores>,
    #[serde(default)]
    pub round: Round,
    /// What the latest validation took. A time budget leaves that much for the next.
    #[serde(default)]
    pub validation_seconds: f64,
    /// The flips that each class has been found to allow.
    #[serde(default)]
    pub flips: Vec<Flips>,
}

/// Where the current rise and fall of the learning rate began. A run that goes on past its trial,
/// or past its end, gets a new one.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Round {
    pub epochs_before: usize,
    pub steps_before: u64,
}

/// The part of the current epoch that is done.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub batches: usize,
    pub images: usize,
    pub loss_sum: f64,
    pub learning_rate: f32,
    pub seconds: f64,
    pub data_wait_seconds: f64,
    #[serde(default)]
    pub communication_seconds: f64,
    /// Forward, backprop-input, backprop-filter and all.
    flops: [u64; 4],
}

impl Tally {
    pub fn count(&mut self, ledger: &Ledger) {
        let passes = [Pass::Forward, Pass::BackpropInput, Pass::BackpropFilter];
        self.add_flops(
            passes.map(|pass| ledger.flops_of(pass)).into_iter().chain([ledger.flops()]),
        );
    }

    /// Adds what each rank has done by itself: the sum of the work, and the mean of the waits.
    pub fn add_over(&mut self, ranks: Ranks, own: &Self) -> Result<()> {
        let waits = [own.data_wait_seconds, own.communication_seconds];
        let [data_wait, communication] = waits.map(|seconds| seconds / ranks.count() as f64);
        let mut sums = [
            [own.images as f64, own.loss_sum, data_wait, communication],
            own.flops.map(|flops| flops as f64),
        ];
        ranks.add_up(sums.as_flattened_mut())?;
        let [[images, loss_sum, data_wait, communication], flops] = sums;
        self.images += images as usize;
        self.loss_sum += loss_sum;
        self.data_wait_seconds += data_wait;
        self.communication_seconds += communication;
        self.add_flops(flops.map(|flops| flops as u64));
        Ok(())
    }

    fn add_flops(&mut self, flops: impl IntoIterator<Item = u64>) {
        for (total, flops) in self.flops.iter_mut().zip(flops) {
            *total = total.saturating_add(flops);
        }
    }

    pub fn loss(&self) -> f32 {
        (self.loss_sum / self.images as f64) as f32
    }
}

impl Progress {
    /// The best epoch so far, unless that is the start.
    fn best(&self) -> Option<&EpochMetrics> {
        self.history.iter().rfind(|metrics| metrics.is_best)
    }

    /// Its number, or 0.
    pub fn best_epoch(&self) -> usize {
        self.best().map_or(0, |best| best.epoch)
    }

    /// How the current weights validated, if they have.
    pub fn latest_scores(&self) -> Option<Scores> {
        self.history.last().map(EpochMetrics::scores).or_else(|| self.start.clone())
    }

    /// Lets a finished run go on, if `settings` leave room.
    pub fn extend(&mut self, settings: &Settings) {
        if self.stop.is_some()
            && self.history.len() < settings.epochs
            && !self.is_out_of_time(settings)
        {
            self.stop = None;
            self.begin_round();
        }
    }

    fn begin_round(&mut self) {
        self.round = Round { epochs_before: self.history.len(), steps_before: self.steps };
    }

    /// Whether a run with these settings can have got here.
    pub fn is_possible(&self, settings: &Settings) -> bool {
        let most_epochs = settings.epochs - usize::from(self.stop.is_none());
        let has_best = self.best().is_some() || self.start.is_some();
        self.history.len() <= most_epochs
            && (if self.history.is_empty() { self.stop.is_none() } else { has_best })
            && self.round.epochs_before <= self.history.len()
            && self.round.steps_before <= self.steps
            && (self.epoch.batches..=self.epoch.batches.saturating_mul(settings.batch))
                .contains(&self.epoch.images)
    }

    /// When training must end, if it has a time budget.
    fn deadline(&self, settings: &Settings) -> Option<f64> {
        Some(settings.time_budget?.as_secs_f64() - self.validation_seconds)
    }

    pub fn is_out_of_time(&self, settings: &Settings) -> bool {
        self.deadline(settings).is_some_and(|deadline| self.elapsed_seconds >= deadline)
    }

    /// Whether there is time for this many more validations.
    pub fn has_time_for(&self, validations: f64, settings: &Settings) -> bool {
        let end = self.elapsed_seconds + validations * self.validation_seconds;
        self.deadline(settings).is_none_or(|deadline| end < deadline)
    }

    /// The share of the time for the schedule that is gone.
    pub fn share_of_time(&self, settings: &Settings) -> f64 {
        self.deadline(settings).map_or(0.0, |deadline| {
            let available = (deadline - self.schedule_start_seconds).max(1e-9);
            (self.elapsed_seconds - self.schedule_start_seconds) / available
        })
    }

    /// Enters the current epoch in the history, and decides whether it is the last.
    pub fn close_epoch(
        &mut self,
        stage: Stage,
        scores: &Scores,
        settings: &Settings,
        ranks: usize,
        peak_gflops_per_s: f64,
    ) -> EpochMetrics {
        let tally = std::mem::take(&mut self.epoch);
        let [forward_flops, backprop_input_flops, backprop_filter_flops, flops] = tally.flops;
        let gflops_per_s = flops as f64 / tally.seconds / 1e9;
        let mut metrics = EpochMetrics {
            epoch: self.history.len() + 1,
            stage,
            train_loss: tally.loss(),
            val_loss: f32::NAN,
            val_accuracy: f32::NAN,
            val_balanced_accuracy: f32::NAN,
            val_metrics: Vec::new(),
            is_best: false,
            learning_rate: tally.learning_rate,
            flops,
            forward_flops,
            backprop_input_flops,
            backprop_filter_flops,
            other_flops: tally.flops[..3]
                .iter()
                .fold(flops, |rest, &pass| rest.saturating_sub(pass)),
            seconds: tally.seconds,
            data_wait_seconds: tally.data_wait_seconds,
            communication_seconds: tally.communication_seconds,
            ranks,
            images_per_s: tally.images as f64 / tally.seconds,
            gflops_per_s,
            peak_share: gflops_per_s / peak_gflops_per_s,
            peak_memory_mb: crate::bench::peak_rss_mb(),
            elapsed_seconds: self.elapsed_seconds,
            remaining_seconds: 0.0,
        };
        metrics.set_scores(scores);
        let best = self.best().map(EpochMetrics::scores).or_else(|| self.start.clone());
        let preferred = settings.balance.then_some(BALANCED_ACCURACY);
        metrics.is_best = best.is_none_or(|best| best.merit(preferred) < scores.merit(preferred));
        let since = if metrics.is_best { metrics.epoch } else { self.best_epoch() };
        let stale = metrics.epoch.saturating_sub(since.max(self.round.epochs_before));
        let ends_trial = settings.trial.is_some_and(|trial| trial.epochs == metrics.epoch);
        self.stop = if self.is_out_of_time(settings) {
            Some(Stop::OutOfTime)
        } else if metrics.epoch >= settings.epochs {
            Some(Stop::Completed)
        } else if ends_trial && !self.has_gained(&metrics) {
            Some(Stop::NoImprovement)
        } else {
            settings.patience.filter(|&patience| stale >= patience).map(|_| Stop::NoImprovement)
        };
        if self.stop.is_none() {
            metrics.remaining_seconds = self.remaining_seconds(&metrics, settings);
        }
        self.history.push(metrics.clone());
        if ends_trial {
            self.begin_round();
        }
        metrics
    }

    /// Whether the trial has done so much better than the first epoch that more is worth its time.
    fn has_gained(&self, latest: &EpochMetrics) -> bool {
        let has_fallen = |first: &EpochMetrics| latest.val_loss < TRIAL_GAIN * first.val_loss;
        latest.val_accuracy != 1.0 && self.history.first().is_none_or(has_fallen)
    }

    fn remaining_seconds(&self, latest: &EpochMetrics, settings: &Settings) -> f64 {
        let each = match latest.stage {
            // That stage has no backward pass, which costs about two forward ones.
            Stage::Classifier => 3.0 * latest.seconds,
            Stage::Network => {
                let start = self
                    .history
                    .last()
                    .map_or(self.schedule_start_seconds, |last| last.elapsed_seconds);
                self.elapsed_seconds - start
            }
        };
        let budget = settings.time_budget.map_or(f64::INFINITY, |budget| budget.as_secs_f64());
        let last = settings.last_of_round(latest.epoch);
        (each * (last - latest.epoch) as f64).min(budget - self.elapsed_seconds)
    }
}
