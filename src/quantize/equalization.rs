//! A tensor has one scale, which wipes out its small channels. So the filter that makes each channel
//! multiplies it by a factor, and the filters that read it divide by the same.

use super::calibration::Channels;
use super::gates::Gated;
use super::groups::groups;
use crate::export::Trace;
use crate::graph::{Binary, Op};
use crate::kernels::Activation;

const MOST_OPENING: f32 = 32.0;
/// The share of all activations that may be a sigmoid's own filter's. It costs LiteRT about a sixth.
const SIGMOID_WORK: f32 = 0.1;
/// Such a filter must save this share of the noise that equalising everything leaves.
const LEAST_SAVING: f32 = 0.005;
/// One that saves this much is kept whatever it costs.
const VITAL_SAVING: f32 = 10.0;
/// A channel counts as having at least this share of the median one's range.
const LEAST_SHARE: f32 = 1.0 / 32.0;

/// Scales the channels in `trace` and in their statistics. Only gates that gain by it stay apart.
pub fn equalize(trace: &mut Trace, tensors: &mut [Channels]) {
    open_gates(trace, tensors);
    choose_gates(trace, tensors);
    let gates = Gated::all_in(trace);
    for group in groups(trace) {
        let mut factors = factors_for(trace, &group, tensors);
        if gates.iter().any(|gate| group.contains(&gate.input)) {
            Gated::snap(&mut factors);
        }
        scale(trace, tensors, &group, &factors);
    }
}

/// Multiplies the channels of `nodes`, through the filters that make them and those that read them.
fn scale(trace: &mut Trace, tensors: &mut [Channels], nodes: &[usize], factors: &[f32]) {
    nodes.iter().for_each(|&id| tensors[id] = tensors[id].scaled(factors));
    let inverses = Vec::from_iter(factors.iter().map(|factor| factor.recip()));
    for id in trace.ops() {
        let node = &trace.graph[id];
        let (true, &[input, filter, bias]) = (node.op.family().has_filter(), &node.inputs[..])
        else {
            continue;
        };
        if nodes.contains(&input) {
            multiply(trace, filter, trace.graph[filter].channels(), &inverses);
        }
        if nodes.contains(&id) {
            [filter, bias].into_iter().for_each(|weights| multiply(trace, weights, 1, factors));
        }
    }
}

/// Scales up each channel of a squeeze-and-excite gate that is never fully open. What it lets through
/// then has about the ranges of what it reads, and one set of factors suits both.
fn open_gates(trace: &mut Trace, tensors: &mut [Channels]) {
    let (reads, clamps, ops) = (trace.reads(), trace.fused_clamps(), trace.ops());
    for &product in &ops {
        let (graph, node) = (&trace.graph, &trace.graph[product]);
        let (Op::Binary(Binary::Multiply), &[_, gate]) = (&node.op, &node.inputs[..]) else {
            continue;
        };
        let Some(&layer) = graph[gate].inputs.first() else { continue };
        let filters_reading = ops
            .iter()
            .filter(|&&id| matches!(graph[id].op, Op::Conv(_)) && graph[id].inputs[0] == product);
        let is_free =
            matches!((&graph[layer].op, clamps[layer], reads[gate]), (Op::Conv(_), Some(_), 1))
                && filters_reading.count() == reads[product];
        if is_free && graph[gate].channels() == node.channels() && graph[gate].len() < node.len() {
            let most = tensors[gate].high.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
            let factor = |high: &f32| (most / high).clamp(1.0, MOST_OPENING);
            let factors = Vec::from_iter(tensors[gate].high.iter().map(factor));
            scale(trace, tensors, &[layer, gate, product], &factors);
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

/// Keeps apart the sigmoids that save the most noise for their work, within a limit on that work.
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
    let mut gates = Gated::soft_in(trace);
    let saving =
        |it: &Gated| savings[it.input] - noise(&tensors[it.filtered]) - noise(&tensors[it.gate]);
    let work = |it: &Gated| trace.graph[it.input].len() as f32;
    gates.sort_by(|a, b| (saving(b) / work(b)).total_cmp(&(saving(a) / work(a))));
    let stored = (0..tensors.len()).filter(|&id| !tensors[id].low.is_empty());
    let is_added = |id: &usize| gates.iter().any(|it| [it.filtered, it.gate].contains(id));
    let all_work: usize = stored.filter(|id| !is_added(id)).map(|id| trace.graph[id].len()).sum();
    let mut allowed = SIGMOID_WORK * all_work as f32;
    gates.retain(|it| {
        let stays =
            saving(it) > if work(it) <= allowed { LEAST_SAVING } else { VITAL_SAVING } * left;
        allowed -= if stays { work(it) } else { 0.0 };
        !stays
    });
    gates.into_iter().for_each(|gate| gate.join(trace));
}

/// Factors of 1 or more, which bring each channel up to the limit of one of the group's tensors. Those
/// limits start at the tensors' ranges, and are raised where that lowers the noise.
fn factors_for(trace: &Trace, group: &[usize], tensors: &[Channels]) -> Vec<f32> {
    let stored = Vec::from_iter(group.iter().copied().filter(|&id| !tensors[id].low.is_empty()));
    let mut shares = Vec::from_iter(stored.iter().map(|&id| shares_of_range(&tensors[id])));
    let factors = |shares: &[Vec<f32>]| {
        let largest = |channel: usize| shares.iter().map(|it| it[channel]).fold(0.0, f32::max);
        let largest = Vec::from_iter((0..shares[0].len()).map(largest));
        // A channel that was silent on these images may not be on others.
        let least = (median(&largest) * LEAST_SHARE).max(1.0 / 256.0);
        Vec::from_iter(largest.iter().map(|share| share.max(least).recip()))
    };
    let noise = |factors: &[f32]| -> f32 {
        stored.iter().map(|&id| tensors[id].scaled(factors)).map(|it| it.noise(it.grid())).sum()
    };
    let mut least_noise = noise(&factors(&shares));
    for place in (0..stored.len()).cycle().take(2 * stored.len()) {
        while trace.graph[stored[place]].op != Op::Activation(Activation::Relu6) {
            let mut raised = shares.clone();
            raised[place].iter_mut().for_each(|share| *share /= 1.5);
            let noise = noise(&factors(&raised));
            if noise >= 0.99 * least_noise || noise.is_nan() {
                break;
            }
            (shares, least_noise) = (raised, noise);
        }
    }
    factors(&shares)
}

/// The share of its tensor's range that each channel takes.
fn shares_of_range(Channels { low, high, .. }: &Channels) -> Vec<f32> {
    // The grid will have the proportions of a typical channel.
    let weight = (median(high) / -median(low).min(-f32::MIN_POSITIVE)).clamp(0.5, 2.0);
    let sizes = Vec::from_iter(low.iter().zip(high).map(|(low, high)| high.max(-weight * low)));
    let most = sizes.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    sizes.iter().map(|size| size / most).collect()
}

fn median(values: &[f32]) -> f32 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f32::total_cmp).1
}
