//! The scale of every tensor, within the rules of TFLite's int8 ops.

use super::calibration::Channels;
use super::filter_scales::{filter_scales, refine};
use super::gates::Gated;
use crate::error::{Result, ensure};
use crate::export::{Coding, Trace};
use crate::graph::{Op, Plain, Unary};
use crate::kernels::{Activation, Grid, Simd, channels};

const PROBABILITIES: Grid = Grid { scale: 1.0 / 256.0, zero_point: i8::MIN };
const LOG_PROBABILITIES: Grid = Grid { scale: 1.0 / 16.0, zero_point: i8::MAX };
const TANH: Grid = Grid { scale: 1.0 / 128.0, zero_point: 0 };

/// Fails if an op has no int8 form.
pub fn check(trace: &Trace) -> Result<()> {
    for node in trace.ops().into_iter().map(|id| &trace.graph[id]) {
        ensure!(node.len() > 0, "{}: it gives no values", node.title());
        let has_filter =
            matches!(node.op, Op::Conv(_) | Op::GroupedConv { .. } | Op::ConvTranspose(_));
        ensure!(
            !has_filter || trace.graph.all_known(&node.inputs[1..])?.is_some(),
            "{}: its weights depend on the input, and in int8 they must be constant",
            node.title()
        );
    }
    Ok(())
}

pub fn assign(trace: &mut Trace, tensors: &[Channels]) -> Result<()> {
    let (clamps, simd) = (trace.fused_clamps(), Simd::detect()?);
    let gates = Gated::filters_in(trace);
    let mut codings = vec![None; clamps.len()];
    codings[0] = Some(Coding::Values(Grid::PIXELS));
    for (id, _) in trace.reads().iter().enumerate().filter(|&(_, &reads)| reads > 0) {
        if let Some(constant) = trace.graph.known(id)? {
            let [low, high] = channels::extremes(simd, constant.as_slice(), 1);
            ensure!(
                (high[0] - low[0]).is_finite(),
                "{}: a constant is infinite",
                trace.graph[id].title()
            );
            codings[id] = Some(Coding::Values(Grid::covering(low[0], high[0])));
        }
    }
    for id in trace.ops() {
        let node = &trace.graph[id];
        let input = codings[node.inputs[0]].as_ref().and_then(Coding::grid);
        let stored = clamps[id].unwrap_or(id);
        let grid = fixed_grid(&node.op, input).unwrap_or_else(|| tensors[stored].grid());
        codings[id] = (stored == id).then_some(Coding::Values(grid));
        let weights = || trace.graph.all_known(&node.inputs[1..]).map(Option::unwrap_or_default);
        match (&node.op, input) {
            (Op::Conv(_) | Op::GroupedConv { .. }, Some(input)) => {
                let weights = weights()?;
                let mut scales =
                    filter_scales(simd, &weights[0], weights[1].as_slice(), input, grid);
                if gates.contains(&id) {
                    scales = vec![scales.into_iter().fold(0.0, f32::max)];
                } else {
                    refine(&mut scales, &weights[0]);
                }
                codings[node.inputs[2]] =
                    Some(Coding::Bias(scales.iter().map(|it| it * input.scale).collect()));
                codings[node.inputs[1]] = Some(Coding::Filter(scales));
            }
            (Op::ConvTranspose(_), Some(input)) => {
                let scales = filter_scales(simd, &weights()?[0], &[0.0], input, grid);
                codings[node.inputs[1]] = Some(Coding::Filter(scales));
            }
            _ => {}
        }
    }
    trace.codings = codings;
    Ok(())
}

/// The grid of an op that has no choice.
fn fixed_grid(op: &Op, input: Option<Grid>) -> Option<Grid> {
    match op {
        Op::MaxPool(_)
        | Op::AvgPool(_)
        | Op::Reshape
        | Op::Permute(_)
        | Op::Slice { .. }
        | Op::Pad(_)
        | Op::Resize(_) => input,
        Op::Activation(Activation::Sigmoid) | Op::Softmax => Some(PROBABILITIES),
        Op::LogSoftmax => Some(LOG_PROBABILITIES),
        Op::Unary(Unary::Plain(Plain::Tanh)) => Some(TANH),
        Op::Activation(Activation::Rounded(grid)) => Some(*grid),
        _ => None,
    }
}
