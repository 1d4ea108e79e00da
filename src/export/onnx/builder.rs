//! Appends nodes and initializers to an ONNX graph, and names them.

use std::sync::Arc;

use ndarray::ArrayViewD;

use super::proto::{Attribute, FLOAT, Graph, INT64, Initializer, Node, signed};

/// Each method returns the name of the value that it adds.
#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// The layer that new names start with.
    pub layer: Arc<str>,
    /// The first layer with a value that is NaN.
    pub spoilt: Option<Arc<str>>,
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
        if ordered.clone().fold(false, |found, value| found | value.is_nan()) {
            self.spoilt.get_or_insert_with(|| self.layer.clone());
        }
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

    fn initializer(&mut self, shape: &[usize], data_type: i32, raw_data: Vec<u8>) -> String {
        let (name, dims) = (self.fresh_name("constant"), signed(shape));
        self.graph.initializer.push(Initializer { dims, data_type, name: name.clone(), raw_data });
        name
    }
}
