//! What is done to all parameters at once. The shape is their number, and the length of each.

use mobigrad::optim::Optimizer;
use mobigrad::{Init, Parameter, Result, Role, Runtime};

use crate::{Case, Work};

pub fn work(case: &Case) -> Result<Work> {
    let new = |_| Parameter::new(&case.shape[1..], Role::Weight, Init::Uniform(1.0));
    let (parameters, runtime): (Vec<_>, _) =
        ((0..case.shape[0]).map(new).collect(), Runtime::new(0));
    runtime.initialize(&parameters)?;
    let (tape, sizes) = (runtime.train(), [0, case.shape.iter().product()]);
    let mut sums = parameters.iter().map(|parameter| tape.parameter(parameter)?.sum());
    let first = sums.next().expect("there is a parameter");
    let mut gradients = sums.fold(first, |total, sum| total? + sum?)?.backward()?;
    let optimizer = match case.name() {
        "initialize" => return Ok(Work::new(sizes, move || runtime.initialize(&parameters))),
        "clip_norm" => {
            // A limit that keeps falling makes each call scale the gradients, as PyTorch's does.
            let mut limit = 1.0;
            return Ok(Work::new(sizes, move || {
                limit *= 0.99999;
                gradients.clip_norm(limit).map(drop)
            }));
        }
        "sgd" => Optimizer::sgd(1e-3, 0.9),
        "nesterov" => Optimizer::nesterov(1e-3, 0.9),
        _ => Optimizer::adamw(1e-3),
    };
    let mut optimizer = optimizer.weight_decay(0.01);
    Ok(Work::new(sizes, move || optimizer.step(&gradients)))
}
