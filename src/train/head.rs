//! The first stage of fine-tuning: the features are computed once, and the task fits the last layer.

use std::time::Instant;

use super::feed::Feed;
use super::run::Run;
use crate::Parameter;
use crate::error::{Result, ensure, invalid};
use crate::nn::{Layer, Linear};
use crate::task::HeadFit;
use crate::task::classify::HEAD_LEARNING_RATE;

/// The most memory for features. A larger data set is sampled.
const FEATURE_BYTES: usize = 256 << 20;
/// Under a time budget, the features get this share of what is left, and then the fit this share.
const FEATURES_SHARE_OF_TIME: f64 = 0.6;
const FIT_SHARE_OF_TIME: f64 = 0.6;

/// How many images' features of this `width` are kept.
pub(super) fn most_images(width: usize) -> usize {
    (FEATURE_BYTES / 4 / width.max(1)).max(1)
}

/// The one linear layer that `classifier` must be.
fn linear_in(classifier: &dyn Layer, classes: usize) -> Result<Linear> {
    let parameters = classifier.parameters();
    let shapes: Vec<_> = parameters.iter().map(Parameter::shape).collect();
    ensure!(
        matches!(shapes[..], [&[_, outputs]] | [&[_, outputs], [_]] if outputs == classes),
        "the classifier must be one linear layer with {classes} outputs, and has {parameters:?}"
    );
    Ok(Linear { weight: parameters[0].clone(), bias: parameters.get(1).cloned() })
}

impl Run<'_> {
    pub fn fit_head(&mut self, [features, head]: [&dyn Layer; 2]) -> Result<()> {
        let task = self.validator.task.built_in();
        let task =
            task.ok_or_else(|| invalid!("only a classifier can be fitted in a stage of its own"))?;
        let head = &linear_in(head, task.head_outputs())?;
        let width = head.weight.shape()[0];
        let batches = self.batches().limited(most_images(width));
        if self.state.progress.epoch.batches == 0 {
            self.start_schedule()?;
        }
        let mut feed = Feed::new(self.ranks);
        self.take_steps(batches.count(), 1, FEATURES_SHARE_OF_TIME, |run, group| {
            let places = batches.places(group.start)?;
            let mut rows = vec![0.0; places.len() * width];
            run.with_batch((&batches, &mut feed), group.start, |run, first, batch| {
                let expected = [batch.size(), width];
                let own = features
                    .forward(run.validator.runtime.infer().input(batch.images))?
                    .tensor()?;
                let shape = own.shape();
                ensure!(
                    shape == expected,
                    "the features have shape {shape:?}, and the classifier takes {expected:?}"
                );
                rows[(first - places.start) * width..][..own.len()].copy_from_slice(own.as_slice());
                Ok(())
            })?;
            let rows = run.communicate(|run| run.ranks.sum(rows))?;
            if run.ranks.is_first() {
                let kept = &mut run.state.features;
                kept.reserve_exact((batches.order().len() * width).saturating_sub(kept.len()));
                kept.extend(rows);
            }
            Ok(())
        })?;

        // The fit is too small to gain from sharing. The other ranks get its result with the epoch's.
        let (start, progress) = (Instant::now(), &self.state.progress);
        if self.ranks.is_first() {
            let budget =
                self.trainer.settings.time_budget.map_or(f64::INFINITY, |it| it.as_secs_f64());
            let seconds = ((budget - progress.elapsed_seconds) * FIT_SHARE_OF_TIME).max(1e-9);
            let members = &batches.order()[..progress.epoch.images.min(batches.order().len())];
            let loss = task.fit_head(HeadFit {
                runtime: self.validator.runtime,
                head,
                adds: self.trainer.has_rows,
                data: self.train,
                members,
                features: &self.state.features,
                share_of_time: &|| {
                    self.trainer.check_cancelled().map(|()| start.elapsed().as_secs_f64() / seconds)
                },
            })?;
            self.books.own.loss_sum = f64::from(loss) * members.len() as f64;
        }
        // A run that is stopped during validation comes here again.
        self.state.progress.epoch.loss_sum = 0.0;
        self.state.progress.epoch.learning_rate = HEAD_LEARNING_RATE;
        self.count(start)
    }
}
