use std::cell::RefCell;
use std::time::Instant;

use super::facts::{self, fact};
use super::pace::Pace;
use super::progress::Progress;
use super::validation::Validator;
use super::{EpochMetrics, Event, Plan, Record, RunFolder, Settings, Stage};
use crate::data::{Batch, Dataset};
use crate::error::{Error, Result, ensure};
use crate::nn::Model;
use crate::optim::Optimizer;
use crate::task::classify::{Classification, PLAIN};
use crate::{Runtime, Var};

/// Gives a loop of your own the [`Trainer`](super::Trainer)'s figures and events, and so its table,
/// `metrics.jsonl` and `report.html`. It takes the runtime's ledger. `docs/reports.md` has an
/// example.
pub struct Tracker<'a> {
    runtime: &'a Runtime,
    model: &'a dyn Model,
    folder: Option<&'a RunFolder>,
    start: Instant,
    state: RefCell<Tracked<'a>>,
}

struct Tracked<'a> {
    observer: Box<dyn FnMut(Event) + 'a>,
    /// Only the epochs, the precision and the size of the first batch are known.
    settings: Settings,
    progress: Progress,
    /// From the first batch on.
    record: Option<Record>,
    pace: Pace,
    batches: usize,
    latest_batch: usize,
    /// Up to when the epoch's time is counted.
    clock: Instant,
}

impl<'a> Tracker<'a> {
    /// For a loop that trains `model` on the tapes of `runtime`, and means to do `epochs`.
    pub fn new(
        runtime: &'a Runtime,
        model: &'a dyn Model,
        epochs: usize,
        observer: impl FnMut(Event) + 'a,
    ) -> Self {
        let start = Instant::now();
        let state = RefCell::new(Tracked {
            observer: Box::new(observer),
            settings: Settings {
                epochs,
                precision: runtime.stored_precision(),
                ..Settings::default()
            },
            progress: Progress::default(),
            record: None,
            pace: Pace::default(),
            batches: 0,
            latest_batch: 0,
            clock: start,
        });
        Self { runtime, model, folder: None, start, state }
    }

    /// Keeps the metrics and the record in `folder`, which must hold no checkpoint to resume from.
    pub fn keep_in(self, folder: &'a RunFolder) -> Result<Self> {
        if folder.prepare()?.is_some() {
            return Err(Error::file(folder.path(), "holds a run that only a `Trainer` can resume"));
        }
        Ok(Self { folder: Some(folder), ..self })
    }

    /// Passes an epoch's batches through, counting their images and the time that they take to
    /// make.
    pub fn watch(
        &self,
        batches: impl IntoIterator<Item = Result<Batch>>,
    ) -> impl Iterator<Item = Result<Batch>> {
        let mut batches = batches.into_iter();
        let state = &mut *self.state.borrow_mut();
        state.batches = state.progress.epoch.batches + batches.size_hint().0;
        state.clock = Instant::now();
        std::iter::from_fn(move || {
            let (start, batch) = (Instant::now(), batches.next()?);
            Some(batch.and_then(|batch| self.receive(batch, start.elapsed().as_secs_f64())))
        })
    }

    fn receive(&self, batch: Batch, seconds: f64) -> Result<Batch> {
        let state = &mut *self.state.borrow_mut();
        state.latest_batch = batch.size();
        state.progress.epoch.data_wait_seconds += seconds;
        if state.record.is_none() {
            let before = Instant::now();
            self.begin(state, batch.images.shape().get(1..).unwrap_or_default())?;
            state.clock += before.elapsed();
        }
        Ok(batch)
    }

    fn begin(&self, state: &mut Tracked, input: &[usize]) -> Result<()> {
        state.settings.batch = state.latest_batch;
        state.settings.check()?;
        let mut facts = facts::of_model(self.model, input);
        facts.extend([fact("batch", state.settings.batch), fact("epochs", state.settings.epochs)]);
        let record = state.record.insert(Record::start(
            facts,
            self.folder,
            &state.progress,
            state.settings.precision,
        )?);
        (state.observer)(Event::Started(&Plan {
            settings: &state.settings,
            description: None,
            task: PLAIN.to_owned(),
            is_classifier: true,
            parameters: self.model.parameter_count(),
            input: input.to_vec(),
            has_classifier_stage: false,
            has_recipe: false,
            threads: rayon::current_num_threads(),
            ranks: 1,
            peak_gflops_per_s: record.peak_gflops_per_s(),
            resumed: None,
            model_path: None,
        }));
        self.runtime.take_ledger();
        state.progress.schedule_start_seconds = self.start.elapsed().as_secs_f64();
        Ok(())
    }

    /// Counts the latest batch of [`Self::watch`], with its mean `loss`, once `optimizer` has had
    /// it.
    pub fn step(&self, loss: &Var, optimizer: &Optimizer) -> Result<()> {
        let (state, loss) = (&mut *self.state.borrow_mut(), loss.item()?);
        let (epoch, images) = (state.progress.history.len() + 1, state.latest_batch);
        ensure!(images > 0, "a step needs a new batch from `Tracker::watch`");
        if !loss.is_finite() {
            return Err(Error::NotFinite(format!(
                "the loss is {loss} in epoch {epoch}. Try a lower learning rate."
            )));
        }
        let (tally, now) = (&mut state.progress.epoch, Instant::now());
        (tally.batches, tally.images) = (tally.batches + 1, tally.images + images);
        tally.loss_sum += f64::from(loss) * images as f64;
        tally.learning_rate = tally.learning_rate.max(optimizer.learning_rate());
        tally.seconds += (now - state.clock).as_secs_f64();
        (state.clock, state.latest_batch) = (now, 0);
        let (done, total) = (tally.batches, state.batches.max(tally.batches));
        (state.observer)(Event::Step { epoch, done, total, loss: Some(tally.loss()) });
        Ok(())
    }

    /// Ends an epoch: scores the model on `validation`, writes the files and tells the observer.
    pub fn epoch(&self, validation: &dyn Dataset) -> Result<EpochMetrics> {
        let Tracked { observer, settings, progress, record, pace, .. } =
            &mut *self.state.borrow_mut();
        let record = record.as_mut().filter(|_| progress.epoch.batches > 0);
        let record = record.ok_or(Error::Invalid("an epoch needs a `Tracker::step`".into()))?;
        crate::data::check(validation)?;
        let (task, runtime) = (&Classification::new(validation, 0.0, false)?, &Runtime::new(0));
        let result =
            Validator::alone(self.model, task, runtime, settings.batch).validate(validation)?;
        let ledger = self.runtime.take_ledger();
        progress.epoch.count(&ledger);
        progress.elapsed_seconds = self.start.elapsed().as_secs_f64();
        record.confirm_peak(settings.precision)?;
        let metrics = progress.close_epoch(
            Stage::Network,
            &result.scores,
            settings,
            1,
            record.peak_gflops_per_s(),
        );
        record.set_kernels(&ledger);
        if metrics.is_best {
            record.set_validation(task, metrics.epoch, &result, validation);
        }
        if progress.stop.is_some() || pace.is_due(metrics.epoch) {
            let start = Instant::now();
            if let Some(folder) = self.folder {
                folder.take_over()?;
                folder.write_metrics(&progress.history)?;
            }
            record.publish(progress)?;
            observer(Event::Recorded(record));
            pace.saved(metrics.epoch, start);
        }
        observer(Event::Epoch(&metrics));
        Ok(metrics)
    }
}
