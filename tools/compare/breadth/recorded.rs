//! A layer's forward pass on a tape, and in training its backward pass to the input and the
//! parameters.

use mobigrad::cost::{self, Cost};
use mobigrad::ndarray::{ArrayViewD, ArrayViewMutD};
use mobigrad::nn::Module;
use mobigrad::ops::Op;
use mobigrad::{Pass, Result, Runtime, Var};

use crate::{Case, Work, layers, noise, timed};

/// Stands for the rest of a network: it reads a value in full, and hands back a dense gradient.
/// Its time does not count, on either side.
struct Downstream;

impl Op for Downstream {
    fn name(&self) -> &'static str {
        "downstream"
    }

    fn output_shape(&self, _: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    fn forward(&self, _: &[ArrayViewD<f32>], _: ArrayViewMutD<f32>) {}

    fn backward(
        &self,
        _: usize,
        _: &[ArrayViewD<f32>],
        _: ArrayViewD<f32>,
        mut input_grad: ArrayViewMutD<f32>,
    ) {
        input_grad.fill(0.3);
    }

    fn cost(&self, _: Pass, inputs: &[&[usize]]) -> Cost {
        cost::elementwise(inputs[0].iter().product(), 0, 1)
    }
}

pub fn work(case: &Case) -> Result<Work> {
    let offset = if matches!(case.name(), "log" | "sqrt") { -0.5 } else { 0.5 };
    let (layer, input, runtime) =
        (layers::layer(case)?, noise(&case.shape, offset)?, Runtime::new(0));
    runtime.initialize(&layer)?;
    let shape = layer.forward(runtime.infer().input(&input))?.shape().to_vec();
    let sizes = [shape.iter().product(), layer.parameter_count()];
    if !case.training {
        return Ok(Work::new(sizes, move || {
            layer.forward(runtime.infer().input(&input))?.finish()
        }));
    }
    let run = move || {
        let seconds = timed(|| {
            let output = layer.forward(runtime.train().variable(&input)?)?;
            Var::apply(Downstream, &[output])?.backward().map(drop)
        })?;
        let ledger = runtime.take_ledger();
        let downstream = ledger.launches().iter().filter(|row| row.members[0].op == "downstream");
        Ok(seconds - downstream.map(|row| row.seconds).sum::<f64>())
    };
    Ok(Work { run: Box::new(run), sizes })
}
