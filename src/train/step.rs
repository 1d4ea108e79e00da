//! The training part of an epoch, in either stage. Between two steps a run can be checkpointed.

use std::ops::Range;
use std::time::Instant;

use super::Event;
use super::probe::{self, Probe};
use super::run::Run;
use crate::data::{Batch, Batches};
use crate::error::{Error, Result, ensure, invalid};
use crate::nn::Layer;
use crate::optim::Schedule;
use crate::tape::mix_seed;
use crate::{Gradients, Tape, Var};

impl<'a> Run<'a> {
    pub fn train_network(&mut self) -> Result<()> {
        let settings = self.trainer.settings.clone();
        let seed = mix_seed(self.epoch_seed(), 0);
        let batches = self.batches().augmented(settings.augmentation, seed);
        let epochs = settings.epochs - usize::from(self.trainer.classifier.is_some());
        let steps = epochs as f64 * batches.count().div_ceil(settings.accumulate) as f64;
        let schedule = Schedule::WarmupCosine { warmup: settings.warmup };
        if self.progress.steps == 0 {
            self.read_clock();
            self.progress.schedule_start_seconds = self.progress.elapsed_seconds;
        }
        self.sweep(&batches, settings.accumulate, |run, group| {
            let share = (run.progress.steps as f64 + 0.5) / steps;
            run.optimizer
                .set_rate_factor(schedule.at(share.max(run.progress.share_of_time(&settings))));
            run.update(&batches, group)
        })
    }

    pub fn fit_classifier(&mut self, [features, classifier]: [&dyn Layer; 2]) -> Result<()> {
        let classes = self.train.classes();
        let classifier = &probe::linear_in(classifier, classes.len())?;
        let width = classifier.weight.shape()[0];
        let batches = self.batches().limited((probe::FEATURE_BYTES / 4 / width.max(1)).max(1));
        self.sweep(&batches, 1, |run, group| {
            let batch = run.fetch(&batches, group.start)?;
            let features = features.forward(run.runtime.infer().input(batch.images))?.tensor()?;
            let (shape, expected) = (features.shape(), [batch.labels.len(), width]);
            ensure!(
                shape == expected,
                "the features have shape {shape:?}, and the classifier takes {expected:?}"
            );
            run.features.extend_from_slice(features.as_slice());
            Ok(())
        })?;

        let (start, images) = (Instant::now(), self.progress.epoch.images);
        let labels = batches.order().iter().take(images).map(|&index| self.train.labels()[index]);
        let probe = Probe { runtime: &self.runtime, objective: &self.objective, classes };
        let loss =
            probe.fit(classifier, (&self.features, labels.collect()), || self.trainer.go_on())?;
        self.progress.epoch.loss_sum = f64::from(loss) * images as f64;
        self.progress.epoch.learning_rate = probe::LEARNING_RATE;
        self.count(start);
        Ok(())
    }

    fn epoch_seed(&self) -> u64 {
        // The complement keeps it apart from the seeds of the runtime's tapes.
        mix_seed(!self.runtime.seed(), self.progress.history.len() as u64)
    }

    fn batches(&self) -> Batches<'a> {
        Batches::in_pool(self.train, self.trainer.settings.batch, &self.batch_pool)
            .shuffled(self.epoch_seed())
    }

    /// Calls `step` on the batches that the epoch has not had yet, `each` at a time.
    fn sweep(
        &mut self,
        batches: &Batches,
        each: usize,
        mut step: impl FnMut(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (epoch, total) = (self.progress.history.len() + 1, batches.count());
        while self.progress.epoch.batches < total {
            let (start, first) = (Instant::now(), self.progress.epoch.batches);
            self.read_clock();
            if first > 0 && self.progress.is_out_of_time(&self.trainer.settings) {
                break;
            }
            self.trainer.go_on()?;
            let done = total.min(first + each);
            step(self, first..done)?;
            self.progress.epoch.batches = done;
            let loss = (self.progress.steps > 0).then(|| self.progress.epoch.loss());
            (self.observer)(Event::Step { epoch, done, total, loss });
            self.count(start);
            if self.checkpointed.elapsed() >= self.trainer.checkpoint_interval {
                self.checkpoint()?;
            }
        }
        Ok(())
    }

    /// Adds the time since `start` and the launches to the epoch's figures.
    fn count(&mut self, start: Instant) {
        let ledger = self.runtime.take_ledger();
        self.progress.epoch.count(&ledger);
        self.epoch_ledger.merge(&ledger);
        self.progress.epoch.seconds += start.elapsed().as_secs_f64();
    }

    fn fetch(&mut self, batches: &Batches, index: usize) -> Result<Batch> {
        let (start, batch) = (Instant::now(), batches.get(index)?);
        self.progress.epoch.data_wait_seconds += start.elapsed().as_secs_f64();
        self.progress.epoch.images += batch.labels.len();
        Ok(batch)
    }

    /// One step of the optimizer, on the gradients of a group of batches.
    fn update(&mut self, batches: &Batches, group: Range<usize>) -> Result<()> {
        let settings = self.trainer.settings.clone();
        // Every image counts the same, so a short last batch moves the weights less.
        let full = settings.batch.saturating_mul(settings.accumulate).min(batches.order().len());
        let mut sum: Option<Gradients> = None;
        for index in group {
            let batch = self.fetch(batches, index)?;
            let tape_number = (self.progress.history.len() * batches.count() + index) as u64;
            let loss = self.loss(&batch, tape_number, |tape| tape)?;
            let value = loss.item()?;
            if !value.is_finite() {
                drop(loss);
                return Err(self.explain(value, &batch, tape_number));
            }
            self.progress.epoch.loss_sum += f64::from(value) * batch.labels.len() as f64;
            let mut gradients = loss.backward()?;
            if batch.labels.len() < full {
                gradients.scale(batch.labels.len() as f32 / full as f32)?;
            }
            match &mut sum {
                Some(sum) => sum.accumulate(gradients)?,
                None => sum = Some(gradients),
            }
        }
        let Some(mut gradients) = sum else { return Ok(()) };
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
