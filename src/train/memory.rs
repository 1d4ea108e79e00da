//! Refusing a batch that will not fit, before any of it is allocated.

use super::Settings;
use crate::error::{Error, Result, invalid};
use crate::nn::Layer;
use crate::{Parameter, Runtime};

/// The memory that the system and this process's control group can still give.
pub(crate) fn available_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A group's own count of free memory leaves out the file cache, which it can drop.
    let group = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let figures = [Some(system.available_memory()), group].into_iter().flatten();
    // Zero stands for unknown.
    figures.filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
}

/// Fails if training on `images` inputs of shape `input` needs more than `available` bytes on each
/// of `ranks`.
pub(super) fn check(
    model: &dyn Layer,
    (images, input): (usize, &[usize]),
    settings: &Settings,
    (available, ranks): (u64, usize),
) -> Result<()> {
    let batch = settings.batch.min(images);
    let needed = |batch: usize| {
        step_bytes(model, &[&[batch.div_ceil(ranks)], input].concat(), settings, ranks)
    };
    let wanted = needed(batch);
    if wanted <= available {
        return Ok(());
    }
    let halves = std::iter::successors(Some(batch.next_power_of_two() / 2), |size| Some(size / 2));
    let (least, each) = if ranks > 1 { (2 * ranks, " for each rank") } else { (1, "") };
    let advice =
        match halves.take_while(|&size| size >= least).find(|&size| needed(size) <= available) {
            Some(size) => format!(
                "a batch of {size} fits, and --batch {size} --accumulate {} makes updates as large",
                batch.div_ceil(size) * settings.accumulate
            ),
            None => "no batch fits, so use a smaller size or model".to_owned(),
        };
    let (wanted, available) = (wanted >> 20, available >> 20);
    Err(invalid!(
        "a batch of {batch} needs {wanted} MB of memory{each}, and {available} MB are free: {advice}"
    ))
}

fn step_bytes(model: &dyn Layer, shape: &[usize], settings: &Settings, ranks: usize) -> u64 {
    let runtime = Runtime::shapes_only();
    let trace = || model.forward(runtime.train().placeholder(shape)?)?.sum()?.backward();
    // A model that cannot be traced, such as one that reads values, fails or works in its first step.
    if let Err(Error::OutOfMemory { bytes }) = trace() {
        return bytes as u64;
    }
    let changing: usize = model
        .parameters()
        .iter()
        .filter(|parameter| !parameter.is_frozen())
        .map(Parameter::len)
        .sum();
    // Two moments, the best weights, and the average. A checkpoint is assembled from those and the weights.
    let kept = 3 + usize::from(settings.average.is_some());
    let buckets = if ranks > 1 { 2 } else { 0 };
    let copies = 2 * kept + 1 + usize::from(settings.accumulate > 1) + buckets;
    (runtime.peak_bytes() + 4 * changing * copies) as u64
}
