//! Hard-swish and SiLU as `x * gate(x)`, where the gate reads `x` through a filter of its own.

use crate::export::{Coding, GATE_FILTER, Trace};
use crate::graph::{Binary, Op, Unary};
use crate::kernels::Activation;

/// Past these, hard-swish's gate is constant, and a sigmoid rounds to 0 or 1.
const HARD_LIMIT: f32 = 3.0;
const SIGMOID_LIMIT: f32 = 6.3;

/// The nodes of one such activation.
#[derive(Clone, Copy)]
pub struct Gated {
    pub input: usize,
    pub filtered: usize,
    pub gate: usize,
    is_hard: bool,
}

impl Gated {
    pub fn all_in(trace: &Trace) -> Vec<Self> {
        trace.ops().into_iter().filter_map(|id| Self::ending_at(trace, id)).collect()
    }

    fn ending_at(trace: &Trace, product: usize) -> Option<Self> {
        let graph = &trace.graph;
        let (Op::Binary(Binary::Multiply), &[input, gate]) =
            (&graph[product].op, &graph[product].inputs[..])
        else {
            return None;
        };
        let is_hard = match graph[gate].op {
            Op::Unary(Unary::Clamp { low: 0.0, high: 1.0 }) => true,
            Op::Activation(Activation::Sigmoid) => false,
            _ => return None,
        };
        let filtered = graph[gate].inputs[0];
        let is_gate = graph[filtered].name == GATE_FILTER && graph[filtered].inputs[0] == input;
        is_gate.then_some(Self { input, filtered, gate, is_hard })
    }

    /// The convolutions, which are exact and stay as they are.
    pub fn filters_in(trace: &Trace) -> Vec<usize> {
        Self::all_in(trace).into_iter().map(|gate| gate.filtered).collect()
    }

    /// Those of SiLU. Hard-swish always stays apart, in which form LiteRT runs it three times as fast.
    pub fn soft_in(trace: &Trace) -> Vec<Self> {
        Self::all_in(trace).into_iter().filter(|gate| !gate.is_hard).collect()
    }

    /// Lowers the input's `factors` until the filter that undoes them is exact with one scale.
    pub fn snap(factors: &mut [f32]) {
        let most = Coding::MOST_WEIGHT * factors.iter().copied().fold(f32::INFINITY, f32::min);
        factors
            .iter_mut()
            .for_each(|factor| *factor = most / (most / *factor).ceil().min(Coding::MOST_WEIGHT));
    }

    /// Takes a sigmoid's filter out again, after which the input's channels cannot be scaled.
    pub fn join(self, trace: &mut Trace) {
        trace.graph.nodes[self.gate].inputs = vec![self.input];
    }
}

/// For each node, the range that it never leaves, or outside which its readers cannot tell values apart.
pub fn useful_ranges(trace: &Trace) -> Vec<[f32; 2]> {
    let reads = trace.reads();
    let mut ranges = vec![[f32::NEG_INFINITY, f32::INFINITY]; reads.len()];
    for id in trace.ops() {
        let node = &trace.graph[id];
        match node.op {
            Op::Activation(Activation::Sigmoid) if reads[node.inputs[0]] == 1 => {
                ranges[node.inputs[0]] = [-SIGMOID_LIMIT, SIGMOID_LIMIT];
            }
            Op::Activation(Activation::Relu6) => ranges[id][1] = 6.0,
            Op::Unary(Unary::Clamp { low, high }) => ranges[id] = [low.min(0.0), high.max(0.0)],
            _ => {}
        }
    }
    for Gated { input, is_hard, .. } in
        Gated::all_in(trace).into_iter().filter(|it| reads[it.input] == 2)
    {
        ranges[input][0] = -if is_hard { HARD_LIMIT } else { SIGMOID_LIMIT };
    }
    ranges
}
