//! The training part of an epoch. Between two steps a run can be checkpointed.

use std::ops::Range;
use std::time::Instant;

use super::Event;
use super::feed::Feed;
use super::progress::{Round, Tally};
use super::run::Run;
use crate::data::{Batch, Batches};
use crate::error::{Error, Result, ensure};
use crate::optim::Schedule;
use crate::tape::mix_seed;
use crate::task::Examples;
use crate::{Gradients, Tape, Var};

impl<'a> Run<'a> {
    pub fn train_network(&mut self) -> Result<()> {
        let settings = self.trainer.settings.clone();
        let seed = mix_seed(self.epoch_seed(), 0);
        let done = self.state.progress.history.len();
        let (rate, augmentation) = match settings.trial.filter(|trial| done >= trial.epochs) {
            Some(trial) => (trial.later_rate, trial.later_augmentation),
            None => (1.0, settings.augmentation),
        };
        if self.state.progress.epoch.batches == 0 && augmentation.mirror {
            self.review_flips()?;
        }
        let flips =
            if augmentation.mirror { self.state.progress.flips.clone() } else { Vec::new() };
        let batches = self.batches().augmented(augmentation, seed);
        let mut batches = batches.with_class_flips(flips);
        let Round { epochs_before, steps_before } = self.state.progress.round;
        let first = epochs_before.max(self.trainer.classifier.is_some().into());
        let epochs = settings.last_of_round(done).saturating_sub(first).max(1);
        let steps = epochs as f64 * batches.count().div_ceil(settings.accumulate) as f64;
        let (schedule, shape) =
            (Schedule::WarmupCosine { warmup: settings.warmup }, self.train.shape());
        if self.state.progress.steps == steps_before {
            self.start_schedule()?;
        }
        let mut feed = Feed::new(self.ranks);
        self.take_steps(batches.count(), settings.accumulate, 1.0, |run, group| {
            let share = ((run.state.progress.steps - steps_before) as f64 + 0.5) / steps;
            let share = share.max(run.state.progress.share_of_time(&settings));
            run.state.optimizer.set_rate_factor(rate * schedule.at(share));
            batches.resize(growing_size(&shape, settings.first_scale, share));
            run.update(&batches, &mut feed, group)
        })
    }

    /// Decides the flips anew after epochs 1, 2, 4, 8 and so on.
    fn review_flips(&mut self) -> Result<()> {
        let (progress, validator) = (&self.state.progress, &self.validator);
        let epochs = progress.history.len();
        // It costs up to two validations, which near the end of the time are better spent on training.
        let is_due = (epochs == 0 || epochs.is_power_of_two())
            && progress.has_time_for(8.0, &self.trainer.settings);
        let Some((task, scores)) =
            validator.task.built_in().zip(progress.latest_scores()).filter(|_| is_due)
        else {
            return Ok(());
        };
        let review =
            || task.flips(self.validation, &scores, &|data| validator.measure(data, |_, _| Ok(())));
        // The running statistics are those of the weights that were validated.
        let flips = if progress.steps > 0 { self.state.average.applied(review) } else { review() }?;
        validator.runtime.take_ledger();
        if flips != progress.flips {
            let horizontal = flips.iter().filter(|flips| flips.horizontal).count();
            let vertical = flips.iter().filter(|flips| flips.vertical).count();
            (self.observer)(Event::Flips { horizontal, vertical, classes: flips.len() });
            self.state.progress.flips = flips;
        }
        Ok(())
    }

    /// Notes that the time for a round's schedule begins now.
    pub fn start_schedule(&mut self) -> Result<()> {
        self.agree_on_clock()?;
        self.state.progress.schedule_start_seconds = self.state.progress.elapsed_seconds;
        Ok(())
    }

    fn epoch_seed(&self) -> u64 {
        // The complement keeps it apart from the seeds of the runtime's tapes.
        mix_seed(!self.validator.runtime.seed(), self.state.progress.history.len() as u64)
    }

    pub fn batches(&self) -> Batches<'a> {
        Batches::in_pool(self.train, self.trainer.settings.batch, &self.validator.pool)
            .shuffled(self.epoch_seed())
    }

    /// Calls `step` on the batches that the epoch has not had yet, `each` at a time, until
    /// `share_of_time` of the round's is gone.
    pub fn take_steps(
        &mut self,
        total: usize,
        each: usize,
        share_of_time: f64,
        mut step: impl FnMut(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let epoch = self.state.progress.history.len() + 1;
        // Waiting for rank 0 to finish the last epoch is no part of this one.
        self.agree_on_clock()?;
        self.books.own = Tally::default();
        while self.state.progress.epoch.batches < total {
            let (start, first) = (Instant::now(), self.state.progress.epoch.batches);
            // In this order, every rank learns of a cancellation before it begins the step.
            self.trainer.check_cancelled()?;
            self.communicate(Self::agree_on_clock)?;
            let settings = &self.trainer.settings;
            let is_late = self.state.progress.share_of_time(settings) >= share_of_time;
            if first > 0 && (is_late || self.state.progress.is_out_of_time(settings)) {
                break;
            }
            let done = total.min(first + each);
            step(self, first..done)?;
            self.state.progress.epoch.batches = done;
            self.count(start)?;
            let loss = (self.state.progress.steps > 0).then(|| self.state.progress.epoch.loss());
            (self.observer)(Event::Step { epoch, done, total, loss });
            let interval = self.trainer.checkpoint_interval;
            if self.keeper.as_ref().is_some_and(|it| it.checkpointed.elapsed() >= interval) {
                self.checkpoint()?;
            }
        }
        Ok(())
    }

    /// Adds the time since `start`, and what each rank has done in it, to the epoch's figures.
    pub fn count(&mut self, start: Instant) -> Result<()> {
        let (ledger, mut own) =
            (self.validator.runtime.take_ledger(), std::mem::take(&mut self.books.own));
        own.count(&ledger);
        own.communication_seconds += self.buckets.take_seconds();
        self.books.epoch_ledger.merge(&ledger);
        self.communicate(|run| run.state.progress.epoch.add_over(run.ranks, &own))?;
        self.state.progress.epoch.seconds += start.elapsed().as_secs_f64();
        Ok(())
    }

    /// Counts the time of `exchange` as communication, if there is another rank.
    pub fn communicate<T>(&mut self, exchange: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (start, result) = (Instant::now(), exchange(self));
        if self.ranks.count() > 1 {
            self.books.own.communication_seconds += start.elapsed().as_secs_f64();
        }
        result
    }

    /// Calls `work` on this rank's [share](Batches::share) of a batch, if it has one.
    pub fn with_batch(
        &mut self,
        (batches, feed): (&Batches, &mut Feed),
        index: usize,
        work: impl FnOnce(&mut Self, usize, Batch) -> Result<()>,
    ) -> Result<()> {
        self.books.own.data_wait_seconds += feed.serve(batches, index, |first, batch| {
            self.books.own.images += batch.size();
            work(self, first, batch)
        })?;
        Ok(())
    }

    /// One step of the optimizer, on the gradients of a group of batches.
    fn update(&mut self, batches: &Batches, feed: &mut Feed, group: Range<usize>) -> Result<()> {
        let settings = self.trainer.settings.clone();
        // Every image counts the same, so a short last batch moves the weights less.
        let full = settings.batch.saturating_mul(settings.accumulate).min(batches.order().len());
        let mut gradients = Gradients::none(self.validator.runtime);
        for index in group.clone() {
            self.with_batch((batches, feed), index, |run, first, batch| {
                let size = batch.size();
                let batch = run.validator.examples(run.train, batches.order(), first, batch);
                // Each rank has dropout masks of its own.
                let number = run.state.progress.history.len() * batches.count() + index;
                let tape_number = (number * run.ranks.count() + run.ranks.index()) as u64;
                let loss = run.loss(&batch, tape_number, |tape| tape)?;
                let value = loss.item()?;
                if !value.is_finite() {
                    drop(loss);
                    return Err(run.explain(value, &batch, tape_number));
                }
                run.books.own.loss_sum += f64::from(value) * size as f64;
                let weight = size as f32 / full as f32;
                gradients.add_those_of(&loss, weight, &mut |parameter, gradient| {
                    if index + 1 == group.end {
                        run.buckets.offer(parameter, gradient);
                    }
                })
            })?;
        }
        let mut gradients = self.buckets.sum(gradients, self.validator.runtime)?;
        if let Some(limit) = settings.clip_norm {
            gradients.clip_norm(limit)?;
        }
        self.state.optimizer.step(&gradients)?;
        if let Some(decay) = settings.average {
            self.state.average.follow(self.state.progress.steps, decay)?;
        }
        let highest = &mut self.state.progress.epoch.learning_rate;
        *highest = highest.max(self.state.optimizer.learning_rate());
        self.state.progress.steps += 1;
        Ok(())
    }

    fn loss(&self, batch: &Examples, tape_number: u64, prepare: fn(Tape) -> Tape) -> Result<Var> {
        self.validator.runtime.set_step(tape_number);
        let input = prepare(self.validator.runtime.train()).input(batch.images());
        let loss = self.validator.task.loss(self.trainer.model.outputs(input)?, batch)?;
        let shape = loss.shape();
        ensure!(
            loss.site().len() == 1,
            "the loss has shape {shape:?}, and must be one number: take its `mean`"
        );
        Ok(loss)
    }

    /// Repeats a forward pass whose loss was not finite, to find the op at fault.
    fn explain(&self, loss: f32, batch: &Examples, tape_number: u64) -> Error {
        let repeated =
            self.loss(batch, tape_number, Tape::checking_values).and_then(|loss| loss.finish());
        let cause = repeated.err().map(|error| format!(": {error}")).unwrap_or_default();
        let (step, epoch) = (self.state.progress.steps + 1, self.state.progress.history.len() + 1);
        Error::NotFinite(format!(
            "the loss is {loss} at step {step}, in epoch {epoch}{cause}. Try a lower learning rate."
        ))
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
