//! Turns each node of a trace into ONNX nodes.
//!
//! ONNX's windowed ops take images channels-first. So a value with four axes can have two names, one
//! for each order, and is transposed when an op first asks for the order that it lacks.

use std::collections::HashMap;

use ndarray::{ArrayD, aview1};

use super::builder::Builder;
use super::proto::{Attribute, Graph, ValueInfo};
use super::{INPUT, elementwise};
use crate::error::{Result, ensure, invalid};
use crate::export::trace::{Size, Trace};
use crate::graph::{Node, Op};
use crate::model::Preprocessing;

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

pub fn lower(trace: &Trace, scaling: &Preprocessing) -> Result<Graph> {
    let mut lowering = Lowering { trace, onnx: Builder::default(), names: HashMap::new() };
    let mut normalized = INPUT.to_owned();
    for (op, values) in [("Sub", &scaling.mean), ("Div", &scaling.std)] {
        let values = aview1(values).into_shape_with_order([values.len(), 1, 1]).expect("same size");
        let values = lowering.onnx.floats(values.into_dyn());
        normalized = lowering.onnx.op(op, &[&normalized, &values]);
    }
    lowering.names.insert((0, Order::ChannelsFirst), normalized);
    for id in trace.ops() {
        let Node { layer, name, .. } = &trace.graph[id];
        lowering.onnx.layer = layer.clone();
        let (value, order) =
            lowering.node(id).map_err(|e| e.within(format!("{layer} {name}").trim()))?;
        lowering.names.insert(lowering.key(id, order), value);
    }
    let described =
        |name, id| ValueInfo::new(name, &Order::ChannelsFirst.arrange(&trace.sizes(id)));
    lowering.onnx.graph.input.push(described(INPUT, 0));
    for (name, id) in &trace.outputs {
        ensure!(name != INPUT, "an output cannot be called {INPUT:?}, as the input is");
        let value = lowering.value(*id, Order::ChannelsFirst)?;
        lowering.onnx.op("Identity", &[&value]);
        lowering.onnx.graph.node.last_mut().expect("just added").output = name.clone();
        lowering.onnx.graph.output.push(described(name, *id));
    }
    if let Some(layer) = &lowering.onnx.spoilt {
        return Err(invalid!("a weight or statistic is NaN").within(layer));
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
            Op::Placeholder | Op::Constant(_) | Op::Parameter(_) => {
                unreachable!("it has no inputs")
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
            // ONNX's ops broadcast for themselves.
            Op::Broadcast => self.in_any_order(node, |_, x| x[0].to_owned()),
            Op::Reshape => self.reshape(id),
            Op::Permute(axes) => {
                self.with_inputs(node, Order::Ours, |onnx, x| onnx.transpose(x[0], axes))
            }
            Op::Concat { axis } => self.concat(node, *axis),
            Op::Slice { axis, range } => self.slice(node, *axis, range.clone()),
            Op::Pad(zeros) => self.pad(node, zeros),
            Op::Resize(resampling) => self.resize(id, *resampling),
            Op::Opaque(cause) => Err(invalid!("{cause}")),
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
        self.names.insert(self.key(id, order), name.clone());
        Ok(name)
    }

    fn constant(&mut self, id: usize, order: Order) -> Result<String> {
        let is_fixed = self.trace.sizes(id).iter().all(|size| matches!(size, Size::Fixed(_)));
        ensure!(is_fixed, "a constant changes with the batch size");
        let shape = &self.trace.graph[id].shape[..];
        let tensor = self.trace.graph.known(id)?.unwrap_or_else(|| ArrayD::zeros(shape).into());
        let axes = order.arrange(&Vec::from_iter(0..shape.len()));
        Ok(self.onnx.floats(tensor.view().permuted_axes(axes)))
    }
}
