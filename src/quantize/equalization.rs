//! A tensor has one scale, which wipes out its small channels. So the filter that makes each channel
//! multiplies it by a factor, and the filters that read it divide by the same.

use std::collections::BTreeMap;

use super::calibration::Channels;
use super::gates::Gated;
use super::knob;
use crate::export::Trace;
use crate::graph::{Binary, Node, Op, Unary};
use crate::kernels::Activation;

/// Scales the channels in `trace` and in their statistics. Only gates that gain by it stay apart.
pub fn equalize(trace: &mut Trace, tensors: &mut [Channels]) {
    choose_gates(trace, tensors);
    let mut factors = vec![None; tensors.len()];
    for group in groups(trace) {
        let shared = factors_for(trace, &group, tensors);
        for id in group {
            tensors[id] = tensors[id].scaled(&shared);
            factors[id] = Some(shared.clone());
        }
    }
    for id in trace.ops() {
        if let (true, &[input, filter, bias]) =
            (trace.graph[id].op.family().has_filter(), &trace.graph[id].inputs[..])
        {
            let run = trace.graph[filter].channels();
            if let Some(factors) = &factors[input] {
                multiply(trace, filter, run, &Vec::from_iter(factors.iter().map(|it| it.recip())));
            }
            if let Some(factors) = &factors[id] {
                [filter, bias].into_iter().for_each(|weights| multiply(trace, weights, 1, factors));
            }
        }
    }
}

/// Multiplies each `run` of a constant's values by the next of `factors`, round and round.
fn multiply(trace: &mut Trace, id: usize, run: usize, factors: &[f32]) {
    let Op::Constant(tensor) = &mut trace.graph.nodes[id].op else {
        unreachable!("its group is free")
    };
    for (values, factor) in tensor.as_mut_slice().chunks_mut(run).zip(factors.iter().cycle()) {
        values.iter_mut().for_each(|value| *value *= factor);
    }
}

/// Keeps apart the gates that save the most noise for their work, within a limit on that work.
fn choose_gates(trace: &mut Trace, tensors: &[Channels]) {
    let noise = |tensor: &Channels| tensor.noise(tensor.grid());
    let (mut left, mut savings): (f32, _) =
        (tensors.iter().map(noise).sum(), vec![0.0; tensors.len()]);
    for group in groups(trace) {
        let factors = factors_for(trace, &group, tensors);
        let saving: f32 = group
            .iter()
            .map(|&id| noise(&tensors[id]) - noise(&tensors[id].scaled(&factors)))
            .sum();
        group.iter().for_each(|&id| savings[id] = saving);
        left -= saving;
    }
    let mut gates = Gated::all_in(trace);
    let saving =
        |it: &Gated| savings[it.input] - noise(&tensors[it.filtered]) - noise(&tensors[it.gate]);
    let work = |it: &Gated| trace.graph[it.input].len() as f32;
    gates.sort_by(|a, b| (saving(b) / work(b)).total_cmp(&(saving(a) / work(a))));
    let stored = (0..tensors.len()).filter(|&id| !tensors[id].low.is_empty());
    let is_added = |id: &usize| gates.iter().any(|it| [it.filtered, it.gate].contains(id));
    let all_work: usize = stored.filter(|id| !is_added(id)).map(|id| trace.graph[id].len()).sum();
    let mut allowed = knob("WORK", 0.15) * all_work as f32;
    gates.retain(|it| {
        let stays = saving(it) > knob("SAVE", 0.005) * left && work(it) <= allowed;
        if knob("LOG", 0.0) > 0.0 {
            eprintln!(
                "{} saving {:.3} work {:.3} {stays}",
                trace.graph[it.input].layer,
                saving(it) / left,
                work(it) / all_work as f32
            );
        }
        allowed -= if stays { work(it) } else { 0.0 };
        !stays
    });
    gates.into_iter().for_each(|gate| gate.join(trace));
}

/// The sets of nodes that must share their factors, and can have any.
fn groups(trace: &Trace) -> Vec<Vec<usize>> {
    // Each node points towards the first of its set. Node 0's set is of those that cannot be scaled.
    let mut leaders = Vec::from_iter(0..trace.graph.nodes.len());
    let first = |leaders: &[usize], mut id: usize| {
        while leaders[id] != id {
            id = leaders[id];
        }
        id
    };
    let mut link = |a: usize, b: usize| {
        let [a, b] = [a, b].map(|id| first(&leaders, id));
        leaders[a.max(b)] = a.min(b);
    };
    trace.output_ids().into_iter().for_each(|id| link(id, 0));
    let ops = trace.ops();
    for &id in &ops {
        let node = &trace.graph[id];
        match node.op {
            Op::Conv(_) => {}
            Op::GroupedConv { .. } => link(node.inputs[0], 0),
            _ => {
                let passed = passed_inputs(trace, node);
                let is_alike = |&input: &usize| {
                    !trace.graph[input].inputs.is_empty()
                        && trace.sizes(input).last() == trace.sizes(id).last()
                };
                let passed = if passed.iter().all(is_alike) { passed } else { &[] };
                node.inputs
                    .iter()
                    .for_each(|input| link(*input, if passed.contains(input) { id } else { 0 }));
                if passed.is_empty() {
                    link(id, 0);
                }
            }
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    ops.into_iter().for_each(|id| groups.entry(first(&leaders, id)).or_default().push(id));
    groups.remove(&0);
    groups.into_values().collect()
}

/// The inputs whose factors pass through an op to its output.
fn passed_inputs<'a>(trace: &Trace, node: &'a Node) -> &'a [usize] {
    let last = trace.graph[node.inputs[0]].shape.len().saturating_sub(1);
    let is_gate = |mut id: usize| {
        while trace.graph[id].op == Op::Reshape {
            id = trace.graph[id].inputs[0];
        }
        matches!(
            trace.graph[id].op,
            Op::Activation(Activation::Sigmoid) | Op::Unary(Unary::Clamp { .. })
        )
    };
    let passes = match &node.op {
        // No factor takes a channel's range past the tensor's, so 6 stays the right limit.
        Op::Activation(Activation::Relu | Activation::Relu6)
        | Op::Unary(Unary::LeakyRelu { .. } | Unary::Abs | Unary::Scale(_))
        | Op::Binary(Binary::Add | Binary::Subtract | Binary::Maximum | Binary::Minimum)
        | Op::MaxPool(_)
        | Op::AvgPool(_)
        | Op::GlobalAvgPool
        | Op::Resize(_)
        | Op::Reshape
        | Op::Pad(_)
        | Op::Slice { .. } => true,
        Op::Reduce { axes, .. } => axes.end <= last,
        Op::Binary(Binary::Multiply) if is_gate(node.inputs[1]) => return &node.inputs[..1],
        Op::Binary(Binary::Multiply) if is_gate(node.inputs[0]) => return &node.inputs[1..],
        _ => false,
    };
    if passes { &node.inputs } else { &[] }
}

/// Factors of 1 or more, which bring each channel up to the range of the group's large tensors.
fn factors_for(trace: &Trace, group: &[usize], tensors: &[Channels]) -> Vec<f32> {
    let largest = group.iter().map(|&id| trace.graph[id].len()).max().unwrap_or(0);
    let mut shares = vec![0.0f32; trace.graph[group[0]].channels()];
    for &id in group {
        let (node, Channels { low, high, .. }) = (&trace.graph[id], &tensors[id]);
        if low.is_empty() || (node.len() < largest && node.op != Op::Activation(Activation::Relu6))
        {
            continue;
        }
        // The grid will have the proportions of a typical channel.
        let weight = (median(high) / -median(low).min(-f32::MIN_POSITIVE)).clamp(0.25, 4.0);
        let sizes = Vec::from_iter(low.iter().zip(high).map(|(low, high)| high.max(-weight * low)));
        let most = sizes.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        shares.iter_mut().zip(sizes).for_each(|(share, size)| *share = share.max(size / most));
    }
    // A channel that was silent on these images may not be on others.
    let least = (median(&shares) * knob("FLOOR", 0.125)).max(1.0 / 256.0);
    shares.iter().map(|share| share.max(least).powf(-knob("POWER", 1.0))).collect()
}

fn median(values: &[f32]) -> f32 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f32::total_cmp).1
}
