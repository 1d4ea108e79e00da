use super::Layer;
use crate::error::Result;
use crate::geometry::{Padding, Pair, Window, window_setters};
use crate::parameter::FileLayout;
use crate::{Init, Parameter, Role, Var, module};

/// A dense convolution. It starts with stride 1, [`Padding::Centered`] and no bias.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv2d {
    /// `[rows, columns, in / groups, out]`.
    pub weight: Parameter,
    /// One value for each output channel.
    pub bias: Option<Parameter>,
    window: Window,
    inputs: usize,
    groups: usize,
}

impl Conv2d {
    /// `kernel` is one number, or `[rows, columns]`.
    pub fn new(inputs: usize, outputs: usize, kernel: impl Into<Pair>) -> Self {
        let window = Window::new(kernel).padding(Padding::Centered);
        Self {
            weight: filter(window, inputs, outputs, FileLayout::Dense),
            bias: None,
            window,
            inputs,
            groups: 1,
        }
    }

    window_setters!(window; dilation);

    /// Makes it a [grouped](Var::grouped_conv2d) convolution.
    pub fn groups(self, groups: usize) -> Self {
        let (inputs, outputs) = (self.inputs.div_ceil(groups.max(1)), self.weight.shape()[3]);
        let weight = filter(self.window, inputs, outputs, FileLayout::Dense);
        Self { bias: self.bias.map(|_| bias_for(&weight)), weight, groups, ..self }
    }

    /// Adds a bias.
    pub fn bias(self) -> Self {
        Self { bias: Some(bias_for(&self.weight)), ..self }
    }
}

/// A depthwise convolution. It starts with a depth multiplier of 1, stride 1,
/// [`Padding::Centered`] and no bias.
#[derive(Clone, Debug)]
#[must_use]
pub struct DepthwiseConv2d {
    /// `[rows, columns, channels, depth_multiplier]`.
    pub weight: Parameter,
    /// One value for each output channel.
    pub bias: Option<Parameter>,
    window: Window,
}

impl DepthwiseConv2d {
    /// `kernel` is one number, or `[rows, columns]`.
    pub fn new(channels: usize, kernel: impl Into<Pair>) -> Self {
        let window = Window::new(kernel).padding(Padding::Centered);
        Self { weight: filter(window, channels, 1, FileLayout::Depthwise), bias: None, window }
    }

    window_setters!(window; dilation);

    /// Sets the number of output channels for each input channel.
    pub fn depth_multiplier(self, multiplier: usize) -> Self {
        let weight = filter(self.window, self.weight.shape()[2], multiplier, FileLayout::Depthwise);
        Self { bias: self.bias.map(|_| bias_for(&weight)), weight, ..self }
    }

    /// Adds a bias.
    pub fn bias(self) -> Self {
        Self { bias: Some(bias_for(&self.weight)), ..self }
    }
}

/// A [transposed](Var::conv_transpose2d) convolution. It starts with stride 1, no bias, and
/// [`Padding::Same`], with which each side grows by the stride.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvTranspose2d {
    /// `[rows, columns, out, in]`.
    pub weight: Parameter,
    /// One value for each output channel.
    pub bias: Option<Parameter>,
    window: Window,
}

impl ConvTranspose2d {
    /// `kernel` is one number, or `[rows, columns]`.
    pub fn new(inputs: usize, outputs: usize, kernel: impl Into<Pair>) -> Self {
        let window = Window::new(kernel).padding(Padding::Same);
        Self { weight: filter(window, outputs, inputs, FileLayout::Dense), bias: None, window }
    }

    window_setters!(window; dilation);

    /// Adds a bias.
    pub fn bias(self) -> Self {
        let (shape, [fan_in, _]) =
            (self.weight.shape(), fans(self.weight.shape(), FileLayout::Dense));
        Self {
            bias: Some(Parameter::new(&shape[2..3], Role::Bias, Init::for_fan_in(fan_in))),
            ..self
        }
    }
}

/// The inputs of each output channel, and the number of those channels.
fn fans(shape: &[usize], layout: FileLayout) -> [usize; 2] {
    let (inputs, outputs) =
        shape.split_at(if layout == FileLayout::Depthwise { 2 } else { shape.len() - 1 });
    [inputs, outputs]
        .map(|sizes| sizes.iter().fold(1usize, |product, &size| product.saturating_mul(size)))
}

fn filter(window: Window, inputs: usize, last: usize, layout: FileLayout) -> Parameter {
    weight(&[window.size[0], window.size[1], inputs, last], layout)
}

pub(super) fn weight(shape: &[usize], layout: FileLayout) -> Parameter {
    Parameter::with_layout(shape, Role::Weight, Init::for_fan_in(fans(shape, layout)[0]), layout)
}

pub(super) fn bias_for(weight: &Parameter) -> Parameter {
    let [inputs, outputs] = fans(weight.shape(), weight.layout());
    Parameter::new(&[outputs], Role::Bias, Init::for_fan_in(inputs))
}

/// A weight and a bias on the tape of `input`.
pub(super) fn on_tape(
    input: &Var,
    weight: &Parameter,
    bias: &Option<Parameter>,
) -> Result<(Var, Option<Var>)> {
    let tape = input.tape();
    Ok((tape.parameter(weight)?, bias.as_ref().map(|bias| tape.parameter(bias)).transpose()?))
}

module!(Conv2d { weight, bias });
module!(ConvTranspose2d { weight, bias });
module!(DepthwiseConv2d { weight, bias });

impl Layer for Conv2d {
    fn forward(&self, input: Var) -> Result<Var> {
        let (filter, bias) = on_tape(&input, &self.weight, &self.bias)?;
        match self.groups {
            1 => input.conv2d(&filter, bias.as_ref(), self.window),
            groups => input.grouped_conv2d(&filter, bias.as_ref(), groups, self.window),
        }
    }
}

impl Layer for DepthwiseConv2d {
    fn forward(&self, input: Var) -> Result<Var> {
        let (filter, bias) = on_tape(&input, &self.weight, &self.bias)?;
        input.depthwise_conv2d(&filter, bias.as_ref(), self.window)
    }
}

impl Layer for ConvTranspose2d {
    fn forward(&self, input: Var) -> Result<Var> {
        let (filter, bias) = on_tape(&input, &self.weight, &self.bias)?;
        input.conv_transpose2d(&filter, bias.as_ref(), self.window)
    }
}
