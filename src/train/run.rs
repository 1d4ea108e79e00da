//! A run from its first epoch, or its checkpoint, to its outcome.

use std::time::Instant;

use super::evaluation::evaluate_on;
use super::identity::Identity;
use super::objective::Objective;
use super::progress::Progress;
use super::weights::{Weights, check_finite};
use super::{Evaluation, Event, Outcome, Plan, Record, Stage, Trainer, facts, memory};
use crate::data::{Batches, Dataset};
use crate::error::{Error, Result, ensure};
use crate::kernels::memory::Pool;
use crate::nn::name_parameters;
use crate::optim::Optimizer;
use crate::{Ledger, Mode, Parameter, Runtime};

pub(super) struct Run<'a> {
    pub trainer: Trainer<'a>,
    pub train: &'a dyn Dataset,
    pub validation: &'a dyn Dataset,
    pub observer: &'a mut dyn FnMut(Event),
    pub runtime: Runtime,
    pub batch_pool: Pool,
    pub objective: Objective,
    pub parameters: Vec<Parameter>,
    /// The launches of the epochs that this process has closed, and of the current one.
    pub ledger: Ledger,
    pub epoch_ledger: Ledger,
    pub record: Record,
    pub checkpointed: Instant,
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
        train: &'a dyn Dataset,
        validation: &'a dyn Dataset,
        observer: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let (model, settings) = (trainer.model, &trainer.settings);
        let (runtime, parameters) = (Runtime::new(settings.seed), model.parameters());
        name_parameters(model);
        ensure!(parameters.iter().any(is_trained), "the model has no parameter that is not frozen");
        let available = trainer.memory_limit.unwrap_or_else(memory::available_bytes);
        memory::check(model, (train.labels().len(), &train.shape()), settings, available)?;
        runtime.fill(
            parameters.iter().filter(|parameter| parameter.value().is_err()).cloned().collect(),
        )?;
        let averaged = parameters
            .iter()
            .filter(|parameter| settings.average.is_some() && is_trained(parameter));
        Ok(Self {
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
        let peak_gflops_per_s = self.record.peak_gflops_per_s();
        let model_path = folder.map(|folder| folder.model_path());
        (self.observer)(Event::Started(&Plan {
            settings: &self.trainer.settings,
            parameters: self.trainer.model.parameter_count(),
            input: self.train.shape(),
            threads: rayon::current_num_threads(),
            ranks: 1,
            peak_gflops_per_s,
            resumed: is_resumed.then_some(&self.progress.history),
            model_path: model_path.as_deref(),
        }));
        let mut best_result = None;
        let stop = loop {
            if let Some(stop) = self.progress.stop {
                break stop;
            }
            match self.epoch(peak_gflops_per_s) {
                Ok(result) => best_result = result.or(best_result),
                Err(Error::Cancelled) => return self.checkpoint().and(Err(Error::Cancelled)),
                Err(error) => return Err(error),
            }
        };
        self.best.apply()?;
        let validation = best_result.map_or_else(|| self.evaluate(self.validation), Ok)?;
        let test = self.trainer.test.map(|test| self.evaluate(test)).transpose()?;
        let best_epoch = self.progress.best().map_or(0, |best| best.epoch);
        self.record.set_validation(best_epoch, &validation, self.validation);
        if let Some((result, data)) = test.as_ref().zip(self.trainer.test) {
            self.record.set_test(best_epoch, result, data);
        }
        self.publish_record()?;
        let (history, ledger, record) = (self.progress.history, self.ledger, self.record);
        let outcome = Outcome { history, best_epoch, stop, validation, test, ledger, record };
        (self.observer)(Event::Finished(&outcome));
        Ok(outcome)
    }

    /// Does what is left of the current epoch, and returns its validation if it is the best.
    fn epoch(&mut self, peak_gflops_per_s: f64) -> Result<Option<Evaluation>> {
        let stage = match self.trainer.classifier.filter(|_| self.progress.history.is_empty()) {
            Some(parts) => self.fit_classifier(parts).map(|()| Stage::Classifier),
            None => self.train_network().map(|()| Stage::Network),
        }?;
        check_finite(&self.parameters, self.progress.steps)?;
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
        self.read_clock();
        let metrics =
            self.progress.close_epoch(stage, &result, &self.trainer.settings, peak_gflops_per_s);
        if metrics.is_best {
            self.best = weights;
            self.record.set_validation(metrics.epoch, &result, self.validation);
        }
        self.record.set_kernels(&self.epoch_ledger);
        self.ledger.merge(&std::mem::take(&mut self.epoch_ledger));
        self.features = Vec::new();
        self.checkpoint()?;
        self.publish(metrics.is_best)?;
        self.publish_record()?;
        (self.observer)(Event::Epoch(&metrics));
        Ok(metrics.is_best.then_some(result))
    }

    fn publish_record(&mut self) -> Result<()> {
        self.record.publish(&self.progress)?;
        (self.observer)(Event::Recorded(&self.record));
        Ok(())
    }

    /// Makes unfrozen running statistics fit the current weights, from a sample of the training
    /// images as validation would see them. Their moving average lags the weights.
    fn calibrate(&self) -> Result<()> {
        if self.parameters.iter().all(|parameter| parameter.is_learned() || parameter.is_frozen()) {
            return Ok(());
        }
        let (batch, images) = (self.trainer.settings.batch, self.train.labels().len());
        let sample = (images / 8).clamp(128, 2048).next_multiple_of(batch);
        let mut seen = 0;
        for batch in Batches::in_pool(self.train, batch, &self.batch_pool)
            .shuffled(self.runtime.seed())
            .limited(sample)
            .iter()
        {
            self.trainer.go_on()?;
            let batch = batch?;
            seen += batch.labels.len();
            let tape = self.runtime.tape(Mode::Calibrate(batch.labels.len() as f32 / seen as f32));
            self.trainer.model.forward(tape.input(batch.images))?.finish()?;
        }
        Ok(())
    }

    fn evaluate(&self, data: &dyn Dataset) -> Result<Evaluation> {
        let Trainer { model, settings, .. } = &self.trainer;
        evaluate_on((&self.runtime, &self.batch_pool), *model, data, settings.batch, |_, _| {
            self.trainer.go_on()
        })
    }

    pub fn read_clock(&mut self) {
        self.progress.elapsed_seconds =
            self.earlier_seconds + self.trainer.start.elapsed().as_secs_f64();
    }
}

pub(super) fn is_trained(parameter: &Parameter) -> bool {
    parameter.is_learned() && !parameter.is_frozen()
}
