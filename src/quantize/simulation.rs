//! What an int8 runtime computes, in floats that are rounded after each op.

use crate::error::Result;
use crate::export::{Coding, Gates, Step, Trace};
use crate::graph::Op;
use crate::{Runtime, Tensor, Var};

use super::gates::Gated;

/// Runs a step, and rounds its value if that is stored. Constants must be [rounded](round_constants).
pub fn rounded_step(trace: &Trace, mut step: Step) -> Result<Var> {
    let node = &trace.graph[step.id];
    let Some(grid) = trace
        .coding(step.id)
        .and_then(Coding::grid)
        .filter(|_| !matches!(node.op, Op::Constant(_)))
    else {
        return step.run();
    };
    // The grid of a fused clamp ends where that does.
    let is_fused = node.inputs.first().is_some_and(|&input| trace.coding(input).is_none());
    if is_fused { step.inputs.swap_remove(0) } else { step.run()? }.round_to(grid)
}

pub fn simulate(trace: &Trace, pixels: Var) -> Result<Vec<Var>> {
    trace.replay(pixels, Gates::Whole, &mut |step| rounded_step(trace, step))
}

/// Gives each constant the values that a file will have.
pub fn round_constants(trace: &mut Trace) {
    for (node, coding) in trace.graph.nodes.iter_mut().zip(&trace.codings) {
        if let (Op::Constant(values), Some(coding)) = (&mut node.op, coding) {
            *values = coding.round(values);
        }
    }
}

/// The convolutions that came with the model.
pub fn layers(trace: &Trace) -> Vec<usize> {
    let gates = Gated::filters_in(trace);
    let mut ops = trace.ops();
    ops.retain(|id| {
        matches!(trace.graph[*id].op, Op::Conv(_) | Op::GroupedConv { .. }) && !gates.contains(id)
    });
    ops
}

/// Moves each layer's bias, in order, so that its channels have the means on `pixels` that they have
/// in `float`, which is the same trace before any rounding.
pub fn correct_biases(
    trace: &mut Trace,
    float: &Trace,
    runtime: &Runtime,
    pixels: &Tensor,
) -> Result<()> {
    let means = |value: &Var| {
        let (len, channels) = (value.site().len(), value.site().channels());
        value.clone().reshape(&[len / channels, channels])?.mean_axis(0)
    };
    let (tape, layers, mut targets) = (runtime.infer(), layers(trace), Vec::new());
    float.replay(tape.input(pixels), Gates::Whole, &mut |step| {
        let (id, value) = (step.id, step.run()?);
        if layers.contains(&id) {
            targets.push(means(&value)?);
        }
        Ok(value)
    })?;
    let mut biases = Vec::new();
    trace.replay(tape.input(pixels), Gates::Whole, &mut |step| {
        let (id, Ok(place)) = (step.id, layers.binary_search(&step.id)) else {
            return rounded_step(trace, step);
        };
        let (bias, value) = (step.inputs[2].clone(), step.run()?);
        let correction = (&targets[place] - means(&value)?)?;
        biases.push((trace.graph[id].inputs[2], (bias + &correction)?.tensor()?));
        let value = (value + correction)?;
        trace.coding(id).and_then(Coding::grid).into_iter().try_fold(value, Var::round_to)
    })?;
    biases.into_iter().for_each(|(id, bias)| trace.graph.nodes[id].op = Op::Constant(bias));
    round_constants(trace);
    Ok(())
}
