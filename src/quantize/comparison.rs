use serde::Serialize;

use super::Int8Model;
use super::calibration::Channels;
use crate::data::{Batches, Dataset};
use crate::error::Result;
use crate::export::{Coding, Trace};
use crate::nn::Model;
use crate::{Runtime, Var};

/// A loss of more than this share of the images is a fault. Without labels, so is twice as much
/// disagreement.
const TOLERATED_LOSS: f64 = 0.02;
/// The layers at fault are the fewest that have this share of the noise, up to five.
const FAULTY_SHARE: f32 = 0.5;
const IMAGES_AT_ONCE: usize = 8;

/// An int8 classifier beside its float model, on the same images.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// How many there were.
    pub images: usize,
    /// The share that the float model has right, if they have labels.
    pub float_accuracy: Option<f64>,
    /// The share that the int8 one has right.
    pub int8_accuracy: Option<f64>,
    /// The share for which the two give the same class.
    pub agreement: f64,
    /// If int8 loses more than two points, the layers whose rounding does the most harm, worst first.
    pub layers_at_fault: Vec<String>,
}

impl Int8Model<'_> {
    /// Runs both forms of a classifier on `data`, which needs no labels. `progress` hears how many
    /// images of how many are done, and stops the work by failing.
    pub fn compare(
        &self,
        data: &dyn Dataset,
        mut progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Comparison> {
        super::check_data(data, self.description)?;
        let (runtime, mut answers) = (Runtime::new(0), [Vec::new(), Vec::new()]);
        for batch in Batches::new(data, IMAGES_AT_ONCE).iter() {
            let images = runtime.infer().input(batch?.images);
            let count = images.shape()[0];
            let outputs = [self.float.outputs(images.clone())?, self.outputs(images)?];
            for (answers, outputs) in answers.iter_mut().zip(outputs) {
                self.description.check_logits(outputs[0].shape(), count)?;
                answers.extend(likeliest(&outputs[0])?);
            }
            runtime.take_ledger();
            progress(answers[0].len(), data.len())?;
        }
        let share = |a: &[usize], b: &[usize]| {
            a.iter().zip(b).filter(|(a, b)| a == b).count() as f64 / data.len() as f64
        };
        let labels = Some(data.labels())
            .filter(|it| !it.is_empty() && data.classes() == self.description.classes);
        let [float_accuracy, int8_accuracy] =
            answers.each_ref().map(|answers| labels.map(|labels| share(answers, labels)));
        let agreement = share(&answers[0], &answers[1]);
        let loss = float_accuracy
            .zip(int8_accuracy)
            .map_or((1.0 - agreement) / 2.0, |(float, int8)| float - int8);
        let is_at_fault = loss > TOLERATED_LOSS + f64::from(f32::EPSILON);
        let layers_at_fault = if is_at_fault { self.noisiest.clone() } else { Vec::new() };
        Ok(Comparison {
            images: data.len(),
            float_accuracy,
            int8_accuracy,
            agreement,
            layers_at_fault,
        })
    }
}

/// The first among equals, as `argmax` has it.
fn likeliest(logits: &Var) -> Result<Vec<usize>> {
    let best = |row: &[f32]| {
        (0..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best })
    };
    Ok(logits.tensor()?.as_slice().chunks(logits.shape()[1]).map(best).collect())
}

/// The layers whose activations' rounding does the most harm, worst first.
pub fn noisiest(trace: &Trace, tensors: &[Channels]) -> Vec<String> {
    let mut layers: Vec<(&str, f32)> = Vec::new();
    for id in trace.ops() {
        let (layer, grid) = (&*trace.graph[id].layer, trace.coding(id).and_then(Coding::grid));
        let (layer, noise) = (
            if layer.is_empty() { "the input" } else { layer },
            grid.map_or(0.0, |grid| tensors[id].noise(grid)),
        );
        match layers.iter_mut().find(|known| known.0 == layer) {
            Some(known) => known.1 += noise,
            None => layers.push((layer, noise)),
        }
    }
    layers.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut unexplained = FAULTY_SHARE * layers.iter().map(|layer| layer.1).sum::<f32>();
    let is_needed = |&(_, noise): &(&str, f32)| {
        unexplained -= noise;
        unexplained + noise > 0.0
    };
    layers.into_iter().take_while(is_needed).take(5).map(|(layer, _)| layer.to_owned()).collect()
}
