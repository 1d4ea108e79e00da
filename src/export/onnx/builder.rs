//! Appends nodes and initializers to an ONNX graph, and names them.

use std::sync::Arc;

use ndarray::{ArrayViewD, aview1};

use super::proto::{Attribute, FLOAT, Graph, INT8, INT32, INT64, Initializer, Node, UINT8, signed};
use crate::export::Coding;
use crate::kernels::Grid;

/// Each method returns the name of the value that it adds.
#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// The layer that new names start with.
    pub layer: Arc<str>,
}

impl Builder {
    fn fresh_name(&self, what: &str) -> String {
        format!("{}/{what}_{}", self.layer, self.graph.node.len() + self.graph.initializer.len())
    }

    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.op_with(op, inputs, Vec::new())
    }

    pub fn op_with(&mut self, op: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let name = self.fresh_name(op);
        let input = inputs.iter().map(|&input| input.to_owned()).collect();
        let (output, op_type) = (name.clone(), op.to_owned());
        self.graph.node.push(Node { input, output, name: name.clone(), op_type, attribute });
        name
    }

    pub fn floats(&mut self, values: ArrayViewD<f32>) -> String {
        let ordered = values.as_standard_layout();
        let ordered = ordered.as_slice().expect("standard layout").iter();
        self.initializer(values.shape(), FLOAT, ordered.flat_map(|x| x.to_le_bytes()).collect())
    }

    pub fn scalar(&mut self, value: f32) -> String {
        self.initializer(&[], FLOAT, value.to_le_bytes().into())
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        let bytes = values.iter().flat_map(|x| x.to_le_bytes()).collect();
        self.initializer(&[values.len()], INT64, bytes)
    }

    pub fn transpose(&mut self, value: &str, axes: &[usize]) -> String {
        self.op_with("Transpose", &[value], vec![Attribute::of_ints("perm", axes)])
    }

    pub fn reshape(&mut self, value: &str, shape: &[i64]) -> String {
        let shape = self.integers(shape);
        self.op("Reshape", &[value, &shape])
    }

    /// `value` on a grid. Its levels are unsigned, for which runtimes have their fastest kernels.
    pub fn rounded(&mut self, value: &str, grid: Grid) -> String {
        let zero_point = self.initializer(&[], UINT8, vec![grid.zero_point.abs_diff(i8::MIN)]);
        let scale = self.scalar(grid.scale);
        let levels = self.op("QuantizeLinear", &[value, &scale, &zero_point]);
        self.op("DequantizeLinear", &[&levels, &scale, &zero_point])
    }

    /// A filter or a bias from its [steps](Coding::steps), whose first axis has the scales.
    pub fn weights(&mut self, shape: &[usize], steps: &[f32], coding: &Coding) -> String {
        let (data_type, scales) =
            (if let Coding::Bias(_) = coding { INT32 } else { INT8 }, coding.scales());
        let each = if scales.len() > 1 { &shape[..1] } else { &[] };
        let levels = self.initializer(shape, data_type, coding.bytes(steps));
        let zeros = self.initializer(each, data_type, coding.bytes(&vec![0.0; scales.len()]));
        let scales = self.floats(aview1(scales).into_shape_with_order(each).expect("one for each"));
        self.op_with(
            "DequantizeLinear",
            &[&levels, &scales, &zeros],
            vec![Attribute::of_int("axis", 0)],
        )
    }

    fn initializer(&mut self, shape: &[usize], data_type: i32, raw_data: Vec<u8>) -> String {
        let (name, dims) = (self.fresh_name("constant"), signed(shape));
        self.graph.initializer.push(Initializer { dims, data_type, name: name.clone(), raw_data });
        name
    }
}
