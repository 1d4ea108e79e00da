//! Turns each node of a simplified trace into TFLite ops, at a batch of 1. The same ops serve float
//! and int8.

use std::collections::HashMap;

use ndarray::{ArrayViewD, arr0};

use super::schema::{Code, Fused, Options, Type};
use super::subgraph::{Operator, Subgraph, Value};
use super::table::Field::{Byte, Float};
use crate::error::{Result, ensure};
use crate::export::metadata::INPUT;
use crate::export::{Coding, Trace, plain};
use crate::graph::{Binary, Op, Reduction, Unary};
use crate::kernels::{Activation, Grid};

const MOST_AXES: usize = 5;

pub fn lower(trace: &Trace) -> Result<Subgraph> {
    let mut lowering = Lowering {
        trace,
        file: Subgraph::default(),
        places: HashMap::new(),
        clamps: trace.fused_clamps(),
        id: 0,
    };
    let input = lowering.activation(trace.shape(0, 1), lowering.grid());
    lowering.file.values[input].name = INPUT.to_owned();
    lowering.places.insert(0, input);
    for id in trace.ops() {
        lowering.id = id;
        let place = lowering.node().map_err(|error| error.within(&trace.graph[id].title()))?;
        lowering.places.insert(id, place);
    }
    for (name, id) in &trace.outputs {
        lowering.id = *id;
        let mut place = lowering.value(*id)?;
        // Each output needs a tensor of its own, which an op writes.
        if place == input
            || lowering.file.values[place].data.is_some()
            || lowering.file.outputs.contains(&place)
        {
            place = lowering.reshape(place, trace.shape(*id, 1));
        }
        lowering.file.values[place].name = name.clone();
        lowering.file.outputs.push(place);
    }
    Ok(lowering.file)
}

/// Its methods take and return places among the file's values.
pub struct Lowering<'a> {
    pub trace: &'a Trace,
    pub file: Subgraph,
    places: HashMap<usize, usize>,
    clamps: Vec<Option<usize>>,
    /// The node that is being lowered.
    pub id: usize,
}

impl Lowering<'_> {
    fn node(&mut self) -> Result<usize> {
        let (node, shape) = (&self.trace.graph[self.id], self.shape());
        ensure!(
            shape.len() <= MOST_AXES && !shape.contains(&0),
            "it gives shape {shape:?}, and TFLite takes up to {MOST_AXES} axes, none of them empty"
        );
        let x = self.value(node.inputs[0])?;
        Ok(match &node.op {
            Op::Conv(geometry) => self.convolution(x, geometry, 1)?,
            Op::GroupedConv { geometry, groups } => self.convolution(x, geometry, *groups)?,
            Op::ConvTranspose(geometry) => self.conv_transpose(x, geometry)?,
            Op::MatMul => self.on_inputs(Code::BATCH_MAT_MUL, Vec::new())?,
            Op::MaxPool(geometry) => self.pool(Code::MAX_POOL_2D, x, geometry),
            Op::AvgPool(geometry) => self.pool(Code::AVERAGE_POOL_2D, x, geometry),
            Op::GlobalAvgPool => self.reduce(x, Reduction::Mean, &[1, 2]),
            Op::Activation(activation) => self.activate(x, *activation),
            Op::Unary(op) => self.unary(x, *op),
            Op::Binary(op) => self.binary(*op)?,
            Op::Reduce { reduction, axes } => {
                self.reduce(x, *reduction, &Vec::from_iter(axes.clone()))
            }
            Op::Softmax => self.emit(Code::SOFTMAX, &[x], vec![Float(1.0)]),
            Op::LogSoftmax => self.emit(Code::LOG_SOFTMAX, &[x], Vec::new()),
            Op::Reshape => self.reshape(x, shape),
            Op::Permute(axes) => self.permute(x, axes),
            Op::Concat { axis } => self.on_one_grid(Code::CONCATENATION, vec![(*axis).into()])?,
            Op::Slice { axis, range } => {
                let mut start = vec![0; shape.len()];
                start[*axis] = range.start;
                let whole = &self.file.values[x].shape;
                ensure!(range.end <= whole[*axis], "a batch of 1 has no positions {range:?}");
                let [start, size] = [start, shape].map(|numbers| self.integers(&numbers));
                self.emit(Code::SLICE, &[x, start, size], Vec::new())
            }
            Op::Pad(zeros) => self.pad(x, zeros, None),
            Op::Resize(resampling) => self.resize(x, *resampling),
            Op::Placeholder
            | Op::Constant(_)
            | Op::Parameter(_)
            | Op::Broadcast
            | Op::Opaque(_)
            | Op::Linear
            | Op::BatchNorm { .. }
            | Op::LayerNorm { .. }
            | Op::GroupNorm { .. } => unreachable!("no op of a simplified trace"),
        })
    }

    fn activate(&mut self, x: usize, activation: Activation) -> usize {
        let code = match activation {
            _ if self.is_fused() => return x,
            Activation::Rounded(grid) if self.grid().is_none() => {
                let levels = self.on_grid(x, Some(grid));
                return self.emit(Code::DEQUANTIZE, &[levels], Vec::new());
            }
            Activation::Rounded(grid) => return self.on_grid(x, Some(grid)),
            Activation::Relu => Code::RELU,
            // TFLite Micro's cannot change a scale.
            Activation::Relu6 => {
                let x = self.on_grid(x, self.grid());
                return self.emit(Code::RELU6, &[x], Vec::new());
            }
            Activation::HardSwish => Code::HARD_SWISH,
            Activation::Sigmoid => Code::LOGISTIC,
            Activation::Identity | Activation::HardSigmoid | Activation::Silu => {
                unreachable!("no op of a simplified trace")
            }
        };
        self.emit(code, &[x], Vec::new())
    }

    fn unary(&mut self, x: usize, op: Unary) -> usize {
        let (code, options) = match op {
            Unary::Clamp { low, high } => return self.clamp(x, low, high),
            Unary::Scale(factor) => {
                let factor =
                    self.scalar(factor, self.grid().map(|_| Grid::covering(factor, factor)));
                return self.emit(Code::MUL, &[x, factor], Vec::new());
            }
            Unary::Plain(op) => (plain::forms(op).tflite, Vec::new()),
            Unary::Gelu => (Code::GELU, Vec::new()),
            Unary::LeakyRelu { slope } => (Code::LEAKY_RELU, vec![Float(slope)]),
        };
        self.emit(code, &[x], options)
    }

    fn clamp(&mut self, x: usize, low: f32, high: f32) -> usize {
        let (grid, mut limits) = (self.grid(), vec![(Code::MAXIMUM, low), (Code::MINIMUM, high)]);
        if self.is_fused() {
            // An int8 output ends where its grid does.
            limits.drain(..if grid.is_some() { 2 } else { 1 });
        }
        let x = self.on_grid(x, grid);
        limits.into_iter().filter(|(_, limit)| limit.is_finite()).fold(x, |x, (code, limit)| {
            let limit = self.scalar(limit, grid);
            self.emit(code, &[x, limit], Vec::new())
        })
    }

    fn binary(&mut self, op: Binary) -> Result<usize> {
        let fused = vec![Byte(self.fused() as u8)];
        match op {
            Binary::Add => self.on_inputs(Code::ADD, fused),
            Binary::Divide => self.on_inputs(Code::DIV, fused),
            Binary::Multiply => self.on_inputs(Code::MUL, fused),
            Binary::Subtract => self.on_inputs(Code::SUB, fused),
            Binary::Maximum => self.on_one_grid(Code::MAXIMUM, Vec::new()),
            Binary::Minimum => self.on_one_grid(Code::MINIMUM, Vec::new()),
        }
    }

    fn reduce(&mut self, x: usize, reduction: Reduction, axes: &[usize]) -> usize {
        let (code, axes) = (
            if reduction == Reduction::Mean { Code::MEAN } else { Code::SUM },
            self.integers(axes),
        );
        self.emit(code, &[x, axes], Vec::new())
    }

    pub fn reshape(&mut self, x: usize, shape: Vec<usize>) -> usize {
        let sizes = self.integers(&shape);
        self.emit_moved(Code::RESHAPE, &[x, sizes], Vec::new(), shape)
    }

    pub fn permute(&mut self, x: usize, axes: &[usize]) -> usize {
        let shape = axes.iter().map(|&axis| self.file.values[x].shape[axis]).collect();
        let axes = self.integers(axes);
        self.emit_moved(Code::TRANSPOSE, &[x, axes], Vec::new(), shape)
    }

    /// Pads with `fill`, or else with zeros.
    pub fn pad(&mut self, x: usize, counts: &[[usize; 2]], fill: Option<f32>) -> usize {
        let sizes = self.file.values[x].shape.iter().zip(counts);
        let shape = sizes.map(|(size, [before, after])| size + before + after).collect();
        let mut inputs = vec![x, self.integers(counts.as_flattened())];
        self.file.values[inputs[1]].shape = vec![counts.len(), 2];
        inputs.extend(fill.map(|fill| self.scalar(fill, self.grid_of(x))));
        self.emit_moved(
            if fill.is_some() { Code::PAD_V2 } else { Code::PAD },
            &inputs,
            Vec::new(),
            shape,
        )
    }

    fn inputs(&mut self) -> Result<Vec<usize>> {
        self.trace.graph[self.id].inputs.iter().map(|&id| self.value(id)).collect()
    }

    fn on_inputs(&mut self, code: Code, options: Options) -> Result<usize> {
        let inputs = self.inputs()?;
        Ok(self.emit(code, &inputs, options))
    }

    /// For an op that cannot change a scale.
    fn on_one_grid(&mut self, code: Code, options: Options) -> Result<usize> {
        let inputs =
            Vec::from_iter(self.inputs()?.into_iter().map(|x| self.on_grid(x, self.grid())));
        Ok(self.emit(code, &inputs, options))
    }

    fn on_grid(&mut self, x: usize, grid: Option<Grid>) -> usize {
        if grid == self.grid_of(x) {
            return x;
        }
        let output = self.activation(self.file.values[x].shape.clone(), grid);
        self.operate(Code::QUANTIZE, &[x], Vec::new(), output)
    }

    /// The node's shape.
    pub fn shape(&self) -> Vec<usize> {
        self.trace.shape(self.id, 1)
    }

    /// The grid of the node's output, after any clamp that it takes in.
    fn grid(&self) -> Option<Grid> {
        self.trace.coding(self.clamps[self.id].unwrap_or(self.id))?.grid()
    }

    fn grid_of(&self, x: usize) -> Option<Grid> {
        self.file.values[x].coding.as_ref()?.grid()
    }

    /// The clamp that the node takes in.
    pub fn fused(&self) -> Fused {
        match self.clamps[self.id].map(|clamp| &self.trace.graph[clamp].op) {
            Some(Op::Activation(Activation::Relu6)) => Fused::Relu6,
            Some(_) => Fused::Relu,
            None => Fused::None,
        }
    }

    /// Whether the op before has taken the node in.
    fn is_fused(&self) -> bool {
        self.clamps[self.trace.graph[self.id].inputs[0]].is_some()
    }

    /// Adds an op with the node's shape and grid.
    pub fn emit(&mut self, code: Code, inputs: &[usize], options: Options) -> usize {
        let output = self.activation(self.shape(), self.grid());
        self.operate(code, inputs, options, output)
    }

    /// Adds an op that keeps the grid of its first input.
    pub fn emit_moved(
        &mut self,
        code: Code,
        inputs: &[usize],
        options: Options,
        shape: Vec<usize>,
    ) -> usize {
        let output = self.activation(shape, self.grid_of(inputs[0]));
        self.operate(code, inputs, options, output)
    }

    fn operate(&mut self, code: Code, inputs: &[usize], options: Options, output: usize) -> usize {
        let version = code.versions[usize::from(self.file.values[output].kind == Type::Int8)];
        self.file.operators.push(Operator {
            code,
            version,
            inputs: inputs.into(),
            output,
            options,
        });
        output
    }

    /// A node's value. A constant is written when it is first read.
    pub fn value(&mut self, id: usize) -> Result<usize> {
        if let Some(&place) = self.places.get(&id) {
            return Ok(place);
        }
        let (tensor, coding) =
            (self.trace.graph.known(id)?.expect("it has no inputs"), self.trace.coding(id));
        let tensor = coding.map_or(tensor.clone(), |coding| coding.steps(&tensor));
        let place = self.constant(tensor.view(), coding.cloned());
        self.places.insert(id, place);
        Ok(place)
    }

    /// With a coding, `values` are its [steps](Coding::steps).
    pub fn constant(&mut self, values: ArrayViewD<f32>, coding: Option<Coding>) -> usize {
        let ordered = values.as_standard_layout();
        let ordered = ordered.as_slice().expect("standard layout");
        let (kind, data) = match &coding {
            None => (Type::Float, ordered.iter().flat_map(|value| value.to_le_bytes()).collect()),
            Some(coding @ Coding::Bias(_)) => (Type::Int32, coding.bytes(ordered)),
            Some(coding) => (Type::Int8, coding.bytes(ordered)),
        };
        self.add(values.shape().into(), kind, coding, Some(data))
    }

    fn scalar(&mut self, value: f32, grid: Option<Grid>) -> usize {
        let (value, coding) = (arr0(value).into(), grid.map(Coding::Values));
        let value = coding.as_ref().map(|coding| coding.steps(&value)).unwrap_or(value);
        self.constant(value.view(), coding)
    }

    pub fn integers(&mut self, numbers: &[usize]) -> usize {
        let data = numbers.iter().flat_map(|&number| (number as i32).to_le_bytes()).collect();
        self.add(vec![numbers.len()], Type::Int32, None, Some(data))
    }

    fn activation(&mut self, shape: Vec<usize>, grid: Option<Grid>) -> usize {
        let kind = if grid.is_some() { Type::Int8 } else { Type::Float };
        self.add(shape, kind, grid.map(Coding::Values), None)
    }

    fn add(
        &mut self,
        shape: Vec<usize>,
        kind: Type,
        coding: Option<Coding>,
        data: Option<Vec<u8>>,
    ) -> usize {
        let place = self.file.values.len();
        let name = format!("{}/{place}", self.trace.graph[self.id].layer);
        self.file.values.push(Value { name, shape, kind, coding, scaled_axis: 0, data });
        place
    }
}
