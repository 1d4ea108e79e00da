//! The cost of a training step, from a shape-only run.

mod layers;
mod savings;
mod text;

use serde::Serialize;

pub use layers::LayerCost;
pub use savings::Saving;

use crate::bench::Step;
use crate::cost::{Device, Load};
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::model::{Architecture, Description, Footprint};
use crate::nn::Layer;
use crate::train::trained_count;
use crate::{Ledger, Precision, Runtime};

/// The memory of a process beside its tensors: code, stacks, the kernels' scratch space, and the
/// unused ends of huge pages.
const PROCESS_BYTES: u64 = 20 << 20;

/// A footprint comes from the file itself, which for more parameters would take seconds.
const MOST_FOR_DEVICES: usize = 30_000_000;

/// In a batch. It keeps the counts within 64 bits.
const MOST_VALUES: f64 = (1u64 << 40) as f64;

/// What a training [`Step`] will cost, found without running it. It displays as tables, with colour
/// in the form `{:#}`, and serialises as `mobigrad cost --json` does.
///
/// A multiply-add is 2 FLOPs. Multiply-adds are those of the convolutions and linear layers for one
/// image, forward. FLOPs are those of every op for the whole batch.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The batch's shape: images, rows, columns and channels.
    pub input: [usize; 4],
    /// The format of the images between layers.
    pub precision: Precision,
    /// The limits behind the predicted time.
    pub device: Device,
    /// Learned values, frozen or not.
    pub parameters: usize,
    /// Multiply-adds for one image, forward.
    pub macs_per_image: u64,
    /// The FLOPs of all passes over the batch.
    pub flops_per_step: u64,
    /// The bytes that they and the optimizer read and write.
    pub bytes_per_step: u64,
    /// The time if every kernel ran at the roofline.
    pub roofline_step_seconds: f64,
    /// The time that the kernels are expected to take: [`Device::predicted_seconds`], or the
    /// roofline's if that is longer.
    pub predicted_step_seconds: f64,
    /// The most memory that a process doing only such steps has resident, in units of 2^20 bytes.
    pub predicted_peak_mb: f64,
    /// Each layer, in the model's order, and last the optimizer.
    pub layers: Vec<LayerCost>,
    /// Each depthwise convolution that a 1x1 follows.
    pub separable_blocks: Vec<Saving>,
    /// What its TFLite file needs of a device, in float. See [`Self::with_footprints`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub float: Option<Footprint>,
    /// The same in int8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int8: Option<Footprint>,
    /// The work behind the predicted time.
    #[serde(skip)]
    pub load: Load,
}

impl Estimate {
    /// The cost on `device` of training `model` on the NHWC shape `input`. The model needs no
    /// values.
    pub fn new(model: &dyn Layer, input: [usize; 4], device: Device) -> Result<Self> {
        Self::in_precision(model, input, device, [Precision::F32; 2])
    }

    /// The same with images stored in `precision`, and matrix products on `operands`. On this machine
    /// those are bf16 where [`Precision::auto`] is, and the device's peak is then the dot product's.
    pub fn in_precision(
        model: &dyn Layer,
        input: [usize; 4],
        device: Device,
        [precision, operands]: [Precision; 2],
    ) -> Result<Self> {
        for (rate, unit) in [(device.gflops_per_s, "GFLOP/s"), (device.gb_per_s, "GB/s")] {
            ensure!(
                (1e-6..=1e12).contains(&rate),
                "the device has {rate} {unit}, and must have from 0.000001 to 1e12"
            );
        }
        let fused = Trace::new(Runtime::shapes_only().precision(precision), model, input)?;
        let unfused =
            Trace::new(Runtime::shapes_only().precision(precision).unfused(), model, input)?;
        let layers = layers::of(&fused, &unfused);
        let (launches, flops) = (fused.ledger.launches(), fused.ledger.flops());
        let bytes = launches.iter().map(|launch| launch.bytes).sum();
        let products = fused.ledger.members().filter(|it| it.family.is_matrix_product());
        let matrix_flops = products.map(|member| member.flops).sum();
        let weight_bytes = 4 * trained_count(model) as u64;
        // The other FLOPs gain nothing from the dot product, whose peak is twice as high.
        let vector_flops = (flops - matrix_flops) * operands.per_word() as u64;
        let load = Load { matrix_flops, vector_flops, weight_bytes, bytes };
        let roofline = launches.iter().map(|launch| device.roofline_seconds(launch.cost()));
        let roofline_step_seconds = roofline.sum();
        Ok(Self {
            input,
            precision,
            device,
            parameters: model.parameter_count(),
            macs_per_image: layers.iter().map(|layer| layer.macs_per_image).sum(),
            flops_per_step: flops,
            bytes_per_step: bytes,
            roofline_step_seconds,
            predicted_step_seconds: device.predicted_seconds(load).max(roofline_step_seconds),
            predicted_peak_mb: fused.peak_bytes as f64 / f64::from(1 << 20),
            separable_blocks: savings::of(&fused.graph, input[0]),
            layers,
            float: None,
            int8: None,
            load,
        })
    }

    /// Adds what a device needs for the model's `architecture`, if it has up to 30 million parameters.
    pub fn with_footprints(self, architecture: &Architecture) -> Result<Self> {
        if self.parameters > MOST_FOR_DEVICES {
            return Ok(self);
        }
        let network = architecture.build()?;
        Runtime::new(0).initialize(&network)?;
        let description =
            Description::new(architecture, vec![String::new(); architecture.classes()]);
        let [float, int8] = Footprint::of(&network, &description)?.map(Some);
        Ok(Self { float, int8, ..self })
    }
}

/// A shape-only step.
struct Trace {
    graph: Graph,
    ledger: Ledger,
    peak_bytes: u64,
}

impl Trace {
    fn new(runtime: Runtime, model: &dyn Layer, input: [usize; 4]) -> Result<Self> {
        ensure!(
            input.iter().map(|&side| side as f64).product::<f64>() <= MOST_VALUES,
            "a batch of shape {input:?} is too large: it may have 2^40 values"
        );
        runtime.initialize(model)?;
        let graph = Step::training(&runtime, model, input)?.trace()?;
        let held: u64 = model.parameters().iter().map(|parameter| parameter.len() as u64).sum();
        // SGD keeps a momentum for each trained value.
        let floats = len(&input) + held + trained_count(model) as u64;
        let peak_bytes = runtime.peak_bytes() as u64 + 4 * floats + PROCESS_BYTES;
        Ok(Self { graph, ledger: runtime.take_ledger(), peak_bytes })
    }
}

fn len(shape: &[usize]) -> u64 {
    shape.iter().map(|&side| side as u64).product()
}
