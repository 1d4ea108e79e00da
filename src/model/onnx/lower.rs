//! Turns each step of a trace into ONNX nodes.
//!
//! In the ONNX graph every value with four axes is channels-first, and any other is as it is here.

use std::ops::Range;

use ndarray::{ArrayD, aview1};

use super::builder::Builder;
use super::fold::deviations;
use super::proto::{Attribute, Graph, signed};
use super::trace::{FREE, Trace};
use crate::Tensor;
use crate::error::{Result, ensure, invalid};
use crate::geometry::{Connectivity, Geometry};
use crate::kernels::Simd;
use crate::model::Preprocessing;
use crate::model::layout::Arrangement;
use crate::tape::{Detail, FileLayout, Step};

const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
/// From `[rows, columns, in, out]`.
const TO_ONNX_FILTER: [usize; 4] = [3, 2, 0, 1];

/// The nodes from the value called `input` to the one called `output`.
pub fn lower(trace: &Trace, scaling: &Preprocessing, [input, output]: [&str; 2]) -> Result<Graph> {
    let mut lowering =
        Lowering { trace, onnx: Builder::default(), names: vec![None; trace.steps.len()] };
    let mut normalized = input.to_owned();
    for (op, values) in [("Sub", &scaling.mean), ("Div", &scaling.std)] {
        let values = aview1(values).into_shape_with_order([values.len(), 1, 1]).expect("same size");
        let values = lowering.onnx.floats(values.into_dyn());
        normalized = lowering.onnx.op(op, &[&normalized, &values]);
    }
    lowering.names[0] = Some(normalized);
    for (id, step) in trace.steps.iter().enumerate() {
        if trace.reads[id] > 0 && !step.inputs.is_empty() {
            lowering.onnx.layer = step.layer.clone();
            let place = format!("{} {}", step.layer, step.op);
            lowering.names[id] = Some(lowering.step(id).map_err(|e| e.within(place.trim()))?);
        }
    }
    let logits = lowering.value(trace.output)?;
    lowering.onnx.op("Identity", &[&logits]);
    if let Some(layer) = &lowering.onnx.spoilt {
        return Err(invalid!("a weight or statistic is NaN").within(layer));
    }
    let mut graph = lowering.onnx.graph;
    graph.node.last_mut().expect("just added").output = output.to_owned();
    Ok(graph)
}

struct Lowering<'a> {
    trace: &'a Trace,
    onnx: Builder,
    names: Vec<Option<String>>,
}

impl Lowering<'_> {
    fn step(&mut self, id: usize) -> Result<String> {
        let Step { op, inputs, shape, detail, .. } = &self.trace.steps[id];
        match (*op, detail) {
            (_, Detail::Opaque) => Err(invalid!("ONNX has no form for a custom op or a loss")),
            ("linear", _) => self.linear(id),
            ("max_pool2d" | "avg_pool2d", Detail::Window(geometry)) => {
                let (mut input, [top, bottom, left, right]) =
                    (self.value(inputs[0])?, geometry.padding());
                if *op == "max_pool2d" {
                    return Ok(self.onnx.op_with("MaxPool", &[&input], window(geometry).into()));
                }
                // OpenCV 4 ignores `count_include_pad`, so the zeros are an op of their own.
                if top + bottom + left + right > 0 {
                    let pads = self.onnx.integers(&signed(&[0, 0, top, left, 0, 0, bottom, right]));
                    input = self.onnx.op("Pad", &[&input, &pads]);
                }
                let [kernel, strides, _] = window(geometry);
                Ok(self.onnx.op_with("AveragePool", &[&input], vec![kernel, strides]))
            }
            (_, Detail::Window(geometry)) => self.convolution(inputs, geometry),
            (_, Detail::Statistics { mean, variance, epsilon }) => {
                let mean = self.onnx.floats(mean.value()?.view());
                let deviation = self.onnx.floats(deviations(variance, *epsilon)?.view());
                let (scale, shift) = (self.value(inputs[1])?, self.value(inputs[2])?);
                let mut value = self.value(inputs[0])?;
                let terms = [("Sub", mean), ("Div", deviation), ("Mul", scale), ("Add", shift)];
                for (op, mut term) in terms {
                    if shape.len() == 4 {
                        term = self.onnx.reshape(&term, &[FREE, 1, 1]);
                    }
                    value = self.onnx.op(op, &[&value, &term]);
                }
                Ok(value)
            }
            (_, Detail::Axes(axes)) => self.reduction(id, axes.clone()),
            (_, Detail::Factor(factor)) => {
                let (input, factor) = (self.value(inputs[0])?, self.onnx.scalar(*factor));
                Ok(self.onnx.op("Mul", &[&input, &factor]))
            }
            ("reshape", _) => self.reshape(inputs[0], id),
            _ => {
                let names = inputs.iter().map(|&id| self.value(id)).collect::<Result<Vec<_>>>()?;
                self.plain_op(
                    op,
                    &names.iter().map(String::as_str).collect::<Vec<_>>(),
                    shape.len(),
                )
            }
        }
    }

    /// An op that needs nothing but its inputs.
    fn plain_op(&mut self, op: &str, inputs: &[&str], rank: usize) -> Result<String> {
        let onnx = &mut self.onnx;
        Ok(match op {
            // Only `add` and `multiply` read one, and ONNX's broadcast for themselves.
            "broadcast" => inputs[0].to_owned(),
            "add" => onnx.op("Add", inputs),
            "subtract" => onnx.op("Sub", inputs),
            "multiply" => onnx.op("Mul", inputs),
            "concat" => {
                let axis = if rank == 4 { 1 } else { rank - 1 };
                onnx.op_with("Concat", inputs, vec![Attribute::of_int("axis", axis)])
            }
            "relu" => onnx.op("Relu", inputs),
            "relu6" => {
                let [low, high] = [0.0, 6.0].map(|bound| onnx.scalar(bound));
                onnx.op("Clip", &[inputs[0], &low, &high])
            }
            "hard_sigmoid" => {
                onnx.op_with("HardSigmoid", inputs, vec![Attribute::of_float("alpha", 1.0 / 6.0)])
            }
            "hard_swish" => onnx.op("HardSwish", inputs),
            "sigmoid" => onnx.op("Sigmoid", inputs),
            "silu" => {
                let gate = onnx.op("Sigmoid", inputs);
                onnx.op("Mul", &[inputs[0], &gate])
            }
            _ => return Err(invalid!("this op has no ONNX form")),
        })
    }

    fn convolution(&mut self, inputs: &[usize], geometry: &Geometry) -> Result<String> {
        let (layout, groups) = match geometry.connectivity {
            Connectivity::Dense => (FileLayout::Dense, 1),
            Connectivity::Depthwise => (FileLayout::Depthwise, geometry.in_channels),
        };
        // ONNX lays filters out as PyTorch does.
        let arrangement = Arrangement::new(layout, &geometry.filter_shape());
        let filter = match self.trace.known(inputs[1])? {
            Some(filter) => {
                let values = arrangement.to_file(Simd::detect()?, filter.as_slice());
                self.onnx.floats(Tensor::new(&arrangement.file_shape, values)?.view())
            }
            None => {
                let filter = self.channels_last(inputs[1])?;
                let shape = [2, 3, 1, 0].map(|axis| arrangement.file_shape[axis]);
                let filter = self.onnx.reshape(&filter, &signed(&shape));
                self.onnx.transpose(&filter, TO_ONNX_FILTER)
            }
        };
        let (input, bias) = (self.value(inputs[0])?, self.bias(inputs)?);
        let operands: Vec<_> = [&*input, &filter].into_iter().chain(bias.as_deref()).collect();
        let mut attributes = Vec::from(window(geometry));
        let dilations = [geometry.rows.dilation, geometry.columns.dilation];
        attributes.push(Attribute::of_ints("dilations", &dilations));
        attributes.push(Attribute::of_int("group", groups));
        Ok(self.onnx.op_with("Conv", &operands, attributes))
    }

    fn linear(&mut self, id: usize) -> Result<String> {
        let Step { inputs, shape, .. } = &self.trace.steps[id];
        let (input, matrix) = (self.channels_last(inputs[0])?, self.value(inputs[1])?);
        let output = match self.bias(inputs)? {
            Some(bias) if shape.len() == 2 => self.onnx.op("Gemm", &[&input, &matrix, &bias]),
            bias => {
                let product = self.onnx.op("MatMul", &[&input, &matrix]);
                bias.map(|bias| self.onnx.op("Add", &[&product, &bias])).unwrap_or(product)
            }
        };
        Ok(self.channels_first(output, id))
    }

    fn bias(&mut self, inputs: &[usize]) -> Result<Option<String>> {
        inputs.get(2).map(|&bias| self.value(bias)).transpose()
    }

    fn reduction(&mut self, id: usize, axes: Range<usize>) -> Result<String> {
        let Step { op, inputs, .. } = &self.trace.steps[id];
        if axes.is_empty() {
            return self.value(inputs[0]);
        }
        if *op == "global_avg_pool" {
            let input = self.value(inputs[0])?;
            let means = self.onnx.op("GlobalAveragePool", &[&input]);
            return Ok(self.onnx.op("Flatten", &[&means]));
        }
        let (input, axes) = (self.channels_last(inputs[0])?, axes.collect::<Vec<_>>());
        let mut attributes = vec![Attribute::of_int("keepdims", 0)];
        let output = if *op == "sum" {
            let axes = self.onnx.integers(&signed(&axes));
            self.onnx.op_with("ReduceSum", &[&input, &axes], attributes)
        } else {
            attributes.push(Attribute::of_ints("axes", &axes));
            self.onnx.op_with("ReduceMean", &[&input], attributes)
        };
        Ok(self.channels_first(output, id))
    }

    fn reshape(&mut self, from: usize, to: usize) -> Result<String> {
        let shape = &self.trace.shapes[to];
        ensure!(
            shape.iter().filter(|&&size| size == FREE).count() <= 1,
            "more than one axis follows the batch size"
        );
        let is_in_order = |shape: &[i64]| matches!(shape, [_, 1, 1, _] | [_, _, _, 1]);
        let input = if is_in_order(&self.trace.shapes[from]) {
            self.value(from)?
        } else {
            self.channels_last(from)?
        };
        if is_in_order(shape) {
            return Ok(self.onnx.reshape(&input, &TO_CHANNELS_FIRST.map(|axis| shape[axis])));
        }
        let output = self.onnx.reshape(&input, shape);
        Ok(self.channels_first(output, to))
    }

    /// The name of a step's value. A step without inputs is written when it is first read.
    fn value(&mut self, id: usize) -> Result<String> {
        if let Some(name) = &self.names[id] {
            return Ok(name.clone());
        }
        ensure!(!self.trace.shapes[id].contains(&FREE), "a constant changes with the batch size");
        let zeros = || ArrayD::zeros(&self.trace.steps[id].shape[..]).into();
        let tensor = self.trace.known(id)?.unwrap_or_else(zeros);
        let name = self.onnx.floats(match tensor.view() {
            view if view.ndim() == 4 => view.permuted_axes(&TO_CHANNELS_FIRST[..]),
            view => view,
        });
        Ok(self.names[id].insert(name).clone())
    }

    /// A step's value with its axes in our order.
    fn channels_last(&mut self, id: usize) -> Result<String> {
        let name = self.value(id)?;
        Ok(self.reordered(name, id, TO_CHANNELS_LAST))
    }

    /// Undoes [`Self::channels_last`] for the value of step `id`.
    fn channels_first(&mut self, name: String, id: usize) -> String {
        self.reordered(name, id, TO_CHANNELS_FIRST)
    }

    fn reordered(&mut self, name: String, id: usize, axes: [usize; 4]) -> String {
        if self.trace.shapes[id].len() == 4 { self.onnx.transpose(&name, axes) } else { name }
    }
}

fn window(geometry: &Geometry) -> [Attribute; 3] {
    let (Geometry { rows, columns, .. }, [top, bottom, left, right]) =
        (geometry, geometry.padding());
    [
        Attribute::of_ints("kernel_shape", &[rows.window, columns.window]),
        Attribute::of_ints("strides", &[rows.stride, columns.stride]),
        Attribute::of_ints("pads", &[top, left, bottom, right]),
    ]
}
