//! Keeping the ranks' copies of a model alike.

use crate::error::{Result, ensure};
use crate::{Parameter, Ranks};

/// Gives `parameters` the values that they have on rank 0.
pub(super) fn copy_from_first(ranks: Ranks, parameters: &[Parameter]) -> Result<()> {
    if ranks.count() == 1 {
        return Ok(());
    }
    let bytes = ranks.broadcast(0, bytemuck::cast_slice(&flatten(parameters)?).to_vec())?;
    scatter(&bytemuck::pod_collect_to_vec(&bytes), parameters)
}

/// Replaces `parameters` with their mean over the ranks, in which this rank's counts by `share`.
pub(super) fn average(ranks: Ranks, parameters: &[Parameter], share: f32) -> Result<()> {
    if ranks.count() == 1 {
        return Ok(());
    }
    let weighted = flatten(parameters)?.into_iter().map(|value| share * value).collect();
    scatter(&ranks.sum(weighted)?, parameters)
}

fn flatten(parameters: &[Parameter]) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    for parameter in parameters {
        values.extend_from_slice(parameter.value()?.as_slice());
    }
    Ok(values)
}

fn scatter(mut values: &[f32], parameters: &[Parameter]) -> Result<()> {
    for parameter in parameters {
        let mut state = parameter.state();
        let own = state.values_mut()?;
        ensure!(own.len() <= values.len(), "the ranks have different models");
        let (theirs, rest) = values.split_at(own.len());
        own.copy_from_slice(theirs);
        values = rest;
    }
    Ok(())
}
