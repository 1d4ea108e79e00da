//! What a model is trained to do: its loss and its metrics. The training loop knows nothing else of it.

pub(crate) mod classify;
mod examples;
mod scores;

pub use examples::Examples;
pub use scores::{Metric, Scores};

use crate::data::{Dataset, Flips};
use crate::error::Result;
use crate::nn::Linear;
use crate::{Runtime, Tensor, Var};

/// The numbers that a [`Task`] keeps of each input of a data set, in that set's order.
pub type Measures = Vec<Vec<f64>>;

/// A loss and metrics, for [`Trainer::fit_task`](crate::train::Trainer::fit_task). The targets are
/// the [data set's](Dataset::targets). `docs/custom-tasks.md` has an example.
pub trait Task: Sync {
    /// Its name with any settings. A run resumes only with a task of the same name.
    fn name(&self) -> String;

    /// The mean loss of a batch.
    fn loss(&self, outputs: Vec<Var>, batch: &Examples) -> Result<Var>;

    /// Any numbers for each input of a validation batch, from which [`Self::scores`] follow.
    fn measure(&self, outputs: &[Tensor], batch: &Examples) -> Result<Measures>;

    /// The loss and the metrics of all of `data`. The first metric chooses the best epoch.
    fn scores(&self, measures: &Measures, data: &dyn Dataset) -> Scores;

    /// Whether targets stay right when an image is moved or flipped. Unless they do, the trainer
    /// refuses such augmentation.
    fn is_invariant(&self) -> bool {
        false
    }

    /// What a task of this crate does beside.
    #[doc(hidden)]
    fn built_in(&self) -> Option<&dyn BuiltIn> {
        None
    }
}

/// Measures a model on some data.
pub type Measurer<'a> = &'a dyn Fn(&dyn Dataset) -> Result<Measures>;

pub trait BuiltIn {
    /// The outputs of a linear layer that [`Self::fit_head`] can fit.
    fn head_outputs(&self) -> usize;

    /// Does the first stage of fine-tuning, and returns its loss.
    fn fit_head(&self, fit: HeadFit) -> Result<f32>;

    /// The flips that each class allows, for a model that has these scores on `validation`.
    fn flips(
        &self,
        validation: &dyn Dataset,
        scores: &Scores,
        measure: Measurer,
    ) -> Result<Vec<Flips>>;

    /// Its part of the report. Thumbnails that an `earlier` one of the same data has are kept.
    fn review(&self, scored: Scored, earlier: Option<&classify::Review>) -> classify::Review;
}

/// A linear layer, to be fitted to features that are computed once.
pub struct HeadFit<'a> {
    pub runtime: &'a Runtime,
    pub head: &'a Linear,
    /// Whether it has trained rows, to which the fit adds. Otherwise it replaces them.
    pub adds: bool,
    pub data: &'a dyn Dataset,
    /// The inputs that have a row of `features`.
    pub members: &'a [usize],
    pub features: &'a [f32],
    /// It is asked before each step how much of the time is gone, and the fit hurries to end by then.
    pub share_of_time: &'a dyn Fn() -> Result<f64>,
}

/// What the weights of one epoch made of some data.
pub struct Scored<'a> {
    pub epoch: usize,
    pub data: &'a dyn Dataset,
    pub measures: &'a Measures,
    pub has_thumbnails: bool,
}
