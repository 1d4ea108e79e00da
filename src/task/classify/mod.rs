//! One class for each input. The model's first output is the logits.

mod evaluation;
mod mirrors;
mod objective;
mod probe;
mod review;
mod teacher;

pub(crate) use evaluation::{ACCURACY, BALANCED_ACCURACY};
pub use evaluation::{ClassScore, Evaluation, Verdict};
use objective::Objective;
pub(crate) use probe::LEARNING_RATE as HEAD_LEARNING_RATE;
pub(crate) use review::Mistake;
pub use review::Review;
pub use teacher::Teacher;

use super::{BuiltIn, Examples, HeadFit, Measurer, Measures, Scored, Scores, Task};
use crate::data::{Dataset, Flips};
use crate::error::{Result, ensure, invalid};
use crate::{Tensor, Var};

/// The name of the task with no teacher and no loss of the caller's.
pub(crate) const PLAIN: &str = "cross-entropy";

pub(crate) type OwnLoss<'a> = dyn Fn(Vec<Var>, &Examples) -> Result<Var> + Send + Sync + 'a;

pub(crate) struct Classification<'a> {
    objective: Objective,
    pub teacher: Option<&'a Teacher>,
    /// It takes the place of the objective, with its name.
    pub own_loss: Option<(String, Box<OwnLoss<'a>>)>,
}

impl Classification<'_> {
    /// With `balance`, each class of `data` counts the same.
    pub fn new(data: &dyn Dataset, smoothing: f32, balance: bool) -> Result<Self> {
        check_has_labels(data)?;
        Ok(Self {
            objective: Objective::new(data, smoothing, balance),
            teacher: None,
            own_loss: None,
        })
    }
}

pub(crate) fn check_has_labels(data: &dyn Dataset) -> Result<()> {
    let (labels, inputs) = (data.labels().len(), data.len());
    ensure!(
        labels == inputs,
        "there are {labels} labels for {inputs} inputs, and a classifier needs one for each"
    );
    Ok(())
}

fn logits<T>(outputs: &[T]) -> Result<&T> {
    outputs.first().ok_or_else(|| invalid!("the model gives no output"))
}

impl Task for Classification<'_> {
    fn name(&self) -> String {
        let loss = self.own_loss.as_ref().map_or(PLAIN, |(name, _)| name);
        self.teacher.map_or_else(
            || loss.to_owned(),
            |teacher| format!("{loss}, taught by {}", teacher.name()),
        )
    }

    fn loss(&self, outputs: Vec<Var>, batch: &Examples) -> Result<Var> {
        let logits = logits(&outputs)?.clone();
        let loss = match &self.own_loss {
            Some((_, loss)) => loss(outputs, batch)?,
            None => self.objective.loss(logits.clone(), &batch.batch)?,
        };
        match self.teacher {
            Some(teacher) => teacher.blend(loss, logits, batch),
            None => Ok(loss),
        }
    }

    fn measure(&self, outputs: &[Tensor], batch: &Examples) -> Result<Measures> {
        evaluation::measure(logits(outputs)?, batch)
    }

    fn scores(&self, measures: &Measures, data: &dyn Dataset) -> Scores {
        Evaluation::new(measures, data).scores()
    }

    fn is_invariant(&self) -> bool {
        true
    }

    fn built_in(&self) -> Option<&dyn BuiltIn> {
        Some(self)
    }
}

impl BuiltIn for Classification<'_> {
    fn head_outputs(&self) -> usize {
        self.objective.classes()
    }

    fn fit_head(&self, fit: HeadFit) -> Result<f32> {
        let labels: Vec<_> = fit.members.iter().map(|&member| fit.data.labels()[member]).collect();
        let probe =
            probe::Probe { runtime: fit.runtime, objective: &self.objective, adds: fit.adds };
        probe.fit(fit.head, fit.features, &labels, fit.share_of_time)
    }

    fn flips(
        &self,
        validation: &dyn Dataset,
        scores: &Scores,
        measure: Measurer,
    ) -> Result<Vec<Flips>> {
        mirrors::allowed(validation, scores.get(ACCURACY).unwrap_or(1.0), measure)
    }

    fn review(&self, scored: Scored, earlier: Option<&Review>) -> Review {
        let Scored { epoch, data, measures, has_thumbnails } = scored;
        Review::new(epoch, &Evaluation::new(measures, data), data, earlier, has_thumbnails)
    }
}
