//! The ops whose form is the same in any order of axes.

use super::builder::Builder;
use super::proto::Attribute;
use crate::export::plain;
use crate::graph::{Binary, Unary};
use crate::kernels::Activation;

pub fn activation(onnx: &mut Builder, activation: Activation, x: &str) -> String {
    match activation {
        Activation::Identity => x.to_owned(),
        Activation::Relu => onnx.op("Relu", &[x]),
        Activation::Relu6 => clip(onnx, x, 0.0, 6.0),
        Activation::HardSigmoid => with_alpha(onnx, "HardSigmoid", x, 1.0 / 6.0),
        Activation::HardSwish => onnx.op("HardSwish", &[x]),
        Activation::Rounded(grid) => onnx.rounded(x, grid),
        Activation::Sigmoid => onnx.op("Sigmoid", &[x]),
        Activation::Silu => {
            let gate = onnx.op("Sigmoid", &[x]);
            onnx.op("Mul", &[x, &gate])
        }
    }
}

pub fn unary(onnx: &mut Builder, op: Unary, x: &str) -> String {
    match op {
        Unary::Clamp { low, high } => clip(onnx, x, low, high),
        Unary::Plain(op) => onnx.op(plain::forms(op).onnx, &[x]),
        Unary::Gelu => gelu(onnx, x),
        Unary::LeakyRelu { slope } => with_alpha(onnx, "LeakyRelu", x, slope),
        Unary::Scale(factor) => with_scalar(onnx, "Mul", x, factor),
    }
}

pub fn binary(op: Binary) -> &'static str {
    match op {
        Binary::Add => "Add",
        Binary::Divide => "Div",
        Binary::Maximum => "Max",
        Binary::Minimum => "Min",
        Binary::Multiply => "Mul",
        Binary::Subtract => "Sub",
    }
}

fn clip(onnx: &mut Builder, x: &str, low: f32, high: f32) -> String {
    let [low, high] = [low, high].map(|bound| onnx.scalar(bound));
    onnx.op("Clip", &[x, &low, &high])
}

fn with_alpha(onnx: &mut Builder, op: &str, x: &str, alpha: f32) -> String {
    onnx.op_with(op, &[x], vec![Attribute::of_float("alpha", alpha)])
}

fn with_scalar(onnx: &mut Builder, op: &str, x: &str, scalar: f32) -> String {
    let scalar = onnx.scalar(scalar);
    onnx.op(op, &[x, &scalar])
}

/// Our operator set has no `Gelu`, and runtimes fuse this pattern into theirs.
fn gelu(onnx: &mut Builder, x: &str) -> String {
    let scaled = with_scalar(onnx, "Div", x, std::f32::consts::SQRT_2);
    let erf = onnx.op("Erf", &[&scaled]);
    let gate = with_scalar(onnx, "Add", &erf, 1.0);
    let doubled = onnx.op("Mul", &[x, &gate]);
    with_scalar(onnx, "Mul", &doubled, 0.5)
}
