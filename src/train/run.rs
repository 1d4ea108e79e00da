//! A run from its first epoch, or its checkpoint, to its outcome.

use std::time::Instant;

use super::buckets::Buckets;
use super::evaluation::evaluate_on;
use super::identity::Identity;
use super::objective::Objective;
use super::pace::Pace;
use super::progress::{Progress, Score, Tally};
use super::weights::{Weights, check_finite};
use super::{
    Evaluation, Event, Existing, Outcome, Plan, Record, Stage, Trainer, batch_size, facts, replicas,
};
use crate::data::{Batches, Dataset};
use crate::error::{Error, Result, ensure};
use crate::kernels::memory::Pool;
use crate::nn::name_parameters;
use crate::optim::Optimizer;
use crate::{Ledger, Mode, Parameter, Ranks, Role, Runtime};

pub(super) struct Run<'a> {
    pub trainer: Trainer<'a>,
    pub train: &'a dyn Dataset,
    pub validation: &'a dyn Dataset,
    pub observer: &'a mut dyn FnMut(Event),
    pub ranks: Ranks,
    pub buckets: Buckets,
    /// What this rank has done that the epoch's figures do not hold yet.
    pub own: Tally,
    pub runtime: Runtime,
    pub batch_pool: Pool,
    pub objective: Objective,
    pub parameters: Vec<Parameter>,
    /// The launches of the epochs that this process has closed, and of the current one.
    pub ledger: Ledger,
    pub epoch_ledger: Ledger,
    pub record: Record,
    pub checkpointed: Instant,
    pub pace: Pace,
    /// The epoch whose model this process last wrote.
    pub published: Option<usize>,
    /// The time that earlier processes spent on this run.
    pub earlier_seconds: f64,

    // The rest is what a checkpoint holds, with the parameters.
    pub identity: Identity,
    pub progress: Progress,
    pub optimizer: Optimizer,
    pub average: Weights,
    pub best: Weights,
    /// Those of the classifier stage, while it lasts.
    pub features: Vec<f32>,
}

impl<'a> Run<'a> {
    pub fn new(
        mut trainer: Trainer<'a>,
        ranks: Ranks,
        [train, validation]: [&'a dyn Dataset; 2],
        observer: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let (model, settings) = (trainer.model, &trainer.settings);
        let (runtime, parameters) = (Runtime::new(settings.seed), model.parameters());
        name_parameters(model);
        ensure!(parameters.iter().any(is_trained), "the model has no parameter that is not frozen");
        Identity::check_among(ranks, &trainer, [train, validation])?;
        settings.check_shares(ranks.count(), train.labels().len())?;
        batch_size::check(&trainer, train, ranks)?;
        runtime.fill(
            parameters.iter().filter(|parameter| parameter.value().is_err()).cloned().collect(),
        )?;
        replicas::copy_from_first(ranks, &parameters)?;
        let averaged = parameters
            .iter()
            .filter(|parameter| settings.average.is_some() && is_trained(parameter));
        Ok(Self {
            ranks,
            buckets: Buckets::new(ranks, &parameters),
            own: Tally::default(),
            batch_pool: Batches::pool(),
            objective: Objective::new(settings, train),
            optimizer: trainer.optimizer.take().unwrap_or_else(|| settings.optimizer()),
            average: Weights::copy_of(averaged)?,
            identity: Identity::default(),
            best: Weights::default(),
            features: Vec::new(),
            progress: Progress::default(),
            ledger: Ledger::default(),
            epoch_ledger: Ledger::default(),
            record: Record::default(),
            checkpointed: Instant::now(),
            pace: Pace::new(),
            published: None,
            earlier_seconds: 0.0,
            trainer,
            train,
            validation,
            observer,
            runtime,
            parameters,
        })
    }

    pub fn finish(mut self) -> Result<Outcome> {
        let is_resumed = self.open_folder()?;
        let folder = self.trainer.folder.map(|(folder, _)| folder);
        let facts = facts::of_run(&self.trainer, [self.train, self.validation])?;
        self.record = Record::start(facts, folder, &self.progress)?;
        if !self.trainer.has_thumbnails {
            self.record.leave_out_thumbnails();
        }
        let peak_gflops_per_s = self.total_peak()?;
        let model_path = folder.map(|folder| folder.model_path());
        if let Some(folder) = folder.filter(|it| it.existing() == Existing::Resume && !is_resumed) {
            let path = folder.path().display();
            (self.observer)(Event::Note(&format!(
                "found no checkpoint in {path}, so this run starts afresh"
            )));
        }
        (self.observer)(Event::Started(&Plan {
            description: self.trainer.folder.map(|(_, description)| description),
            settings: &self.trainer.settings,
            parameters: self.trainer.model.parameter_count(),
            input: self.train.shape(),
            has_classifier_stage: self.trainer.classifier.is_some(),
            has_recipe: !self.trainer.has_own_optimizer,
            threads: rayon::current_num_threads(),
            ranks: self.ranks.count(),
            peak_gflops_per_s,
            resumed: is_resumed.then_some(&self.progress.history),
            model_path: model_path.as_deref(),
        }));
        let mut best_result = None;
        let stop = loop {
            if let Some(stop) = self.progress.stop {
                break stop;
            }
            match self.score_start().and_then(|()| self.epoch()) {
                Ok(result) => best_result = result.or(best_result),
                Err(Error::Cancelled) => return self.save_to_stop().and(Err(Error::Cancelled)),
                Err(error) => return Err(error),
            }
        };
        self.best.apply()?;
        let validation = best_result.map_or_else(|| self.evaluate(self.validation), Ok)?;
        let test = self.trainer.test.map(|test| self.evaluate(test)).transpose()?;
        let best_epoch = self.progress.best_epoch();
        if self.ranks.is_first() {
            self.record.set_validation(best_epoch, &validation, self.validation);
            if let Some((result, data)) = test.as_ref().zip(self.trainer.test) {
                self.record.set_test(best_epoch, result, data);
            }
        }
        self.publish_record()?;
        let (history, ledger, record) = (self.progress.history, self.ledger, self.record);
        let outcome = Outcome { history, best_epoch, stop, validation, test, ledger, record };
        (self.observer)(Event::Finished(&outcome));
        Ok(outcome)
    }

    /// Lets starting weights that know every class compete for best, as epoch 0.
    fn score_start(&mut self) -> Result<()> {
        let is_at_start = self.progress.history.is_empty() && self.progress.epoch.batches == 0;
        if !self.trainer.start_competes || !is_at_start || self.progress.start.is_some() {
            return Ok(());
        }
        let result = self.evaluate(self.validation)?;
        self.runtime.take_ledger();
        (self.progress.start, self.best) =
            (Some(Score::of(&result)), Weights::copy_of(&self.parameters)?);
        if self.ranks.is_first() {
            self.record.set_validation(0, &result, self.validation);
        }
        (self.observer)(Event::StartScored(&result));
        Ok(())
    }

    /// Does what is left of the current epoch, and returns its validation if it is the best.
    fn epoch(&mut self) -> Result<Option<Evaluation>> {
        // A fit that is cancelled in its validation is done again, from the same rows.
        let rows = self
            .trainer
            .classifier
            .filter(|_| self.trainer.has_rows && self.progress.history.is_empty());
        let rows = rows.map(|[_, layer]| Weights::copy_of(&layer.parameters())).transpose()?;
        let result = self.train_and_validate();
        if let Some(rows) = rows.filter(|_| matches!(result, Err(Error::Cancelled))) {
            rows.apply()?;
        }
        result
    }

    fn train_and_validate(&mut self) -> Result<Option<Evaluation>> {
        let stage = match self.trainer.classifier.filter(|_| self.progress.history.is_empty()) {
            Some(parts) => self.fit_classifier(parts).map(|()| Stage::Classifier),
            None => self.train_network().map(|()| Stage::Network),
        }?;
        // Rank 0 alone fits the classifier and sees every batch, and unlike processors round apart.
        let mut weights = self.parameters.clone();
        weights.retain(|parameter| parameter.role() != Role::Statistic);
        replicas::copy_from_first(self.ranks, &weights)?;
        check_finite(&self.parameters, self.progress.steps)?;
        let start = Instant::now();
        let validate = || {
            if stage == Stage::Network {
                self.calibrate()?;
            }
            let steps = self.progress.steps;
            let result = self.evaluate(self.validation);
            let result =
                result.map_err(|error| error.within(&format!("validation after step {steps}")))?;
            Ok((result, Weights::copy_of(&self.parameters)?))
        };
        let (result, weights) =
            if stage == Stage::Network { self.average.applied(validate) } else { validate() }?;
        // Validation is no part of an epoch's FLOPs.
        self.runtime.take_ledger();
        self.progress.validation_seconds = self.ranks.of_first(start.elapsed().as_secs_f64())?;
        self.agree_on_clock()?;
        self.record.confirm_peak()?;
        let machines = (self.ranks.count(), self.total_peak()?);
        let metrics = self.progress.close_epoch(stage, &result, &self.trainer.settings, machines);
        if metrics.is_best {
            self.best = weights;
            if self.ranks.is_first() {
                self.record.set_validation(metrics.epoch, &result, self.validation);
            }
        } else if stage == Stage::Classifier {
            // The later epochs go on from the starting weights, which were better.
            self.best.apply()?;
        }
        self.record.set_kernels(&self.epoch_ledger);
        self.ledger.merge(&std::mem::take(&mut self.epoch_ledger));
        self.features = Vec::new();
        if self.progress.stop.is_some() || self.pace.is_due(metrics.epoch) {
            let start = Instant::now();
            self.checkpoint()?;
            self.publish()?;
            self.publish_record()?;
            self.pace.saved(metrics.epoch, start);
        }
        (self.observer)(Event::Epoch(&metrics));
        Ok(metrics.is_best.then_some(result))
    }

    /// The latest of many short epochs may not be published yet.
    fn save_to_stop(&mut self) -> Result<()> {
        self.checkpoint()?;
        if self.progress.history.is_empty() { Ok(()) } else { self.publish() }
    }

    /// The FMA peak of all ranks together.
    fn total_peak(&self) -> Result<f64> {
        let mut peak = [self.record.peak_gflops_per_s()];
        self.ranks.add_up(&mut peak).map(|()| peak[0])
    }

    fn publish_record(&mut self) -> Result<()> {
        self.record.publish(&self.progress)?;
        (self.observer)(Event::Recorded(&self.record));
        Ok(())
    }

    /// Makes unfrozen running statistics fit the current weights, from a sample of the training
    /// images as validation would see them. Their moving average lags the weights.
    fn calibrate(&self) -> Result<()> {
        let mut statistics = self.parameters.clone();
        statistics
            .retain(|parameter| parameter.role() == Role::Statistic && !parameter.is_frozen());
        if statistics.is_empty() {
            return Ok(());
        }
        let (batch, images) = (self.trainer.settings.batch, self.train.labels().len());
        let sample = (images / 8).clamp(128, 2048).next_multiple_of(batch).min(images);
        let batches = Batches::in_pool(self.train, batch, &self.batch_pool);
        let (batches, mut seen) = (batches.shuffled(self.runtime.seed()).limited(sample), 0);
        for index in 0..batches.count() {
            self.trainer.check_cancelled()?;
            let Some((_, batch)) = batches.share(index, self.ranks)? else { continue };
            seen += batch.labels.len();
            let tape = self.runtime.tape(Mode::Calibrate(batch.labels.len() as f32 / seen as f32));
            self.trainer.model.forward(tape.input(batch.images))?.finish()?;
        }
        replicas::average(self.ranks, &statistics, seen as f32 / sample as f32)
    }

    pub fn evaluate(&self, data: &dyn Dataset) -> Result<Evaluation> {
        let Trainer { model, settings, .. } = &self.trainer;
        let means = (&self.runtime, &self.batch_pool, self.ranks);
        evaluate_on(means, *model, data, settings.batch, |_, _| self.trainer.check_cancelled())
    }

    /// Sets every rank's clock by rank 0's, since the schedule and the end can depend on it.
    pub fn agree_on_clock(&mut self) -> Result<()> {
        self.read_clock();
        self.progress.elapsed_seconds = self.ranks.of_first(self.progress.elapsed_seconds)?;
        Ok(())
    }

    pub fn read_clock(&mut self) {
        self.progress.elapsed_seconds =
            self.earlier_seconds + self.trainer.start.elapsed().as_secs_f64();
    }
}

pub(super) fn is_trained(parameter: &Parameter) -> bool {
    parameter.is_learned() && !parameter.is_frozen()
}
