//! Runs a trace on a tape, in the ops that devices have. On a shape-only tape that simplifies it.

use std::ops::Range;

use ndarray::{Array1, Array4, ArrayD};

use super::{Trace, plain};
use crate::error::{Result, invalid};
use crate::geometry::{Connectivity, Geometry, Padding, Window};
use crate::graph::{Binary, NormAffine, Op, Reduction, Resampling, Unary};
use crate::kernels::Activation;
use crate::{Tape, Var};

/// The name of the node that [`Gates::Apart`] adds.
pub const GATE_FILTER: &str = "gate's filter";

/// The form of hard-swish and SiLU, each of which is `x * gate(x)`.
#[derive(Clone, Copy, PartialEq)]
pub enum Gates {
    Whole,
    /// The gate reads `x` through a depthwise 1x1 filter, which can undo a scale of each channel.
    Apart,
}

/// A node that is about to run. A constant runs for each op that reads it.
pub struct Step<'a> {
    pub id: usize,
    pub inputs: Vec<Var>,
    pub tape: &'a Tape,
    trace: &'a Trace,
    batch: usize,
    gates: Gates,
}

impl Step<'_> {
    pub fn run(self) -> Result<Var> {
        self.trace.apply(self.id, self.inputs, self.tape, self.batch, self.gates)
    }
}

impl Trace {
    /// The outputs for `pixels`, where `each` gives the value of each node in turn.
    pub fn replay(
        &self,
        pixels: Var,
        gates: Gates,
        each: &mut dyn FnMut(Step) -> Result<Var>,
    ) -> Result<Vec<Var>> {
        let (tape, batch, mut unread) = (pixels.tape().clone(), pixels.shape()[0], self.reads());
        let mut run =
            |id, inputs| each(Step { id, inputs, tape: &tape, trace: self, batch, gates });
        let mut values = vec![None; unread.len()];
        values[0] = Some(run(0, vec![pixels])?);
        let (ops, outputs) = (self.ops(), self.output_ids());
        let lists = ops.iter().map(|&id| (Some(id), &self.graph[id].inputs));
        let mut operands = Vec::new();
        for (reader, ids) in lists.chain([(None, &outputs)]) {
            for &id in ids {
                unread[id] -= 1;
                // The last reader takes the value, so that it can fuse and its memory is freed.
                let value = if unread[id] == 0 { values[id].take() } else { values[id].clone() };
                operands.push(value.map_or_else(|| run(id, Vec::new()), Ok)?);
            }
            if let Some(id) = reader {
                values[id] = Some(run(id, std::mem::take(&mut operands))?);
            }
        }
        Ok(operands)
    }

    /// Runs node `id`. Norms, linear layers, SiLU and hard-sigmoid become simpler ops, each
    /// convolution gets a bias, and an average pool or a transposed convolution has no padding.
    pub(super) fn apply(
        &self,
        id: usize,
        inputs: Vec<Var>,
        tape: &Tape,
        batch: usize,
        gates: Gates,
    ) -> Result<Var> {
        let (op, shape, mut inputs) =
            (&self.graph[id].op, self.shape(id, batch), inputs.into_iter());
        let Some(x) = inputs.next() else {
            return Ok(tape.input(self.graph.known(id)?.expect("it has no inputs")));
        };
        let rest = inputs.as_slice();
        let bias = || {
            let zeros = || tape.input(Array1::zeros(self.graph[id].channels()));
            rest.get(1).cloned().unwrap_or_else(zeros)
        };
        match op {
            Op::Placeholder | Op::Constant(_) | Op::Parameter(_) | Op::Broadcast => Ok(x),
            Op::Conv(geometry) => match geometry.connectivity {
                Connectivity::Dense => x.conv2d(&rest[0], Some(&bias()), window(geometry)),
                Connectivity::Depthwise => {
                    x.depthwise_conv2d(&rest[0], Some(&bias()), window(geometry))
                }
            },
            Op::GroupedConv { geometry, groups } => {
                x.grouped_conv2d(&rest[0], Some(&bias()), *groups, window(geometry))
            }
            Op::ConvTranspose(geometry) => conv_transpose(x, rest[0].clone(), geometry),
            Op::Linear if self.graph.all_known(&self.graph[id].inputs[1..])?.is_some() => {
                let filter = rest[0].clone().reshape(&[&[1, 1], rest[0].shape()].concat())?;
                let rows = shape.iter().rev().skip(1).product();
                let pixels = x.reshape(&[rows, 1, 1, filter.shape()[2]])?;
                pixels.conv2d(&filter, Some(&bias()), Window::new(1))?.reshape(&shape)
            }
            Op::Linear => x.matmul(&rest[0])? + bias(),
            Op::MatMul => x.matmul(&rest[0]),
            Op::MaxPool(geometry) => x.max_pool2d(window(geometry)),
            Op::AvgPool(geometry) => {
                let [top, bottom, left, right] = geometry.padding();
                let padded = pad(x, &[[0, 0], [top, bottom], [left, right], [0, 0]])?;
                padded.avg_pool2d(window(geometry).padding(Padding::Valid))
            }
            Op::GlobalAvgPool => x.global_avg_pool(),
            Op::BatchNorm { mean, variance, epsilon } => {
                let inverse = NormAffine::inverse_deviation(variance.value()?.as_slice(), *epsilon);
                let scale = (&rest[0] * tape.input(Array1::from(inverse)))?;
                let shift = (&rest[1] - (&scale * tape.input(mean.value()?))?)?;
                by_channel(x, scale, shift)
            }
            Op::LayerNorm { epsilon } => {
                let (&channels, leading) = shape.split_last().expect("it has channels");
                let rows = x.reshape(&[leading.iter().product(), 1, 1, channels])?;
                by_channel(
                    standardized(rows, *epsilon)?.reshape(&shape)?,
                    rest[0].clone(),
                    rest[1].clone(),
                )
            }
            Op::GroupNorm { groups, epsilon } => {
                let (pixels, channels) =
                    (shape[1..shape.len() - 1].iter().product(), shape[shape.len() - 1]);
                let grouped = x.reshape(&[shape[0], pixels, *groups, channels / groups])?;
                by_channel(
                    standardized(grouped, *epsilon)?.reshape(&shape)?,
                    rest[0].clone(),
                    rest[1].clone(),
                )
            }
            Op::Activation(activation) => activate(x, *activation, gates),
            Op::Unary(op) => unary(x, *op),
            Op::Binary(op) => binary(x, *op, &rest[0]),
            Op::Reduce { reduction, axes } => reduce(x, *reduction, axes.clone()),
            Op::Softmax => x.softmax(),
            Op::LogSoftmax => x.log_softmax(),
            Op::Reshape => x.reshape(&shape),
            Op::Permute(axes) => x.permute(axes),
            Op::Concat { axis } => Var::concat_along(&[&[x], rest].concat(), *axis),
            Op::Slice { axis, range } => x.slice(*axis, range.clone()),
            Op::Pad(zeros) => x.pad(zeros),
            Op::Resize(Resampling::Nearest) => x.resize_nearest([shape[1], shape[2]]),
            Op::Resize(Resampling::Bilinear) => x.resize_bilinear([shape[1], shape[2]]),
            Op::Opaque(cause) => Err(invalid!("{cause}")),
        }
    }
}

fn window(geometry: &Geometry) -> Window {
    let axes = [geometry.rows, geometry.columns];
    Window {
        size: axes.map(|axis| axis.window),
        stride: axes.map(|axis| axis.stride),
        dilation: axes.map(|axis| axis.dilation),
        padding: Padding::Explicit(geometry.padding()),
    }
}

fn pad(x: Var, zeros: &[[usize; 2]]) -> Result<Var> {
    if zeros.as_flattened().iter().all(|&count| count == 0) { Ok(x) } else { x.pad(zeros) }
}

/// The positions in `range` of `axis`, with zeros where it reaches past the end.
fn framed(x: Var, axis: usize, range: Range<usize>) -> Result<Var> {
    let mut zeros = vec![[0, 0]; x.shape().len()];
    zeros[axis][1] = range.end.saturating_sub(x.shape()[axis]);
    let x = pad(x, &zeros)?;
    if range.len() == x.shape()[axis] { Ok(x) } else { x.slice(axis, range) }
}

fn conv_transpose(x: Var, mut filter: Var, geometry: &Geometry) -> Result<Var> {
    let Geometry { rows, columns, in_channels, out_channels, .. } = *geometry;
    if rows.dilation * columns.dilation > 1 {
        let taps =
            filter.reshape(&[rows.window, 1, columns.window, 1, in_channels * out_channels])?;
        let gaps = [0, rows.dilation - 1, 0, columns.dilation - 1, 0].map(|gap| [0, gap]);
        let [high, wide] = [rows, columns].map(|axis| axis.window * axis.dilation);
        let spread = taps.pad(&gaps)?.reshape(&[high, wide, in_channels, out_channels])?;
        filter = spread.slice(0, 0..rows.span())?.slice(1, 0..columns.span())?;
    }
    let whole =
        x.conv_transpose2d(&filter, None, Window::new(1).stride([rows.stride, columns.stride]))?;
    [(1, rows), (2, columns)].into_iter().try_fold(whole, |x, (place, axis)| {
        framed(x, place, axis.pad_before..axis.pad_before + axis.input)
    })
}

/// `x * scale + shift`. As a filter, each channel's scale keeps its precision in int8.
fn by_channel(x: Var, scale: Var, shift: Var) -> Result<Var> {
    match *x.shape() {
        [_, _, _, channels] => {
            x.depthwise_conv2d(&scale.reshape(&[1, 1, channels, 1])?, Some(&shift), Window::new(1))
        }
        _ => (x * scale)? + shift,
    }
}

/// Gives `[images, pixels, groups, channels]` a mean of 0 and a variance of 1 in each group.
fn standardized(x: Var, epsilon: f32) -> Result<Var> {
    let [images, pixels, groups] = [0, 1, 2].map(|axis| x.shape()[axis]);
    let mean = |x: Var| {
        let x = if pixels > 1 { x.mean_axis(1)? } else { x };
        let last = x.shape().len() - 1;
        x.mean_axis(last)?.reshape(&[images, 1, groups, 1])
    };
    let centred = (&x - mean(x.clone())?)?;
    &centred / mean((&centred * &centred)?)?.shift(epsilon)?.sqrt()?
}

fn activate(x: Var, activation: Activation, gates: Gates) -> Result<Var> {
    let is_apart = gates == Gates::Apart && x.shape().len() == 4;
    let filtered = |scale, shift| {
        let (tape, channels) = (x.tape(), x.shape()[3]);
        let filter = tape.input(Array4::from_elem([1, 1, channels, 1], scale));
        let bias = tape.input(ArrayD::from_elem(&[channels][..], shift));
        x.clone().depthwise_conv2d(&filter, Some(&bias), Window::new(1))
    };
    match activation {
        Activation::HardSigmoid => x.scale(1.0 / 6.0)?.shift(0.5)?.clamp(0.0, 1.0),
        Activation::HardSwish if is_apart => &x * filtered(1.0 / 6.0, 0.5)?.clamp(0.0, 1.0)?,
        Activation::Silu if is_apart => &x * filtered(1.0, 0.0)?.sigmoid()?,
        Activation::Silu => &x * x.clone().sigmoid()?,
        Activation::Identity
        | Activation::Relu
        | Activation::Relu6
        | Activation::HardSwish
        | Activation::Rounded(_)
        | Activation::Sigmoid => x.activate(activation),
    }
}

fn unary(x: Var, op: Unary) -> Result<Var> {
    match op {
        Unary::Clamp { low, high } => x.clamp(low, high),
        Unary::Plain(op) => (plain::forms(op).run)(x),
        Unary::Gelu => x.gelu(),
        Unary::LeakyRelu { slope } => x.leaky_relu(slope),
        Unary::Scale(factor) => x.scale(factor),
    }
}

fn binary(a: Var, op: Binary, b: &Var) -> Result<Var> {
    match op {
        Binary::Add => a + b,
        Binary::Divide => a / b,
        Binary::Maximum => a.maximum(b),
        Binary::Minimum => a.minimum(b),
        Binary::Multiply => a * b,
        Binary::Subtract => a - b,
    }
}

fn reduce(x: Var, reduction: Reduction, axes: Range<usize>) -> Result<Var> {
    let shape = x.shape().to_vec();
    let merged =
        [&shape[..axes.start], &[shape[axes.clone()].iter().product()], &shape[axes.end..]];
    let x = x.reshape(&merged.concat())?;
    match reduction {
        Reduction::Mean => x.mean_axis(axes.start),
        Reduction::Sum => x.sum_axis(axes.start),
    }
}
