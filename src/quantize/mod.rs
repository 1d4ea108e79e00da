//! From a float model to int8, for both formats. `docs/architecture.md` has the stages.

mod calibration;
mod codings;
mod comparison;
mod equalization;
mod filter_scales;
mod gates;
mod groups;
mod sample;
mod simulation;
mod training;

use std::path::Path;
use std::time::{Duration, Instant};

use calibration::Channels;
pub use comparison::Comparison;
use sample::{Sample, pixels_of};

use crate::data::{Batches, Dataset};
use crate::error::{Result, ensure};
use crate::export::{Footprint, Format, Gates, Tflite, Trace, save_onnx};
use crate::model::Description;
use crate::nn::{Model, Module, Visitor};
use crate::train::Event;
use crate::{Runtime, Var};

/// Calibration takes its extremes over batches of these images.
const CALIBRATION_IMAGES: usize = 192;
const BATCH: usize = 8;
/// Biases are corrected on one batch, of about this many pixels.
const CORRECTING_PIXELS: usize = 64 * 224 * 224;
/// The most images in a round of training, and those that are kept from it to judge it.
const ROUND_IMAGES: usize = 512;
const HELD_OUT_IMAGES: usize = 64;
/// Another round follows one that left less than this share of the error.
const WORTH_ANOTHER: f32 = 0.7;

/// How a model is quantised.
#[derive(Clone, Debug, Default)]
pub struct Quantizing {
    /// Training stops after this long, counted from the start of calibration.
    pub time_budget: Option<Duration>,
    /// It chooses the images and their order.
    pub seed: u64,
}

/// A model in int8. As a [`Model`] it rounds what a device would, and takes the float one's input.
pub struct Int8Model<'a> {
    float: &'a dyn Model,
    description: &'a Description,
    trace: Trace,
    noisiest: Vec<String>,
}

impl<'a> Int8Model<'a> {
    /// Quantises `model` on images like those that it was trained on. They need no labels.
    ///
    /// `observer` hears [`Event::Calibrating`], and each [`Event::Step`] of training.
    pub fn new(
        model: &'a dyn Model,
        description: &'a Description,
        data: &dyn Dataset,
        settings: &Quantizing,
        mut observer: impl FnMut(Event),
    ) -> Result<Self> {
        let int8 = Self::quantize(model, description, data, settings, &mut observer);
        int8.map_err(|error| error.within("cannot quantise"))
    }

    fn quantize(
        model: &'a dyn Model,
        description: &'a Description,
        data: &dyn Dataset,
        settings: &Quantizing,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Self> {
        let (start, runtime) = (Instant::now(), Runtime::new(settings.seed));
        let mut float = Trace::of(model, description)?.simplified(Gates::Apart)?;
        codings::check(&float)?;
        check_data(data, description)?;
        let pixels = |size, index| {
            let batch = Batches::new(data, size).shuffled(settings.seed).get(index)?;
            pixels_of(runtime.infer().input(batch.images), &description.preprocessing)?.tensor()
        };
        let total = (data.len().min(CALIBRATION_IMAGES) / BATCH).max(1);
        let batches = (0..total).map(|done| {
            observer(Event::Calibrating { done, total });
            pixels(BATCH, done)
        });
        let mut tensors = calibration::calibrate(&float, &runtime, batches)?;
        equalization::equalize(&mut float, &mut tensors);
        let mut trace = float.clone();
        codings::assign(&mut trace, &tensors)?;
        simulation::round_constants(&mut trace);
        let [rows, columns] = description.preprocessing.size;
        let batch = pixels(CORRECTING_PIXELS.div_ceil(rows * columns).min(CALIBRATION_IMAGES), 0)?;
        simulation::correct_biases(&mut trace, &float, &runtime, &batch)?;
        drop(runtime);
        let mut int8 = Self {
            float: model,
            description,
            noisiest: comparison::noisiest(&trace, &tensors),
            trace,
        };
        int8.train(&float, data, settings, start, observer).map(|()| int8)
    }

    /// Trains in rounds, for as long as that helps.
    fn train(
        &mut self,
        float: &Trace,
        data: &dyn Dataset,
        settings: &Quantizing,
        start: Instant,
        observer: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let held = HELD_OUT_IMAGES.min(data.len() / 4);
        if held < BATCH {
            return Ok(());
        }
        // Calibration took the first of this order.
        let order = Batches::new(data, 1).shuffled(settings.seed).order().to_vec();
        let (others, held) = order.split_at(data.len() - held);
        let (held_out, mut fresh) =
            (Sample { data, members: held.into() }, others.iter().copied().cycle());
        let student = training::Student::new(&self.trace, float, &self.description.preprocessing)?;
        let mut has_learned = false;
        for round in 1.. {
            let time_left =
                settings.time_budget.map(|budget| budget.saturating_sub(start.elapsed()));
            if time_left == Some(Duration::ZERO) {
                break;
            }
            let train = Sample {
                data,
                members: fresh.by_ref().take(ROUND_IMAGES.min(others.len())).collect(),
            };
            let mut numbered = |event: Event| {
                if let Event::Step { done, total, loss, .. } = event {
                    observer(Event::Step { epoch: round, done, total, loss });
                }
            };
            let plan = (settings.seed.wrapping_add(round as u64), time_left);
            let left = student.train_once(self.float, [&train, &held_out], plan, &mut numbered)?;
            has_learned |= left < 1.0;
            if left.is_nan() || left >= WORTH_ANOTHER {
                break;
            }
        }
        if has_learned {
            self.trace = student.trained()?;
        }
        Ok(())
    }

    /// Its TFLite form, which is integer throughout. An input of -128 to 127 stands for 0 to 1.
    pub fn tflite(&self) -> Result<Tflite> {
        Tflite::of(&self.trace, self.description)
    }

    /// As [`export_onnx`](crate::model::export_onnx), with the same float input and outputs, and a
    /// `QuantizeLinear` and a `DequantizeLinear` round each op.
    pub fn export_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        Format::Onnx.check_destination(&path)?;
        save_onnx(&self.trace, self.description, path.as_ref())
    }
}

impl Module for Int8Model<'_> {
    fn visit(&self, _: &mut Visitor) {}
}

impl Model for Int8Model<'_> {
    fn outputs(&self, input: Var) -> Result<Vec<Var>> {
        simulation::simulate(&self.trace, pixels_of(input, &self.description.preprocessing)?)
    }

    fn output_names(&self) -> Vec<String> {
        self.float.output_names()
    }
}

impl Footprint {
    /// Those of `model` in float and in int8, found without images. The ops that equalising adds
    /// to some SiLUs are not counted.
    pub fn of(model: &dyn Model, description: &Description) -> Result<[Self; 2]> {
        let trace = Trace::of(model, description)?;
        let float = Tflite::of(&trace.simplified(Gates::Whole)?, description)?.footprint();
        let mut trace = trace.simplified(Gates::Apart)?;
        gates::Gated::soft_in(&trace).into_iter().for_each(|gate| gate.join(&mut trace));
        codings::check(&trace)?;
        let unknown = vec![Channels::default(); trace.graph.nodes.len()];
        codings::assign(&mut trace, &unknown)?;
        Ok([float, Tflite::of(&trace, description)?.footprint()])
    }
}

fn check_data(data: &dyn Dataset, description: &Description) -> Result<()> {
    crate::data::check(data)?;
    let (given, [_, needed @ ..]) = (data.shape(), description.preprocessing.batch_shape(1));
    ensure!(given == needed, "the images have shape {given:?}, and the model takes {needed:?}");
    Ok(())
}
