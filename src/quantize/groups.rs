//! Which tensors' channels can be scaled without changing what a model computes.

use std::collections::BTreeMap;

use crate::export::Trace;
use crate::graph::{Binary, Node, Op, Unary};
use crate::kernels::Activation;

/// The sets of nodes that must share their factors, and can have any.
pub fn groups(trace: &Trace) -> Vec<Vec<usize>> {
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
        | Op::Unary(Unary::LeakyRelu { .. } | Unary::Scale(_))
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
