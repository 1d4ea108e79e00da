use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::facts::Facts;
use super::run::Run;
use super::setup::Setup;
use super::validation::Validated;
use super::{Evaluation, Event, Outcome, RunFolder, Settings, Teacher};
use crate::data::Dataset;
use crate::error::{Error, Result, ensure};
use crate::model::Description;
use crate::nn::{Layer, Model};
use crate::optim::Optimizer;
use crate::task::classify::{self, Classification, OwnLoss};
use crate::task::{Examples, Scores, Task};
use crate::{Ranks, Runtime, Var};

/// Trains any [`Model`], as a classifier or for a [`Task`] of your own, on the current rayon pool.
///
/// Parameters that have no values yet are initialised from the seed. Frozen ones stay as they are.
#[must_use]
pub struct Trainer<'a> {
    pub(super) model: &'a dyn Model,
    pub(super) settings: Settings,
    pub(super) optimizer: Option<Optimizer>,
    pub(super) classifier: Option<[&'a dyn Layer; 2]>,
    pub(super) test: Option<&'a dyn Dataset>,
    pub(super) folder: Option<(&'a RunFolder, &'a Description)>,
    pub(super) checkpoint_interval: Duration,
    pub(super) memory_limit: Option<u64>,
    pub(super) start: Instant,
    /// What the report says beside the settings.
    pub(super) facts: Facts,
    /// Whether the settings do not describe the optimizer.
    pub(super) has_own_optimizer: bool,
    /// Whether the classifier has trained rows, to which its stage adds.
    pub(super) has_rows: bool,
    pub(super) start_competes: bool,
    pub(super) has_thumbnails: bool,
    /// What a [`Job`](super::Job) keeps in the checkpoint.
    pub(super) setup: Option<&'a Setup>,
    pub(super) cancel: Option<&'a AtomicBool>,
    teacher: Option<&'a Teacher>,
    own_loss: Option<(String, Box<OwnLoss<'a>>)>,
}

impl<'a> Trainer<'a> {
    /// A trainer that keeps no files.
    pub fn new(model: &'a dyn Model, settings: Settings) -> Self {
        Self {
            model,
            settings,
            optimizer: None,
            classifier: None,
            test: None,
            folder: None,
            checkpoint_interval: Duration::from_secs(180),
            memory_limit: None,
            start: Instant::now(),
            facts: Facts::new(),
            has_own_optimizer: false,
            has_rows: false,
            start_competes: false,
            has_thumbnails: true,
            setup: None,
            cancel: None,
            teacher: None,
            own_loss: None,
        }
    }

    /// Uses this optimizer, which may have groups, in place of the one that the settings describe.
    pub fn optimizer(self, optimizer: Optimizer) -> Self {
        Self { optimizer: Some(optimizer), has_own_optimizer: true, ..self }
    }

    /// Trains a classifier on this loss of a batch, in place of the cross-entropy. A run resumes only
    /// with a loss of the same `name`.
    pub fn loss(
        self,
        name: &str,
        loss: impl Fn(Vec<Var>, &Examples) -> Result<Var> + Send + Sync + 'a,
    ) -> Self {
        Self { own_loss: Some((name.to_owned(), Box::new(loss))), ..self }
    }

    /// Makes a classifier learn from the answers of `teacher` as well as from the labels.
    pub fn teacher(self, teacher: &'a Teacher) -> Self {
        Self { teacher: Some(teacher), ..self }
    }

    /// Spends the first epoch on fitting `classifier` alone, for a model that is `features` followed
    /// by that one linear layer. A later epoch is kept only if it validates better.
    pub fn classifier_first(self, features: &'a dyn Layer, classifier: &'a dyn Layer) -> Self {
        Self { classifier: Some([features, classifier]), ..self }
    }

    /// Trains a model further that already knows the classes. It is validated first, as epoch 0, and
    /// stays the best unless an epoch beats it. The classifier's stage then adds to its weights.
    pub fn further(self) -> Self {
        Self { has_rows: true, start_competes: true, ..self }
    }

    /// Keeps pictures of the data out of the record and the report.
    pub fn without_thumbnails(self) -> Self {
        Self { has_thumbnails: false, ..self }
    }

    /// Scores the best epoch on `test`, once, at the end.
    pub fn test(self, test: &'a dyn Dataset) -> Self {
        Self { test: Some(test), ..self }
    }

    /// Keeps checkpoints, metrics, the record and the best model in `folder`. The model is saved with
    /// `description`.
    pub fn keep_in(self, folder: &'a RunFolder, description: &'a Description) -> Self {
        Self { folder: Some((folder, description)), ..self }
    }

    /// Sets the time between checkpoints within an epoch. It starts at three minutes.
    pub fn checkpoint_interval(self, checkpoint_interval: Duration) -> Self {
        Self { checkpoint_interval, ..self }
    }

    /// Sets the memory that a step may need. It starts as what the system has free.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Once `flag` is set, the run finishes its step, writes a checkpoint if it has a folder, and
    /// fails with [`Error::Cancelled`].
    pub fn cancelled_by(self, flag: &'a AtomicBool) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Trains a classifier, whose first output is its logits, and tells `observer` what happens. The
    /// model is left with the weights of the epoch that did best on `validation`.
    ///
    /// Under `mpirun` every [rank](Ranks) makes this call, with the same model and all of the data.
    /// They share each batch and end with the same weights. Only rank 0's `observer` hears events.
    pub fn fit(
        mut self,
        train: &dyn Dataset,
        validation: &dyn Dataset,
        observer: impl FnMut(Event),
    ) -> Result<Outcome> {
        let (ranks, test) = (Ranks::current()?, self.test);
        let mut observer = heard_by_first(ranks, observer);
        let outcome = ranks.together(|| {
            self.check_data([train, validation], classify::check_has_labels)?;
            let mut task =
                Classification::new(train, self.settings.label_smoothing, self.settings.balance)?;
            (task.teacher, task.own_loss) = (self.teacher, self.own_loss.take());
            self.run(&task, ranks, [train, validation], &mut observer)
        })?;
        let data = |is_test| test.filter(|_| is_test).unwrap_or(validation);
        let outcome =
            outcome.map(|result, is_test| Evaluation::new(&result.measures, data(is_test)));
        observer(Event::Finished(&outcome));
        Ok(outcome)
    }

    /// As [`Self::fit`], with the loss and the metrics of `task`.
    pub fn fit_task(
        self,
        task: &dyn Task,
        train: &dyn Dataset,
        validation: &dyn Dataset,
        observer: impl FnMut(Event),
    ) -> Result<Outcome<Scores>> {
        let ranks = Ranks::current()?;
        let mut observer = heard_by_first(ranks, observer);
        let outcome = ranks.together(|| {
            self.check_data([train, validation], |_| Ok(()))?;
            ensure!(
                self.teacher.is_none() && self.own_loss.is_none(),
                "a task has its own loss, and takes no other and no teacher"
            );
            self.settings.check_own_task(task.is_invariant())?;
            self.run(task, ranks, [train, validation], &mut observer)
        })?;
        let outcome = outcome.map(|result, _| result.scores);
        observer(Event::TaskFinished(&outcome));
        Ok(outcome)
    }

    fn check_data(
        &self,
        [train, validation]: [&dyn Dataset; 2],
        suits: fn(&dyn Dataset) -> Result<()>,
    ) -> Result<()> {
        self.settings.check()?;
        let splits =
            [("training", Some(train)), ("validation", Some(validation)), ("test", self.test)];
        for (name, data) in splits.into_iter().filter_map(|(name, data)| Some((name, data?))) {
            let checked = crate::data::check(data).and_then(|()| suits(data));
            checked.map_err(|error| error.within(&format!("{name} data")))?;
            ensure!(
                data.classes() == train.classes(),
                "the {name} data has the classes {:?}, and the training data {:?}",
                data.classes(),
                train.classes()
            );
        }
        Ok(())
    }

    fn run(
        mut self,
        task: &dyn Task,
        ranks: Ranks,
        data: [&dyn Dataset; 2],
        observer: &mut dyn FnMut(Event),
    ) -> Result<Outcome<Validated>> {
        self.folder = self.folder.filter(|_| ranks.is_first());
        let runtime = Runtime::new(self.settings.seed).precision(self.settings.precision);
        let mut held = self.model.parameters();
        held.retain(|parameter| {
            self.settings.freeze_statistics && !parameter.is_learned() && !parameter.is_frozen()
        });
        held.iter().for_each(|statistic| statistic.set_frozen(true));
        let outcome = Run::new(self, task, &runtime, ranks, data, observer).and_then(Run::finish);
        held.iter().for_each(|statistic| statistic.set_frozen(false));
        outcome
    }

    pub(super) fn check_cancelled(&self) -> Result<()> {
        check_cancelled(self.cancel)
    }
}

/// `observer` on rank 0, and nothing on the others.
pub(super) fn heard_by_first(ranks: Ranks, mut observer: impl FnMut(Event)) -> impl FnMut(Event) {
    move |event| {
        if ranks.is_first() {
            observer(event);
        }
    }
}

/// Fails once `cancel` is set.
pub(super) fn check_cancelled(cancel: Option<&AtomicBool>) -> Result<()> {
    if cancel.is_some_and(|flag| flag.load(Relaxed)) { Err(Error::Cancelled) } else { Ok(()) }
}
