//! The exported file's structure. `tools/parity/run export` runs it in ONNX Runtime.

use mobigrad::cost::Cost;
use mobigrad::model::{Description, Preprocessing, export_onnx};
use mobigrad::ndarray::{Array2, ArrayViewD, ArrayViewMutD};
use mobigrad::nn::{Layer, Module};
use mobigrad::ops::Op;
use mobigrad::{Error, Pass, Result, Var};
use prost::Message;
use tempfile::NamedTempFile;

use crate::{assert_fails, small};

#[derive(Message)]
struct Model {
    #[prost(message, required, tag = "7")]
    graph: Graph,
    #[prost(map = "string, string", tag = "14")]
    metadata: std::collections::HashMap<String, String>,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "4")]
    op: String,
}

#[test]
fn a_weight_that_is_nan_is_not_exported() -> Result<()> {
    let ((network, description), folder) = (small(3, 0)?, tempfile::tempdir().unwrap());
    network.select("blocks.1.0.bn2.running_var")?[0].set(mobigrad::ndarray::arr1(&[-1.0; 16]))?;
    let result = export_onnx(&network, &description, folder.path().join("model.onnx"));
    assert_fails(result, &["blocks.1.0.conv_dw", "NaN"]);
    Ok(())
}

#[test]
fn it_has_the_labels_and_preprocessing_and_no_batch_norm() -> Result<()> {
    let (file, (network, description)) = (NamedTempFile::new().unwrap(), small(3, 0)?);
    export_onnx(&network, &description, &file)?;
    let Model { graph, metadata } = Model::decode(&std::fs::read(&file).unwrap()[..]).unwrap();
    let json = |key: &str| serde_json::from_str::<serde_json::Value>(&metadata[key]).unwrap();
    assert_eq!(json("labels"), serde_json::json!(description.classes));
    assert_eq!(json("preprocessing")["size"], serde_json::json!([12, 10]));

    let count = |op: &str| graph.nodes.iter().filter(|node| node.op == op).count();
    // The stem, the stages in order, and the head.
    assert_eq!(count("Conv"), 1 + 2 + (3 + 2) + 2 + (4 + 3) + 1 + 1);
    // The average pool's zeros, which OpenCV would not count as an attribute.
    assert_eq!(count("Pad"), 1);
    // A norm that was not folded would be a `Sub`.
    assert_eq!(["Sub", "Transpose"].map(count), [0, 0]);
    Ok(())
}

pub struct Function(pub fn(Var) -> Result<Var>);

mobigrad::module!(Function {});

impl Layer for Function {
    fn forward(&self, images: Var) -> Result<Var> {
        self.0(images.global_avg_pool()?)
    }
}

#[test]
fn what_onnx_cannot_hold_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let description = Description::hand_written(vec!["a".into()], Preprocessing::plain([2, 2], 1));
    let export = |function| export_onnx(&Function(function), &description, folder.path().join("m"));
    assert_fails(export(|x| &x * x.clone().mean_squared_error(&x)?), &["mean_squared_error"]);
    assert_fails(export(|x| x.clone().scale(x.shape()[0] as f32)), &["batch size"]);
    assert_fails(export(|x| &x + x.tape().input(Array2::ones([x.shape()[0], 1]))), &["batch size"]);
    assert_fails(export(|x| Var::concat(&[x.clone(), x])), &["[2, 2]", "class names"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// An op that is never computed, and is exported as this.
struct Exported(fn(Var) -> Result<Var>);

impl Op for Exported {
    fn name(&self) -> &'static str {
        "own"
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(inputs[0].to_vec())
    }

    fn forward(&self, _: &[ArrayViewD<f32>], _: ArrayViewMutD<f32>) {}

    fn backward(&self, _: usize, _: &[ArrayViewD<f32>], _: ArrayViewD<f32>, _: ArrayViewMutD<f32>) {
    }

    fn cost(&self, _: Pass, _: &[&[usize]]) -> Cost {
        Cost::default()
    }

    fn export(&self, inputs: &[Var]) -> Result<Var> {
        self.0(inputs[0].clone())
    }
}

#[test]
fn a_custom_op_is_exported_as_it_says() -> Result<()> {
    let file = NamedTempFile::new().unwrap();
    let description = Description::hand_written(vec!["a".into()], Preprocessing::plain([2, 2], 1));
    let export = |function| export_onnx(&Function(function), &description, &file);
    export(|x| Var::apply(Exported(|x| x.exp()?.tanh()), &[x]))?;
    let nodes = Model::decode(&std::fs::read(&file).unwrap()[..]).unwrap().graph.nodes;
    assert!(
        Vec::from_iter(nodes.iter().map(|node| &*node.op)).ends_with(&["Exp", "Tanh", "Identity"])
    );
    assert_fails(export(|x| Var::apply(Exported(Var::sum), &[x])), &["own", "gives shape []"]);
    assert_fails(
        export(|x| Var::apply(Exported(|_| Err(Error::Invalid("no way".into()))), &[x])),
        &["own: no way"],
    );
    Ok(())
}
