use std::time::Duration;

use ndarray::Array4;
use serde::Serialize;

use super::{KernelOp, KernelShape, fill_with_noise, median_seconds};
use crate::Pass;
use crate::cost::{self, Cost, Device};
use crate::error::Result;
use crate::kernels::{Convolution, MaxPool, zeros};

/// The median time of one pass on one shape.
#[derive(Clone, Debug, Serialize)]
pub struct KernelTiming {
    /// The shape.
    #[serde(flatten)]
    pub shape: KernelShape,
    /// The pass.
    pub pass: Pass,
    /// Milliseconds a call.
    pub ms: f64,
    /// FLOPs by the cost model, over that time.
    pub gflops_per_s: f64,
    /// Bytes by the cost model, over that time.
    pub gb_per_s: f64,
}

impl KernelTiming {
    /// The roofline's time over the measured one. It passes 1 where the data stay in cache.
    pub fn roofline_share(&self, device: &Device) -> f64 {
        (self.gflops_per_s / device.gflops_per_s).max(self.gb_per_s / device.gb_per_s)
    }
}

/// The arrays of a [`KernelShape`], with a pass ready to run on them through the public API.
pub struct Workload {
    op: Prepared,
    input: Array4<f32>,
    output: Array4<f32>,
}

enum Prepared {
    Convolution(Convolution, Array4<f32>),
    MaxPool(MaxPool, Array4<i64>),
}

impl Workload {
    /// Fills the arrays with noise.
    pub fn new(shape: &KernelShape) -> Result<Self> {
        let KernelShape { input, window, stride, padding, .. } = *shape;
        let (convolution, last) = match shape.op {
            KernelOp::Depthwise { multiplier } => (Convolution::depthwise(), multiplier),
            KernelOp::Conv { out_channels } => (Convolution::dense(), out_channels),
            KernelOp::MaxPool => {
                let pool = MaxPool::new(window)
                    .stride(stride)
                    .padding(padding)
                    .include_batch_in_index(true);
                pool.geometry(input)?;
                let input = noise(input)?;
                let (output, argmax) = pool.forward(input.view())?;
                return Ok(Self { op: Prepared::MaxPool(pool, argmax), input, output });
            }
        };
        let (convolution, filter) =
            (convolution.stride(stride).padding(padding), [window, window, input[3], last]);
        let output = noise(convolution.output_shape(input, filter)?)?;
        Ok(Self {
            op: Prepared::Convolution(convolution, noise(filter)?),
            input: noise(input)?,
            output,
        })
    }

    /// The passes that its op has, each with its cost.
    pub fn passes(&self) -> Result<Vec<(Pass, Cost)>> {
        let input = self.input.dim().into();
        Ok(match &self.op {
            Prepared::Convolution(convolution, filter) => {
                let cost = cost::convolution(&convolution.geometry(input, filter.dim().into())?);
                [Pass::Forward, Pass::BackpropInput, Pass::BackpropFilter]
                    .map(|pass| (pass, cost))
                    .into()
            }
            Prepared::MaxPool(pool, _) => {
                let geometry = pool.geometry(input)?;
                vec![
                    (Pass::Forward, cost::max_pool(&geometry, 8)),
                    (Pass::ArgmaxGrad, cost::argmax_grad(&geometry, 8)),
                ]
            }
        })
    }

    /// Runs one of those passes. A gradient overwrites the array that it is the gradient of.
    pub fn run(&mut self, pass: Pass) -> Result<()> {
        let Self { op, input, output } = self;
        match (op, pass) {
            (Prepared::Convolution(op, filter), Pass::Forward) => {
                op.forward_into(input.view(), filter.view(), None, output.view_mut())
            }
            (Prepared::Convolution(op, filter), Pass::BackpropInput) => {
                op.backprop_input_into(filter.view(), output.view(), input.view_mut())
            }
            (Prepared::Convolution(op, filter), _) => {
                op.backprop_filter_into(input.view(), output.view(), filter.view_mut())
            }
            (Prepared::MaxPool(op, argmax), Pass::Forward) => {
                op.forward_into(input.view(), output.view_mut(), argmax.view_mut())
            }
            (Prepared::MaxPool(op, argmax), _) => {
                op.argmax_grad_into(output.view(), argmax.view(), input.view_mut())
            }
        }
    }
}

fn noise(shape: [usize; 4]) -> Result<Array4<f32>> {
    let mut array = zeros(shape)?;
    fill_with_noise(array.as_slice_mut().expect("a new array is contiguous"), shape[3] as u64);
    Ok(array)
}

/// Times each pass of `shape` for about `budget`.
pub fn time_kernel(shape: &KernelShape, budget: Duration) -> Result<Vec<KernelTiming>> {
    let mut workload = Workload::new(shape)?;
    let passes = workload.passes()?.into_iter().map(|(pass, cost)| {
        let seconds = median_seconds(budget, || workload.run(pass))?;
        let [gflops_per_s, gb_per_s] =
            [cost.flops, cost.bytes].map(|amount| amount as f64 / seconds / 1e9);
        Ok(KernelTiming { shape: shape.clone(), pass, ms: 1e3 * seconds, gflops_per_s, gb_per_s })
    });
    passes.collect()
}
