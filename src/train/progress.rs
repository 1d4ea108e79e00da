use serde::{Deserialize, Serialize};

use super::{EpochMetrics, Evaluation, Settings, Stage, Stop};
use crate::error::Result;
use crate::{Ledger, Pass, Ranks};

/// How far a run has got: all of a checkpoint but its tensors.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub history: Vec<EpochMetrics>,
    /// The updates so far, apart from those of the classifier stage.
    pub steps: u64,
    pub elapsed_seconds: f64,
    /// When the first of those updates began.
    pub schedule_start_seconds: f64,
    pub epoch: Tally,
    pub stop: Option<Stop>,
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
    /// The best epoch so far.
    pub fn best(&self) -> Option<&EpochMetrics> {
        self.history.iter().rfind(|metrics| metrics.is_best)
    }

    /// Whether a run with these settings can have got here.
    pub fn is_possible(&self, settings: &Settings) -> bool {
        let most_epochs = settings.epochs - usize::from(self.stop.is_none());
        self.history.len() <= most_epochs
            && (self.best().is_some() || (self.history.is_empty() && self.stop.is_none()))
            && (self.epoch.batches..=self.epoch.batches.saturating_mul(settings.batch))
                .contains(&self.epoch.images)
    }

    pub fn is_out_of_time(&self, settings: &Settings) -> bool {
        settings.time_budget.is_some_and(|budget| self.elapsed_seconds >= budget.as_secs_f64())
    }

    /// The share of the time for the schedule that is gone.
    pub fn share_of_time(&self, settings: &Settings) -> f64 {
        settings.time_budget.map_or(0.0, |budget| {
            let available = (budget.as_secs_f64() - self.schedule_start_seconds).max(1e-9);
            (self.elapsed_seconds - self.schedule_start_seconds) / available
        })
    }

    /// Enters the current epoch in the history, and decides whether it is the last.
    pub fn close_epoch(
        &mut self,
        stage: Stage,
        validation: &Evaluation,
        settings: &Settings,
        (ranks, peak_gflops_per_s): (usize, f64),
    ) -> EpochMetrics {
        let tally = std::mem::take(&mut self.epoch);
        let [forward_flops, backprop_input_flops, backprop_filter_flops, flops] = tally.flops;
        let gflops_per_s = flops as f64 / tally.seconds / 1e9;
        let mut metrics = EpochMetrics {
            epoch: self.history.len() + 1,
            stage,
            train_loss: tally.loss(),
            val_loss: validation.loss(),
            val_accuracy: validation.accuracy(),
            val_balanced_accuracy: validation.balanced_accuracy(),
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
        let score = |metrics: &EpochMetrics| {
            (
                if settings.balance { metrics.val_balanced_accuracy } else { metrics.val_accuracy },
                -metrics.val_loss,
            )
        };
        let better = self.best().filter(|best| score(best) >= score(&metrics));
        let stale = better.map_or(0, |best| metrics.epoch.saturating_sub(best.epoch));
        metrics.is_best = better.is_none();
        self.stop = if self.is_out_of_time(settings) {
            Some(Stop::OutOfTime)
        } else if metrics.epoch >= settings.epochs {
            Some(Stop::Completed)
        } else {
            settings.patience.filter(|&patience| stale >= patience).map(|_| Stop::NoImprovement)
        };
        if self.stop.is_none() {
            metrics.remaining_seconds = self.remaining_seconds(&metrics, settings);
        }
        self.history.push(metrics.clone());
        metrics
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
        (each * (settings.epochs - latest.epoch) as f64).min(budget - self.elapsed_seconds)
    }
}
