//! Convolutions, pools and norms.

use ndarray::{ArrayD, aview1};

use super::lowering::{Lowered, Lowering, Order};
use super::proto::{Attribute, signed};
use crate::error::Result;
use crate::geometry::{Axis, Connectivity, Geometry};
use crate::graph::{Node, NormAffine};
use crate::kernels::Simd;
use crate::model::Arrangement;
use crate::parameter::FileLayout;
use crate::{Parameter, Tensor};

/// From `[rows, columns, in, out]`.
const TO_ONNX_FILTER: [usize; 4] = [3, 2, 0, 1];

impl Lowering<'_> {
    pub fn convolution(&mut self, node: &Node, geometry: &Geometry, groups: usize) -> Lowered {
        let (layout, groups) = match geometry.connectivity {
            Connectivity::Dense => (FileLayout::Dense, groups),
            Connectivity::Depthwise => (FileLayout::Depthwise, geometry.in_channels),
        };
        self.filtered("Conv", node, layout, geometry, Attribute::of_int("group", groups))
    }

    pub fn conv_transpose(&mut self, node: &Node, geometry: &Geometry) -> Lowered {
        // The last rows or columns, which no window reaches.
        let unreached = [geometry.rows, geometry.columns].map(|axis: Axis| {
            axis.input + axis.pad_before + axis.pad_after
                - (axis.output - 1) * axis.stride
                - axis.span()
        });
        let attribute = Attribute::of_ints("output_padding", &unreached);
        self.filtered("ConvTranspose", node, FileLayout::Dense, geometry, attribute)
    }

    fn filtered(
        &mut self,
        op: &str,
        node: &Node,
        layout: FileLayout,
        geometry: &Geometry,
        own: Attribute,
    ) -> Lowered {
        let mut operands = vec![
            self.value(node.inputs[0], Order::ChannelsFirst)?,
            self.filter(node.inputs[1], layout)?,
        ];
        operands.extend(node.inputs.get(2).map(|&bias| self.value(bias, Order::Ours)).transpose()?);
        let dilations =
            Attribute::of_ints("dilations", &[geometry.rows.dilation, geometry.columns.dilation]);
        let attributes = window(geometry).into_iter().chain([dilations, own]).collect();
        let operands: Vec<_> = operands.iter().map(String::as_str).collect();
        Ok((self.onnx.op_with(op, &operands, attributes), Order::ChannelsFirst))
    }

    /// ONNX lays filters out as PyTorch does.
    fn filter(&mut self, id: usize, layout: FileLayout) -> Result<String> {
        let arrangement = Arrangement::new(layout, &self.trace.graph[id].shape);
        if let Some(filter) = self.trace.graph.known(id)? {
            let (shape, coding) = (&arrangement.file_shape, self.trace.coding(id));
            let values = coding.map_or(filter.clone(), |coding| coding.steps(&filter));
            let values = arrangement.to_file(Simd::detect()?, values.as_slice());
            return Ok(match coding {
                Some(coding) => self.onnx.weights(shape, &values, coding),
                None => self.onnx.floats(Tensor::new(shape, values)?.view()),
            });
        }
        let (filter, shape) =
            (self.value(id, Order::Ours)?, [2, 3, 1, 0].map(|axis| arrangement.file_shape[axis]));
        let filter = self.onnx.reshape(&filter, &signed(&shape));
        Ok(self.onnx.transpose(&filter, &TO_ONNX_FILTER))
    }

    pub fn linear(&mut self, node: &Node) -> Lowered {
        self.with_inputs(node, Order::Ours, |onnx, inputs| match inputs {
            [_, _, _] if node.shape.len() == 2 => onnx.op("Gemm", inputs),
            [input, matrix, bias] => {
                let product = onnx.op("MatMul", &[input, matrix]);
                onnx.op("Add", &[&product, bias])
            }
            _ => onnx.op("MatMul", inputs),
        })
    }

    pub fn max_pool(&mut self, node: &Node, geometry: &Geometry) -> Lowered {
        self.with_inputs(node, Order::ChannelsFirst, |onnx, x| {
            onnx.op_with("MaxPool", x, window(geometry).into())
        })
    }

    pub fn avg_pool(&mut self, node: &Node, geometry: &Geometry) -> Lowered {
        self.with_inputs(node, Order::ChannelsFirst, |onnx, x| {
            let (mut input, [top, bottom, left, right]) = (x[0].to_owned(), geometry.padding());
            // OpenCV 4 ignores `count_include_pad`, so the zeros are an op of their own.
            if top + bottom + left + right > 0 {
                let pads = onnx.integers(&signed(&[0, 0, top, left, 0, 0, bottom, right]));
                input = onnx.op("Pad", &[&input, &pads]);
            }
            let [kernel, strides, _] = window(geometry);
            onnx.op_with("AveragePool", &[&input], vec![kernel, strides])
        })
    }

    pub fn global_avg_pool(&mut self, node: &Node) -> Lowered {
        self.with_inputs(node, Order::ChannelsFirst, |onnx, x| {
            let means = onnx.op("GlobalAveragePool", x);
            onnx.op("Flatten", &[&means])
        })
    }

    pub fn batch_norm(
        &mut self,
        node: &Node,
        mean: &Parameter,
        variance: &Parameter,
        epsilon: f32,
    ) -> Lowered {
        let (mean, variance) = (mean.value()?, variance.value()?);
        let inverse = NormAffine::inverse_deviation(variance.as_slice(), epsilon);
        let terms = [("Sub", mean.as_slice()), ("Mul", &inverse)];
        let mut value = self.value(node.inputs[0], Order::ChannelsFirst)?;
        for (op, values) in terms {
            let values = self.onnx.floats(aview1(values).into_dyn());
            value = self.by_channel(op, node, &value, values);
        }
        self.scaled_and_shifted(node, value)
    }

    /// An instance norm of each group as one channel.
    pub fn group_norm(&mut self, id: usize, groups: usize, epsilon: f32) -> Lowered {
        let node = &self.trace.graph[id];
        let input = self.value(node.inputs[0], Order::ChannelsFirst)?;
        let grouped = self.onnx.reshape(&input, &[0, groups as i64, -1]);
        let [ones, zeros] = [1.0, 0.0]
            .map(|value| self.onnx.floats(ArrayD::from_elem(&[groups][..], value).view()));
        let epsilon = vec![Attribute::of_float("epsilon", epsilon)];
        let normal =
            self.onnx.op_with("InstanceNormalization", &[&grouped, &ones, &zeros], epsilon);
        let normal =
            self.onnx.reshape(&normal, &Order::ChannelsFirst.arrange(&self.target_shape(id)?));
        self.scaled_and_shifted(node, normal)
    }

    /// The end of a norm, on a `value` that is channels-first.
    fn scaled_and_shifted(&mut self, node: &Node, mut value: String) -> Lowered {
        for (op, &id) in ["Mul", "Add"].into_iter().zip(&node.inputs[1..]) {
            let term = self.value(id, Order::Ours)?;
            value = self.by_channel(op, node, &value, term);
        }
        Ok((value, Order::ChannelsFirst))
    }

    fn by_channel(&mut self, op: &str, node: &Node, value: &str, term: String) -> String {
        let term = if node.shape.len() == 4 { self.onnx.reshape(&term, &[-1, 1, 1]) } else { term };
        self.onnx.op(op, &[value, &term])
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
