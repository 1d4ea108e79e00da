use super::function::signature;
use super::{Call, Function, check_per_channel, image_shape};
use crate::error::{Result, ensure, invalid};
use crate::geometry::{Connectivity, Geometry, Window};
use crate::graph::Op;
use crate::kernels::matmul::MatMul;
use crate::{Var, fusion};

impl Var {
    /// A dense convolution with a `[rows, columns, in, out]` filter, which sets the window's size.
    pub fn conv2d(self, filter: &Var, bias: Option<&Var>, window: Window) -> Result<Var> {
        let name = if matches!(filter.shape(), [1, 1, ..]) { "conv2d_1x1" } else { "conv2d" };
        self.convolve(name, Connectivity::Dense, filter, bias, window)
    }

    /// A depthwise convolution with a `[rows, columns, channels, depth_multiplier]` filter, which
    /// sets the window's size.
    pub fn depthwise_conv2d(self, filter: &Var, bias: Option<&Var>, window: Window) -> Result<Var> {
        self.convolve("depthwise_conv2d", Connectivity::Depthwise, filter, bias, window)
    }

    /// The last axis times an `[in, out]` matrix.
    pub fn linear(self, matrix: &Var, bias: Option<&Var>) -> Result<Var> {
        self.apply_filter(Linear, matrix, bias)
    }

    fn convolve(
        self,
        name: &'static str,
        connectivity: Connectivity,
        filter: &Var,
        bias: Option<&Var>,
        window: Window,
    ) -> Result<Var> {
        let geometry = filter_shape(filter).and_then(|shape| {
            Geometry::convolution(connectivity, image_shape(self.shape())?, shape, window)
        });
        self.apply_filter(Conv(name, Var::blame_layer(filter, name, geometry)?), filter, bias)
    }

    pub(super) fn apply_filter(
        self,
        op: impl Function,
        filter: &Var,
        bias: Option<&Var>,
    ) -> Result<Var> {
        match bias {
            Some(bias) => Var::apply(op, &[self, filter.clone(), bias.clone()]),
            None => Var::apply(op, &[self, filter.clone()]),
        }
    }
}

pub(super) fn filter_shape(filter: &Var) -> Result<[usize; 4]> {
    let shape = filter.shape();
    shape.try_into().map_err(|_| invalid!("the filter has shape {shape:?}, and must have 4 axes"))
}

/// `output`, if the bias among the `inputs` suits it.
pub(super) fn with_bias_checked(inputs: &[&[usize]], output: &[usize]) -> Result<Vec<usize>> {
    inputs
        .get(2)
        .map(|bias| check_per_channel("bias", bias, output[output.len() - 1]))
        .transpose()?;
    Ok(output.to_vec())
}

struct Conv(&'static str, Geometry);

impl Function for Conv {
    signature!(self, self.0, Op::Conv(self.1.of_one_image()), |inputs| {
        with_bias_checked(inputs, &self.1.output_shape())
    });

    fn forward(self, call: Call) -> Result<Var> {
        fusion::conv::convolve(call, self.1)
    }
}

struct Linear;

impl Linear {
    fn geometry(input: &[usize], matrix: &[usize]) -> Result<Geometry> {
        let (&[inputs, outputs], Some((&features, leading))) = (matrix, input.split_last()) else {
            return Err(invalid!(
                "cannot multiply {input:?} by {matrix:?}: they must be [.., in] and [in, out]"
            ));
        };
        ensure!(features == inputs, "input has {features} features, the layer expects {inputs}");
        Ok(MatMul::new(leading.iter().product(), inputs, outputs)?.0)
    }
}

impl Function for Linear {
    signature!(self, "linear", Op::Linear, |inputs| {
        let outputs = Self::geometry(inputs[0], inputs[1])?.out_channels;
        with_bias_checked(inputs, &[&inputs[0][..inputs[0].len() - 1], &[outputs]].concat())
    });

    fn forward(self, call: Call) -> Result<Var> {
        let geometry = Self::geometry(call.inputs[0].shape(), call.inputs[1].shape())?;
        fusion::conv::convolve(call, geometry)
    }
}
