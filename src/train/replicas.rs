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

/// All ranks' `rows`, where each row is empty on all ranks but one.
pub(super) fn gather(ranks: Ranks, rows: Vec<Vec<f64>>) -> Result<Vec<Vec<f64>>> {
    if ranks.count() == 1 {
        return Ok(rows);
    }
    let mut lens: Vec<_> = rows.iter().map(|row| row.len() as f64).collect();
    ranks.add_up(&mut lens)?;
    let padded = |(row, &len): (Vec<f64>, &f64)| {
        row.into_iter().chain(std::iter::repeat(0.0)).take(len as usize)
    };
    let mut values: Vec<_> = rows.into_iter().zip(&lens).flat_map(padded).collect();
    ranks.add_up(&mut values)?;
    let mut values = values.into_iter();
    Ok(lens.iter().map(|&len| values.by_ref().take(len as usize).collect()).collect())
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
