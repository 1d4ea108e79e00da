//! Turns each node of a trace into ONNX nodes.
//!
//! ONNX's windowed ops take images channels-first. So a value with four axes can have two names, one
//! for each order, and is transposed when an op first asks for the order that it lacks.

use std::collections::HashMap;

use super::builder::Builder;
use super::elementwise;
use super::proto::{Attribute, Graph, ValueInfo};
use crate::error::Result;
use crate::export::metadata::INPUT;
use crate::export::{Coding, Trace};
use crate::graph::{Node, Op};

pub const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The order of four axes. With any other number, the two are the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    ChannelsFirst,
    Ours,
}

impl Order {
    /// Something for each of our axes, in this order.
    pub fn arrange<T: Copy>(self, each: &[T]) -> Vec<T> {
        match (self, each.len()) {
            (Self::ChannelsFirst, 4) => TO_CHANNELS_FIRST.map(|axis| each[axis]).into(),
            _ => each.into(),
        }
    }

    /// The place of one of our axes.
    pub fn place_of(self, axis: usize, rank: usize) -> usize {
        if (self, rank) == (Self::ChannelsFirst, 4) { TO_CHANNELS_LAST[axis] } else { axis }
    }
}

pub fn lower(trace: &Trace) -> Result<Graph> {
    let mut lowering = Lowering { trace, onnx: Builder::default(), names: HashMap::new() };
    lowering.define(0, Order::ChannelsFirst, INPUT.to_owned());
    for id in trace.ops() {
        lowering.onnx.layer = trace.graph[id].layer.clone();
        let (value, order) = lowering.node(id).map_err(|e| e.within(&trace.graph[id].title()))?;
        lowering.define(id, order, value);
    }
    let described =
        |name, id| ValueInfo::new(name, &Order::ChannelsFirst.arrange(&trace.sizes(id)));
    lowering.onnx.graph.input.push(described(INPUT, 0));
    for (name, id) in &trace.outputs {
        let value = lowering.value(*id, Order::ChannelsFirst)?;
        lowering.onnx.op("Identity", &[&value]);
        lowering.onnx.graph.node.last_mut().expect("just added").output = name.clone();
        lowering.onnx.graph.output.push(described(name, *id));
    }
    Ok(lowering.onnx.graph)
}

pub struct Lowering<'a> {
    pub trace: &'a Trace,
    pub onnx: Builder,
    names: HashMap<(usize, Order), String>,
}

/// The name of a node's value, and the order of its axes.
pub type Lowered = Result<(String, Order)>;

impl Lowering<'_> {
    fn node(&mut self, id: usize) -> Lowered {
        let node = &self.trace.graph[id];
        match &node.op {
            Op::Placeholder
            | Op::Constant(_)
            | Op::Parameter(_)
            | Op::Broadcast
            | Op::Opaque(_) => {
                unreachable!("no op of a tidy trace")
            }
            Op::Conv(geometry) => self.convolution(node, geometry, 1),
            Op::GroupedConv { geometry, groups } => self.convolution(node, geometry, *groups),
            Op::ConvTranspose(geometry) => self.conv_transpose(node, geometry),
            Op::Linear => self.linear(node),
            Op::MatMul => {
                self.with_inputs(node, Order::Ours, |onnx, inputs| onnx.op("MatMul", inputs))
            }
            Op::MaxPool(geometry) => self.max_pool(node, geometry),
            Op::AvgPool(geometry) => self.avg_pool(node, geometry),
            Op::GlobalAvgPool => self.global_avg_pool(node),
            Op::BatchNorm { mean, variance, epsilon } => {
                self.batch_norm(node, mean, variance, *epsilon)
            }
            Op::LayerNorm { epsilon } => self.with_inputs(node, Order::Ours, |onnx, inputs| {
                onnx.op_with(
                    "LayerNormalization",
                    inputs,
                    vec![Attribute::of_float("epsilon", *epsilon)],
                )
            }),
            Op::GroupNorm { groups, epsilon } => self.group_norm(id, *groups, *epsilon),
            Op::Activation(op) => {
                self.in_any_order(node, |onnx, x| elementwise::activation(onnx, *op, x[0]))
            }
            Op::Unary(op) => self.in_any_order(node, |onnx, x| elementwise::unary(onnx, *op, x[0])),
            Op::Binary(op) => {
                self.in_any_order(node, |onnx, pair| onnx.op(elementwise::binary(*op), pair))
            }
            Op::Reduce { reduction, axes } => self.reduction(node, *reduction, axes.clone()),
            Op::Softmax => self.with_inputs(node, Order::Ours, |onnx, x| onnx.op("Softmax", x)),
            Op::LogSoftmax => {
                self.with_inputs(node, Order::Ours, |onnx, x| onnx.op("LogSoftmax", x))
            }
            Op::Reshape => self.reshape(id),
            Op::Permute(axes) => {
                self.with_inputs(node, Order::Ours, |onnx, x| onnx.transpose(x[0], axes))
            }
            Op::Concat { axis } => self.concat(node, *axis),
            Op::Slice { axis, range } => self.slice(node, *axis, range.clone()),
            Op::Pad(zeros) => self.pad(node, zeros),
            Op::Resize(resampling) => self.resize(id, *resampling),
        }
    }

    /// What `make` adds, given the node's inputs in `order`.
    pub fn with_inputs(
        &mut self,
        node: &Node,
        order: Order,
        make: impl FnOnce(&mut Builder, &[&str]) -> String,
    ) -> Lowered {
        let names =
            node.inputs.iter().map(|&id| self.value(id, order)).collect::<Result<Vec<_>>>()?;
        Ok((make(&mut self.onnx, &names.iter().map(String::as_str).collect::<Vec<_>>()), order))
    }

    fn in_any_order(
        &mut self,
        node: &Node,
        make: impl FnOnce(&mut Builder, &[&str]) -> String,
    ) -> Lowered {
        self.with_inputs(node, self.order_at_hand(node), make)
    }

    /// An order in which the node's first input needs no transposing.
    pub fn order_at_hand(&self, node: &Node) -> Order {
        let has = |order| self.names.contains_key(&(node.inputs[0], order));
        if has(Order::Ours) && !has(Order::ChannelsFirst) {
            Order::Ours
        } else {
            Order::ChannelsFirst
        }
    }

    /// Makes `value` that of node `id`, rounded if the model is int8.
    fn define(&mut self, id: usize, order: Order, value: String) -> String {
        let grid = self.trace.coding(id).and_then(Coding::grid);
        let value = grid.map(|grid| self.onnx.rounded(&value, grid)).unwrap_or(value);
        self.names.insert(self.key(id, order), value.clone());
        value
    }

    fn key(&self, id: usize, order: Order) -> (usize, Order) {
        (id, if self.trace.graph[id].shape.len() == 4 { order } else { Order::Ours })
    }

    /// The name of a node's value. A node without inputs is written when it is first read.
    pub fn value(&mut self, id: usize, order: Order) -> Result<String> {
        if let Some(name) = self.names.get(&self.key(id, order)) {
            return Ok(name.clone());
        }
        let (other, axes) = match order {
            Order::ChannelsFirst => (Order::Ours, TO_CHANNELS_FIRST),
            Order::Ours => (Order::ChannelsFirst, TO_CHANNELS_LAST),
        };
        let name = match self.names.get(&(id, other)).cloned() {
            Some(name) => self.onnx.transpose(&name, &axes),
            None => self.constant(id, order)?,
        };
        Ok(self.define(id, order, name))
    }

    fn constant(&mut self, id: usize, order: Order) -> Result<String> {
        let tensor = self.trace.graph.known(id)?.expect("it has no inputs");
        if let Some(coding @ Coding::Bias(_)) = self.trace.coding(id) {
            return Ok(self.onnx.weights(tensor.shape(), coding.steps(&tensor).as_slice(), coding));
        }
        let axes = order.arrange(&Vec::from_iter(0..tensor.shape().len()));
        Ok(self.onnx.floats(tensor.view().permuted_axes(axes)))
    }
}
