//! Running a model over a data set without training it.

use std::sync::atomic::AtomicBool;

use super::trainer::check_cancelled;
use super::{Evaluation, replicas};
use crate::data::{Batch, Batches, Dataset};
use crate::error::{Result, ensure};
use crate::kernels::memory::Pool;
use crate::nn::Model;
use crate::task::classify::Classification;
use crate::task::{Examples, Measures, Scores, Task};
use crate::{Mode, Precision, Ranks, Role, Runtime, Var};

/// Runs a classifier on every input of `data`, `batch` at a time. `progress` hears how many of how
/// many are done, and stops the work by failing.
pub fn evaluate(
    model: &dyn Model,
    data: &dyn Dataset,
    batch: usize,
    progress: impl FnMut(usize, usize) -> Result<()>,
) -> Result<Evaluation> {
    evaluate_in(Precision::F32, model, data, batch, progress)
}

/// As [`evaluate`], in this precision.
pub fn evaluate_in(
    precision: Precision,
    model: &dyn Model,
    data: &dyn Dataset,
    batch: usize,
    progress: impl FnMut(usize, usize) -> Result<()>,
) -> Result<Evaluation> {
    crate::data::check(data)?;
    let (task, runtime) = (&Classification::new(data, 0.0, false)?, &Runtime::new(0));
    let measures = Validator { precision, ..Validator::alone(model, task, runtime, batch) }
        .measure(data, progress)?;
    Ok(Evaluation::new(&measures, data))
}

/// What a task made of a model on some data.
pub(super) struct Validated {
    pub measures: Measures,
    pub scores: Scores,
}

pub(super) struct Validator<'a> {
    pub model: &'a dyn Model,
    pub task: &'a dyn Task,
    pub runtime: &'a Runtime,
    /// It overrides the runtime's.
    pub precision: Precision,
    pub pool: Pool,
    pub ranks: Ranks,
    pub batch: usize,
    pub cancel: Option<&'a AtomicBool>,
}

impl<'a> Validator<'a> {
    pub fn alone(
        model: &'a dyn Model,
        task: &'a dyn Task,
        runtime: &'a Runtime,
        batch: usize,
    ) -> Self {
        Self {
            model,
            task,
            runtime,
            precision: Precision::F32,
            pool: Batches::pool(),
            ranks: Ranks::ALONE,
            batch,
            cancel: None,
        }
    }

    /// A `batch` that starts at `first` in the `order` of a pass over `data`.
    pub fn examples(
        &self,
        data: &'a dyn Dataset,
        order: &'a [usize],
        first: usize,
        batch: Batch,
    ) -> Examples<'a> {
        Examples { members: &order[first..][..batch.size()], batch, data, runtime: self.runtime }
    }

    pub fn validate(&self, data: &dyn Dataset) -> Result<Validated> {
        let measures = self.measure(data, |_, _| Ok(()))?;
        let scores = self.task.scores(&measures, data);
        scores.check().map(|()| Validated { measures, scores })
    }

    /// Each rank measures its share of each batch, and all get every measure.
    pub fn measure(
        &self,
        data: &dyn Dataset,
        mut progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Measures> {
        let (batches, mut rows) =
            (Batches::in_pool(data, self.batch, &self.pool), vec![Vec::new(); data.len()]);
        for index in 0..batches.count() {
            if let Some((first, batch)) = batches.share(index, self.ranks)? {
                let tape = self.runtime.infer().in_precision(self.precision);
                let outputs = self.model.outputs(tape.input(&batch.images))?;
                let outputs = outputs.iter().map(Var::tensor).collect::<Result<Vec<_>>>()?;
                let size = batch.size();
                let own = self
                    .task
                    .measure(&outputs, &self.examples(data, batches.order(), first, batch))?;
                ensure!(
                    own.len() == size,
                    "the task measures {} inputs of a batch of {size}",
                    own.len()
                );
                rows[first..].iter_mut().zip(own).for_each(|(row, own)| *row = own);
            }
            check_cancelled(self.cancel)?;
            progress(batches.places(index)?.end, data.len())?;
        }
        replicas::gather(self.ranks, rows)
    }

    /// Makes unfrozen running statistics fit the current weights, from a sample of the training
    /// images as validation would see them. Their moving average lags the weights.
    pub fn calibrate(&self, train: &dyn Dataset) -> Result<()> {
        let mut statistics = self.model.parameters();
        statistics
            .retain(|parameter| parameter.role() == Role::Statistic && !parameter.is_frozen());
        if statistics.is_empty() {
            return Ok(());
        }
        let sample =
            (train.len() / 8).clamp(128, 2048).next_multiple_of(self.batch).min(train.len());
        let batches = Batches::in_pool(train, self.batch, &self.pool);
        let (batches, mut seen) = (batches.shuffled(self.runtime.seed()).limited(sample), 0);
        for index in 0..batches.count() {
            check_cancelled(self.cancel)?;
            let Some((_, batch)) = batches.share(index, self.ranks)? else { continue };
            seen += batch.size();
            let tape = self.runtime.tape(Mode::Calibrate(batch.size() as f32 / seen as f32));
            self.model.outputs(tape.in_precision(self.precision).input(batch.images))?;
        }
        replicas::average(self.ranks, &statistics, seen as f32 / sample as f32)
    }
}
