//! Refusing a batch that is too large for the memory, or too small for a batch norm, before any of it
//! is allocated.

use super::{Trainer, head};
use crate::data::Dataset;
use crate::error::{Error, Result, ensure, invalid};
use crate::graph::{Node, Op};
use crate::{Parameter, Precision, Ranks, Runtime, Var, budget};

/// The kernels' working space on each thread, and the record, the report and the probes of the peak.
const BYTES_FOR_A_THREAD: u64 = 4 << 20;
const OTHER_BYTES: u64 = 16 << 20;

pub(super) fn check(trainer: &Trainer, train: &dyn Dataset, ranks: Ranks) -> Result<()> {
    let (settings, images, input) = (&trainer.settings, train.len(), train.shape());
    let trace = |batch: usize| {
        let shape = [&[batch.div_ceil(ranks.count())], &input[..]].concat();
        Trace::of(trainer, &shape, images, ranks)
    };
    let batch = settings.batch.min(images);
    let wanted = trace(batch);
    if let Some(layer) = wanted.starved_norm {
        return Err(invalid!(
            "in a batch of {batch}, the batch norm {layer} sees one value for each channel, and cannot \
             learn: use a batch of 2 or more. Accumulating batches does not help it"
        ));
    }
    let available = trainer.memory_limit.unwrap_or_else(|| {
        let overhead = OTHER_BYTES + BYTES_FOR_A_THREAD * rayon::current_num_threads() as u64;
        (budget::available_bytes() / ranks.on_this_machine() as u64).saturating_sub(overhead)
    });
    let halves = std::iter::successors(Some(batch.next_power_of_two() / 2), |size| Some(size / 2));
    let (least, each) =
        if ranks.count() > 1 { (2 * ranks.count(), " for each rank") } else { (1, "") };
    let works = |&size: &usize| matches!(trace(size), Trace { bytes, starved_norm: None } if bytes <= available);
    let advice = || match halves.take_while(|&size| size >= least).find(works) {
        Some(size) => format!(
            "a batch of {size} fits, and `Settings::batch` {size} `Settings::accumulate` {} makes updates as large",
            batch.div_ceil(size) * settings.accumulate
        ),
        None => "no batch that can learn fits, so use a smaller size or model".to_owned(),
    };
    ensure!(
        wanted.bytes <= available,
        "a batch of {batch} needs {} MB of memory{each}, and {} MB are free: {}",
        wanted.bytes >> 20,
        available >> 20,
        advice()
    );
    Ok(())
}

/// What a shape-only step shows.
struct Trace {
    /// The most memory that the run will take beside what it has.
    bytes: u64,
    /// The first batch norm that takes its statistics from a single value.
    starved_norm: Option<String>,
}

impl Trace {
    fn of(trainer: &Trainer, shape: &[usize], images: usize, ranks: Ranks) -> Self {
        let (Trainer { model, settings, classifier, .. }, runtime) =
            (trainer, Runtime::shapes_only().precision(trainer.settings.precision));
        let trains_network = classifier.is_none() || settings.epochs > 1;
        let tape = if trains_network { runtime.train() } else { runtime.infer() };
        let output = tape.placeholder(shape).and_then(|input| {
            let sums = model.outputs(input)?.into_iter().map(Var::sum);
            sums.reduce(|total, sum| total? + sum?)
                .unwrap_or_else(|| Err(invalid!("the model gives no output")))
        });
        let graph = tape.graph();
        let result = output
            .and_then(|sum| if trains_network { sum.backward().map(drop) } else { sum.finish() });
        // Validation is in `f32`, and may need more than a step in bf16.
        let result = result.and_then(|()| {
            let input = runtime.infer().in_precision(Precision::F32).placeholder(shape)?;
            model.outputs(input)?.iter().try_for_each(Var::finish)
        });
        // A model that cannot be traced, such as one that reads values, fails or works in its first step.
        if let Err(Error::OutOfMemory { bytes }) = result {
            return Self { bytes: bytes as u64, starved_norm: None };
        }
        let starved = |node: &Node| match &node.op {
            Op::BatchNorm { mean, .. } if trains_network && !mean.is_frozen() => {
                let layer = mean.name().trim_end_matches(".running_mean").to_owned();
                (node.positions() == 1).then_some(layer)
            }
            _ => None,
        };

        let floats = |is_counted: fn(&Parameter) -> bool| -> usize {
            model.parameters().into_iter().filter(is_counted).map(|it| it.len()).sum()
        };
        // A checkpoint holds the weights, the best ones, two moments and the average. It is in memory
        // as tensors and as a file.
        let changing = if trains_network { floats(|it| !it.is_frozen()) } else { 0 };
        let kept = floats(|_| true) + changing * (2 + usize::from(settings.average.is_some()));
        let buckets = if ranks.count() > 1 { 2 } else { 0 };
        let gradients = changing * (usize::from(settings.accumulate > 1) + buckets);
        let mut len =
            3 * kept + 2 * floats(|_| true) + floats(|it| it.value().is_err()) + gradients;
        // The next batch is made during the step.
        len += shape.iter().product::<usize>();
        if let Some(weight) =
            classifier.and_then(|[_, layer]| layer.parameters().into_iter().next())
        {
            let width = weight.shape().first().copied().unwrap_or(1);
            len += 3 * images.min(head::most_images(width)) * width;
        }
        let bytes = runtime.budgeted_bytes().saturating_add(4 * len as u64);
        Self { bytes, starved_norm: graph.nodes.iter().find_map(starved) }
    }
}
