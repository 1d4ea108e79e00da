//! The training part of an epoch, in either stage. Between two steps a run can be checkpointed.

use std::ops::Range;
use std::time::Instant;

use super::Event;
use super::probe::{self, Probe};
use super::progress::{Round, Tally};
use super::run::Run;
use crate::data::{Batch, Batches};
use crate::error::{Error, Result, ensure, invalid};
use crate::nn::Layer;
use crate::optim::Schedule;
use crate::tape::mix_seed;
use crate::{Gradients, Tape, Var};

/// Under a time budget, the features get this share of what is left, and then the fit this share.
const FEATURES_SHARE_OF_TIME: f64 = 0.6;
const FIT_SHARE_OF_TIME: f64 = 0.6;

impl<'a> Run<'a> {
    pub fn train_network(&mut self) -> Result<()> {
        let settings = self.trainer.settings.clone();
        let seed = mix_seed(self.epoch_seed(), 0);
        let done = self.progress.history.len();
        let (rate, augmentation) = match settings.trial.filter(|trial| done >= trial.epochs) {
            Some(trial) => (trial.later_rate, trial.later_augmentation),
            None => (1.0, settings.augmentation),
        };
        if self.progress.epoch.batches == 0 && augmentation.mirror {
            self.review_flips()?;
        }
        let flips = if augmentation.mirror { self.progress.flips.clone() } else { Vec::new() };
        let batches = self.batches().augmented(augmentation, seed);
        let mut batches = batches.with_class_flips(flips);
        let Round { epochs_before, steps_before } = self.progress.round;
        let first = epochs_before.max(self.trainer.classifier.is_some().into());
        let epochs = settings.last_of_round(done).saturating_sub(first).max(1);
        let steps = epochs as f64 * batches.count().div_ceil(settings.accumulate) as f64;
        let (schedule, shape) =
            (Schedule::WarmupCosine { warmup: settings.warmup }, self.train.shape());
        if self.progress.steps == steps_before {
            self.agree_on_clock()?;
            self.progress.schedule_start_seconds = self.progress.elapsed_seconds;
        }
        self.sweep(batches.count(), settings.accumulate, 1.0, |run, group| {
            let share = ((run.progress.steps - steps_before) as f64 + 0.5) / steps;
            let share = share.max(run.progress.share_of_time(&settings));
            run.optimizer.set_rate_factor(rate * schedule.at(share));
            batches.resize(growing_size(&shape, settings.first_scale, share));
            run.update(&batches, group)
        })
    }

    pub fn fit_classifier(&mut self, [features, classifier]: [&dyn Layer; 2]) -> Result<()> {
        let classifier = &probe::linear_in(classifier, self.train.classes().len())?;
        let width = classifier.weight.shape()[0];
        let batches = self.batches().limited(probe::most_images(width));
        if self.progress.epoch.batches == 0 {
            self.agree_on_clock()?;
            self.progress.schedule_start_seconds = self.progress.elapsed_seconds;
        }
        self.sweep(batches.count(), 1, FEATURES_SHARE_OF_TIME, |run, group| {
            let places = batches.places(group.start)?;
            let mut rows = vec![0.0; places.len() * width];
            if let Some((first, batch)) = run.fetch(&batches, group.start)? {
                let own = features.forward(run.runtime.infer().input(batch.images))?.tensor()?;
                let (shape, expected) = (own.shape(), [batch.labels.len(), width]);
                ensure!(
                    shape == expected,
                    "the features have shape {shape:?}, and the classifier takes {expected:?}"
                );
                rows[(first - places.start) * width..][..own.len()].copy_from_slice(own.as_slice());
            }
            let rows = run.communicate(|run| run.ranks.sum(rows))?;
            if run.ranks.is_first() {
                run.features.reserve_exact(
                    (batches.order().len() * width).saturating_sub(run.features.len()),
                );
                run.features.extend(rows);
            }
            Ok(())
        })?;

        // The fit is too small to gain from sharing. The other ranks get its result with the epoch's.
        let (start, images) = (Instant::now(), self.progress.epoch.images);
        if self.ranks.is_first() {
            let order = batches.order().iter().take(images);
            let labels: Vec<_> = order.map(|&index| self.train.labels()[index]).collect();
            let budget =
                self.trainer.settings.time_budget.map_or(f64::INFINITY, |it| it.as_secs_f64());
            let seconds = (budget - self.progress.elapsed_seconds) * FIT_SHARE_OF_TIME;
            let probe = Probe {
                runtime: &self.runtime,
                objective: &self.objective,
                adds: self.trainer.has_rows,
            };
            let loss = probe.fit(classifier, (&self.features, &labels), || {
                self.trainer
                    .check_cancelled()
                    .map(|()| start.elapsed().as_secs_f64() / seconds.max(1e-9))
            })?;
            self.own.loss_sum = f64::from(loss) * images as f64;
        }
        // A run that is stopped during validation comes here again.
        self.progress.epoch.loss_sum = 0.0;
        self.progress.epoch.learning_rate = probe::LEARNING_RATE;
        self.count(start)
    }

    fn epoch_seed(&self) -> u64 {
        // The complement keeps it apart from the seeds of the runtime's tapes.
        mix_seed(!self.runtime.seed(), self.progress.history.len() as u64)
    }

    fn batches(&self) -> Batches<'a> {
        Batches::in_pool(self.train, self.trainer.settings.batch, &self.batch_pool)
            .shuffled(self.epoch_seed())
    }

    /// Calls `step` on the batches that the epoch has not had yet, `each` at a time, until
    /// `share_of_time` of the round's is gone.
    fn sweep(
        &mut self,
        total: usize,
        each: usize,
        share_of_time: f64,
        mut step: impl FnMut(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let epoch = self.progress.history.len() + 1;
        // Waiting for rank 0 to finish the last epoch is no part of this one.
        self.agree_on_clock()?;
        self.own = Tally::default();
        while self.progress.epoch.batches < total {
            let (start, first) = (Instant::now(), self.progress.epoch.batches);
            // In this order, every rank learns of a cancellation before it begins the step.
            self.trainer.check_cancelled()?;
            self.communicate(Self::agree_on_clock)?;
            let settings = &self.trainer.settings;
            let is_late = self.progress.share_of_time(settings) >= share_of_time;
            if first > 0 && (is_late || self.progress.is_out_of_time(settings)) {
                break;
            }
            let done = total.min(first + each);
            step(self, first..done)?;
            self.progress.epoch.batches = done;
            self.count(start)?;
            let loss = (self.progress.steps > 0).then(|| self.progress.epoch.loss());
            (self.observer)(Event::Step { epoch, done, total, loss });
            if self.checkpointed.elapsed() >= self.trainer.checkpoint_interval {
                self.checkpoint()?;
            }
        }
        Ok(())
    }

    /// Adds the time since `start`, and what each rank has done in it, to the epoch's figures.
    fn count(&mut self, start: Instant) -> Result<()> {
        let (ledger, mut own) = (self.runtime.take_ledger(), std::mem::take(&mut self.own));
        own.count(&ledger);
        own.communication_seconds += self.buckets.take_seconds();
        self.epoch_ledger.merge(&ledger);
        self.communicate(|run| run.progress.epoch.add_over(run.ranks, &own))?;
        self.progress.epoch.seconds += start.elapsed().as_secs_f64();
        Ok(())
    }

    /// Counts the time of `exchange` as communication, if there is another rank.
    fn communicate<T>(&mut self, exchange: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (start, result) = (Instant::now(), exchange(self));
        if self.ranks.count() > 1 {
            self.own.communication_seconds += start.elapsed().as_secs_f64();
        }
        result
    }

    /// See [`Batches::share`].
    fn fetch(&mut self, batches: &Batches, index: usize) -> Result<Option<(usize, Batch)>> {
        let (start, share) = (Instant::now(), batches.share(index, self.ranks)?);
        self.own.data_wait_seconds += start.elapsed().as_secs_f64();
        self.own.images += share.as_ref().map_or(0, |(_, batch)| batch.labels.len());
        Ok(share)
    }

    /// One step of the optimizer, on the gradients of a group of batches.
    fn update(&mut self, batches: &Batches, group: Range<usize>) -> Result<()> {
        let settings = self.trainer.settings.clone();
        // Every image counts the same, so a short last batch moves the weights less.
        let full = settings.batch.saturating_mul(settings.accumulate).min(batches.order().len());
        let mut gradients = Gradients::none(&self.runtime);
        for index in group.clone() {
            let Some((_, batch)) = self.fetch(batches, index)? else { continue };
            // Each rank has dropout masks of its own.
            let number = self.progress.history.len() * batches.count() + index;
            let tape_number = (number * self.ranks.count() + self.ranks.index()) as u64;
            let loss = self.loss(&batch, tape_number, |tape| tape)?;
            let value = loss.item()?;
            if !value.is_finite() {
                drop(loss);
                return Err(self.explain(value, &batch, tape_number));
            }
            self.own.loss_sum += f64::from(value) * batch.labels.len() as f64;
            let weight = batch.labels.len() as f32 / full as f32;
            gradients.add_those_of(&loss, weight, &mut |parameter, gradient| {
                if index + 1 == group.end {
                    self.buckets.offer(parameter, gradient);
                }
            })?;
        }
        let mut gradients = self.buckets.sum(gradients, &self.runtime)?;
        if let Some(limit) = settings.clip_norm {
            gradients.clip_norm(limit)?;
        }
        self.optimizer.step(&gradients)?;
        if let Some(decay) = settings.average {
            self.average.follow(self.progress.steps, decay)?;
        }
        let highest = &mut self.progress.epoch.learning_rate;
        *highest = highest.max(self.optimizer.learning_rate());
        self.progress.steps += 1;
        Ok(())
    }

    fn loss(&self, batch: &Batch, tape_number: u64, prepare: fn(Tape) -> Tape) -> Result<Var> {
        self.runtime.set_step(tape_number);
        let logits =
            self.trainer.model.forward(prepare(self.runtime.train()).input(&batch.images))?;
        self.objective.loss(logits, batch)
    }

    /// Repeats a forward pass whose loss was not finite, to find the op at fault.
    fn explain(&self, loss: f32, batch: &Batch, tape_number: u64) -> Error {
        let repeated =
            self.loss(batch, tape_number, Tape::checking_values).and_then(|loss| loss.finish());
        let cause = repeated.err().map(|error| format!(": {error}")).unwrap_or_default();
        let (step, epoch) = (self.progress.steps + 1, self.progress.history.len() + 1);
        invalid!(
            "the loss is {loss} at step {step}, in epoch {epoch}{cause}. Try a lower learning rate."
        )
    }
}

/// The rows and columns of the training images when `share` of a round is done, if not their own.
/// They stay at `first_scale`, grow, and have their full size while the rate falls to its end.
fn growing_size(shape: &[usize], first_scale: f32, share: f64) -> Option<[usize; 2]> {
    const GROWTH: Range<f64> = 0.3..0.8;
    let &[rows, columns, _] = shape else { return None };
    let grown = ((share - GROWTH.start) / (GROWTH.end - GROWTH.start)).clamp(0.0, 1.0);
    let scale = f64::from(first_scale) + grown * (1.0 - f64::from(first_scale));
    let grain = if rows.min(columns) > 64 { 32 } else { 4 };
    let size = [rows, columns].map(|side| {
        (((side as f64 * scale / grain as f64).round() as usize).max(1) * grain).min(side)
    });
    (scale < 1.0 && size != [rows, columns]).then_some(size)
}
