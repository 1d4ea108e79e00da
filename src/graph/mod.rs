//! A model's ops as a shape-only run met them, before any fusion. Export and reports read only this.

mod family;
mod fold;
mod op;

use std::sync::Arc;

pub(crate) use family::{Family, Label};
pub(crate) use fold::NormAffine;
pub use op::{Binary, Op, Plain, Reduction, Resampling, Unary};

use crate::Tensor;
use crate::error::Result;

/// A value's id is the index of the node that made it.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    /// What errors and reports call the op.
    pub name: &'static str,
    pub layer: Arc<str>,
    pub inputs: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Node {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// What an error about it starts with.
    pub fn title(&self) -> String {
        format!("{} {}", self.layer, self.name).trim().to_owned()
    }

    /// The size of its last axis.
    pub fn channels(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    pub fn label(&self) -> Label {
        Label { name: self.name, family: self.op.family() }
    }

    /// Its elements, over those of its last axis.
    pub fn positions(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }
}

impl std::ops::Index<usize> for Graph {
    type Output = Node;

    fn index(&self, id: usize) -> &Node {
        &self.nodes[id]
    }
}

impl Graph {
    /// Adds a node, and returns its id.
    pub fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The values of a node that is a parameter or a constant.
    pub fn known(&self, id: usize) -> Result<Option<Tensor>> {
        match &self[id].op {
            Op::Constant(tensor) => Ok(Some(tensor.clone())),
            Op::Parameter(parameter) => parameter.value().map(Some),
            _ => Ok(None),
        }
    }

    /// Those of all of `ids`, if each is known.
    pub fn all_known(&self, ids: &[usize]) -> Result<Option<Vec<Tensor>>> {
        ids.iter().map(|&id| self.known(id)).collect()
    }

    /// Adds a constant for the layer of node `reader`, and returns its id.
    pub fn push_constant(&mut self, tensor: Tensor, reader: usize) -> usize {
        let (layer, shape) = (self[reader].layer.clone(), tensor.shape().to_vec());
        self.push(Node {
            op: Op::Constant(tensor),
            name: "constant",
            layer,
            inputs: Vec::new(),
            shape,
        })
    }

    /// How often each node is one of `outputs`, or is read by a node that they depend on.
    pub fn reads(&self, outputs: &[usize]) -> Vec<usize> {
        let mut reads = vec![0; self.nodes.len()];
        outputs.iter().for_each(|&output| reads[output] += 1);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if reads[id] > 0 {
                node.inputs.iter().for_each(|&input| reads[input] += 1);
            }
        }
        reads
    }

    /// Those of a convolution or a matrix product, forward and over the whole batch.
    pub fn multiply_adds(&self, node: &Node) -> u64 {
        if !node.op.family().has_filter() {
            return 0;
        }
        let [input, filter] = [0, 1].map(|place| &self[node.inputs[place]]);
        let (positions, each) = match node.op {
            Op::ConvTranspose(_) => (input.positions(), filter.len()),
            Op::MatMul => (node.len(), input.shape[input.shape.len() - 1]),
            _ => (node.positions(), filter.len()),
        };
        positions as u64 * each as u64
    }
}
