//! A run from its first epoch, or its checkpoint, to its outcome. `step.rs` and `head.rs` have the
//! training part of an epoch.

use std::time::Instant;

use super::buckets::Buckets;
use super::checkpoint::Keeper;
use super::identity::Identity;
use super::pace::Pace;
use super::progress::Tally;
use super::state::{State, is_trained};
use super::validation::{Validated, Validator};
use super::weights::{Weights, check_finite};
use super::{Event, Existing, Outcome, Plan, Record, Stage, Trainer, batch_size, facts, replicas};
use crate::data::Dataset;
use crate::error::{Error, InFile, Result, ensure};
use crate::model::TensorReader;
use crate::nn::name_parameters;
use crate::task::Task;
use crate::{Ledger, Ranks, Role, Runtime};

pub(super) struct Run<'a> {
    pub trainer: Trainer<'a>,
    pub train: &'a dyn Dataset,
    pub validation: &'a dyn Dataset,
    pub observer: &'a mut dyn FnMut(Event),
    pub ranks: Ranks,
    pub buckets: Buckets,
    pub validator: Validator<'a>,
    pub state: State<'a>,
    pub books: Books,
    /// Only rank 0 of a run with a folder has one.
    pub keeper: Option<Keeper<'a>>,
}

/// What this process counts for the reports.
#[derive(Default)]
pub(super) struct Books {
    /// What this rank has done that the epoch's figures do not hold yet.
    pub own: Tally,
    /// The launches of the current epoch, and of those that are closed.
    pub epoch_ledger: Ledger,
    ledger: Ledger,
    record: Record,
    pace: Pace,
    /// The time that earlier processes spent on this run.
    earlier_seconds: f64,
}

impl<'a> Run<'a> {
    pub fn new(
        mut trainer: Trainer<'a>,
        task: &'a dyn Task,
        runtime: &'a Runtime,
        ranks: Ranks,
        [train, validation]: [&'a dyn Dataset; 2],
        observer: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let (model, settings, parameters) =
            (trainer.model, &trainer.settings, trainer.model.parameters());
        name_parameters(model);
        ensure!(parameters.iter().any(is_trained), "the model has no parameter that is not frozen");
        Identity::check_among(ranks, &trainer, task, [train, validation])?;
        settings.check_shares(ranks.count(), train.len())?;
        batch_size::check(&trainer, train, ranks)?;
        runtime.fill(parameters.iter().filter(|it| it.value().is_err()).cloned().collect())?;
        replicas::copy_from_first(ranks, &parameters)?;
        let keeper = |(folder, description)| -> Result<_> {
            let identity = Identity::of(&trainer, task, description, [train, validation])?;
            // A model that cannot be saved should fail now, not after its first epoch.
            description.writer(model)?;
            let (setup, fingerprints, checkpointed) =
                (trainer.setup, train.fingerprints(), Instant::now());
            Ok(Keeper {
                folder,
                description,
                identity,
                setup,
                fingerprints,
                checkpointed,
                published: None,
            })
        };
        let keeper = trainer.folder.map(keeper).transpose()?;
        let optimizer = trainer.optimizer.take().unwrap_or_else(|| settings.optimizer());
        let alone = Validator::alone(model, task, runtime, settings.batch);
        Ok(Self {
            validator: Validator { ranks, cancel: trainer.cancel, ..alone },
            state: State::new(model, optimizer, settings)?,
            buckets: Buckets::new(ranks, &parameters),
            books: Books::default(),
            trainer,
            train,
            validation,
            observer,
            ranks,
            keeper,
        })
    }

    pub fn finish(mut self) -> Result<Outcome<Validated>> {
        let is_resumed = self.resume()?;
        self.announce(is_resumed)?;
        let mut best_result = None;
        let stop = loop {
            if let Some(stop) = self.state.progress.stop {
                break stop;
            }
            match self.score_start().and_then(|()| self.epoch()) {
                Ok(result) => best_result = result.or(best_result),
                Err(Error::Cancelled) => return self.save().and(Err(Error::Cancelled)),
                Err(error) => return Err(error),
            }
        };
        self.state.best.apply()?;
        let validation =
            best_result.map_or_else(|| self.validator.validate(self.validation), Ok)?;
        let test = self.trainer.test.map(|test| self.validator.validate(test)).transpose()?;
        let best_epoch = self.state.progress.best_epoch();
        self.review_validation(best_epoch, &validation);
        if let Some((result, data)) =
            test.as_ref().zip(self.trainer.test).filter(|_| self.ranks.is_first())
        {
            self.books.record.set_test(self.validator.task, best_epoch, result, data);
        }
        self.publish_record()?;
        let (history, Books { ledger, record, .. }) = (self.state.progress.history, self.books);
        Ok(Outcome { history, best_epoch, stop, validation, test, ledger, record })
    }

    /// Goes on from the folder's checkpoint, and returns whether there is one.
    fn resume(&mut self) -> Result<bool> {
        let found = self.keeper.as_ref().map(Keeper::find).transpose()?.flatten();
        // The other ranks need not see the folder.
        let shared = found.as_ref().filter(|_| self.ranks.count() > 1);
        let bytes = shared.map(|it| std::fs::read(&it.path).in_file(&it.path)).transpose()?;
        let bytes = self.ranks.broadcast(0, bytes.unwrap_or_default())?;
        let (mut reader, is_longer) = match found {
            Some(found) => (found.reader, found.is_longer),
            None if bytes.is_empty() => return Ok(false),
            None => (TensorReader::from_bytes(&bytes)?, false),
        };
        self.state.restore(&mut reader, &self.trainer.settings, self.train.classes().len())?;
        if self.ranks.of_first(f64::from(is_longer))? > 0.0 {
            self.state.progress.extend(&self.trainer.settings);
        }
        self.books.earlier_seconds = self.state.progress.elapsed_seconds;
        self.publish().map(|()| true)
    }

    fn announce(&mut self, is_resumed: bool) -> Result<()> {
        let folder = self.keeper.as_ref().map(|keeper| keeper.folder);
        let facts =
            facts::of_run(&self.trainer, self.validator.task, [self.train, self.validation])?;
        let precision = self.trainer.settings.precision;
        self.books.record = Record::start(facts, folder, &self.state.progress, precision)?;
        if !self.trainer.has_thumbnails {
            self.books.record.leave_out_thumbnails();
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
            description: self.keeper.as_ref().map(|keeper| keeper.description),
            settings: &self.trainer.settings,
            task: self.validator.task.name(),
            is_classifier: self.validator.task.built_in().is_some(),
            parameters: self.trainer.model.parameter_count(),
            input: self.train.shape(),
            has_classifier_stage: self.trainer.classifier.is_some(),
            has_recipe: !self.trainer.has_own_optimizer,
            threads: rayon::current_num_threads(),
            ranks: self.ranks.count(),
            peak_gflops_per_s,
            resumed: is_resumed.then_some(&self.state.progress.history),
            model_path: model_path.as_deref(),
        }));
        Ok(())
    }

    /// Lets starting weights that know the task compete for best, as epoch 0.
    fn score_start(&mut self) -> Result<()> {
        let progress = &self.state.progress;
        let is_at_start = progress.history.is_empty() && progress.epoch.batches == 0;
        if !self.trainer.start_competes || !is_at_start || progress.start.is_some() {
            return Ok(());
        }
        let result = self.validator.validate(self.validation)?;
        self.validator.runtime.take_ledger();
        self.state.progress.start = Some(result.scores.clone());
        self.state.best = Weights::copy_of(&self.state.parameters)?;
        self.review_validation(0, &result);
        (self.observer)(Event::StartScored(&result.scores));
        Ok(())
    }

    /// Does what is left of the current epoch, and returns its validation if it is the best.
    fn epoch(&mut self) -> Result<Option<Validated>> {
        let Some(parts @ [_, head]) =
            self.trainer.classifier.filter(|_| self.state.progress.history.is_empty())
        else {
            return self.train_network().and_then(|()| self.close_epoch(Stage::Network));
        };
        // A fit that is cancelled in its validation is done again, from the same rows.
        let rows =
            self.trainer.has_rows.then(|| Weights::copy_of(&head.parameters())).transpose()?;
        let result = self.fit_head(parts).and_then(|()| self.close_epoch(Stage::Classifier));
        if let Some(rows) = rows.filter(|_| matches!(result, Err(Error::Cancelled))) {
            rows.apply()?;
        }
        result
    }

    /// The result of the weights that an epoch leaves, and a copy of them.
    fn validate(&self, stage: Stage) -> Result<(Validated, Weights)> {
        let State { parameters, progress, average, .. } = &self.state;
        // Rank 0 alone fits the classifier and sees every batch, and unlike processors round apart.
        let mut weights = parameters.clone();
        weights.retain(|parameter| parameter.role() != Role::Statistic);
        replicas::copy_from_first(self.ranks, &weights)?;
        check_finite(parameters, progress.steps)?;
        let validate = || {
            let place = format!("validation after step {}", progress.steps);
            let result =
                self.validator.validate(self.validation).map_err(|it| it.within(&place))?;
            Ok((result, Weights::copy_of(parameters)?))
        };
        match stage {
            Stage::Classifier => validate(),
            Stage::Network => {
                average.applied(|| self.validator.calibrate(self.train).and_then(|()| validate()))
            }
        }
    }

    fn close_epoch(&mut self, stage: Stage) -> Result<Option<Validated>> {
        let (start, (result, weights)) = (Instant::now(), self.validate(stage)?);
        // Validation is no part of an epoch's FLOPs.
        self.validator.runtime.take_ledger();
        self.state.progress.validation_seconds =
            self.ranks.of_first(start.elapsed().as_secs_f64())?;
        self.agree_on_clock()?;
        self.books.record.confirm_peak(self.trainer.settings.precision)?;
        let (settings, peak) = (&self.trainer.settings, self.total_peak()?);
        let metrics = self.state.progress.close_epoch(
            stage,
            &result.scores,
            settings,
            self.ranks.count(),
            peak,
        );
        if metrics.is_best {
            self.state.best = weights;
            self.review_validation(metrics.epoch, &result);
        } else if stage == Stage::Classifier {
            // The later epochs go on from the starting weights, which were better.
            self.state.best.apply()?;
        }
        let Books { record, ledger, epoch_ledger, pace, .. } = &mut self.books;
        record.set_kernels(epoch_ledger);
        ledger.merge(&std::mem::take(epoch_ledger));
        self.state.features = Vec::new();
        if self.state.progress.stop.is_some() || pace.is_due(metrics.epoch) {
            let start = Instant::now();
            self.save()?;
            self.publish_record()?;
            self.books.pace.saved(metrics.epoch, start);
        }
        (self.observer)(Event::Epoch(&metrics));
        Ok(metrics.is_best.then_some(result))
    }

    fn review_validation(&mut self, epoch: usize, result: &Validated) {
        if self.ranks.is_first() {
            self.books.record.set_validation(self.validator.task, epoch, result, self.validation);
        }
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        if self.keeper.is_some() {
            self.read_clock();
        }
        self.keeper.as_mut().map_or(Ok(()), |keeper| keeper.checkpoint(&mut self.state))
    }

    fn publish(&mut self) -> Result<()> {
        let keeper = self.keeper.as_mut().filter(|_| !self.state.progress.history.is_empty());
        keeper.map_or(Ok(()), |keeper| keeper.publish(&self.state))
    }

    fn save(&mut self) -> Result<()> {
        self.checkpoint().and_then(|()| self.publish())
    }

    fn publish_record(&mut self) -> Result<()> {
        self.books.record.publish(&self.state.progress)?;
        (self.observer)(Event::Recorded(&self.books.record));
        Ok(())
    }

    /// The FMA peak of all ranks together.
    fn total_peak(&self) -> Result<f64> {
        let mut peak = [self.books.record.peak_gflops_per_s()];
        self.ranks.add_up(&mut peak).map(|()| peak[0])
    }

    /// Sets every rank's clock by rank 0's, since the schedule and the end can depend on it.
    pub fn agree_on_clock(&mut self) -> Result<()> {
        self.read_clock();
        self.state.progress.elapsed_seconds =
            self.ranks.of_first(self.state.progress.elapsed_seconds)?;
        Ok(())
    }

    fn read_clock(&mut self) {
        self.state.progress.elapsed_seconds =
            self.books.earlier_seconds + self.trainer.start.elapsed().as_secs_f64();
    }
}
