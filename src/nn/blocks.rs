//! The blocks of the MobileNet family.

use std::sync::OnceLock;

use super::{
    Activation, BatchNorm, Conv2d, DepthwiseConv2d, Layer, Module, Padding, Sequential, Visitor,
};
use crate::error::Result;
use crate::{Var, module};

/// Squeeze-and-excite: each channel of an image is scaled by a gate computed from all their means.
#[derive(Clone, Debug)]
#[must_use]
pub struct SqueezeExcite {
    conv_reduce: Conv2d,
    conv_expand: Conv2d,
    inner: Activation,
    gate: Activation,
}

impl SqueezeExcite {
    /// A gate through `reduced` channels, with MobileNetV3's ReLU and hard sigmoid.
    pub fn new(channels: usize, reduced: usize) -> Self {
        Self {
            conv_reduce: Conv2d::new(channels, reduced, 1).bias(),
            conv_expand: Conv2d::new(reduced, channels, 1).bias(),
            inner: Activation::Relu,
            gate: Activation::HardSigmoid,
        }
    }

    /// Sets the activation on the reduced channels, and the one that makes the gate.
    pub fn activations(self, inner: Activation, gate: Activation) -> Self {
        Self { inner, gate, ..self }
    }
}

module!(SqueezeExcite { conv_reduce, conv_expand });

impl Layer for SqueezeExcite {
    fn forward(&self, input: Var) -> Result<Var> {
        let means = input.clone().global_avg_pool()?;
        let shape = [means.shape()[0], 1, 1, means.shape()[1]];
        let reduced = self.conv_reduce.forward(means.reshape(&shape)?)?.activate(self.inner)?;
        input * self.conv_expand.forward(reduced)?.activate(self.gate)?
    }
}

/// What the four convolutional blocks share: their settings, and the residual around their body.
///
/// A block starts with a 3x3 kernel, stride 1, batch norm and ReLU6. Set it up before initialising
/// it, because each setter makes its parameters anew.
#[must_use]
pub struct Block<Kind> {
    kind: Kind,
    settings: Settings,
    body: OnceLock<Sequential>,
}

#[derive(Clone)]
pub struct Settings {
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
    padding: Padding,
    epsilon: f32,
    activation: Activation,
    has_norm: bool,
    squeeze_excite: Option<SqueezeExcite>,
    has_residual: bool,
    stochastic_depth: f32,
}

/// Lays out the body of one kind of block.
pub trait Recipe: Send + Sync {
    fn body(&self, settings: &Settings) -> Sequential;
}

impl<Kind> Block<Kind> {
    fn of(kind: Kind, inputs: usize, outputs: usize) -> Self {
        let settings = Settings {
            inputs,
            outputs,
            kernel: 3,
            stride: 1,
            padding: Padding::Centered,
            epsilon: 1e-5,
            activation: Activation::Relu6,
            has_norm: true,
            squeeze_excite: None,
            has_residual: true,
            stochastic_depth: 0.0,
        };
        Self { kind, settings, body: OnceLock::new() }
    }

    fn changed(mut self, change: impl FnOnce(&mut Kind, &mut Settings)) -> Self {
        change(&mut self.kind, &mut self.settings);
        Self { body: OnceLock::new(), ..self }
    }

    /// Sets the size of the spatial convolution.
    pub fn kernel(self, kernel: usize) -> Self {
        self.changed(|_, settings| settings.kernel = kernel)
    }

    /// Sets the stride.
    pub fn stride(self, stride: usize) -> Self {
        self.changed(|_, settings| settings.stride = stride)
    }

    /// Sets the padding of its spatial convolutions. It starts as [`Padding::Centered`].
    pub fn padding(self, padding: Padding) -> Self {
        self.changed(|_, settings| settings.padding = padding)
    }

    /// Sets the epsilon of its batch norms. It starts at 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        self.changed(|_, settings| settings.epsilon = epsilon)
    }

    /// Sets the activation. [`Activation::Identity`] switches it off.
    pub fn activation(self, activation: Activation) -> Self {
        self.changed(|_, settings| settings.activation = activation)
    }

    /// Switches batch norm off.
    pub fn without_norm(self) -> Self {
        self.changed(|_, settings| settings.has_norm = false)
    }

    /// Puts `gate` before the last 1x1 convolution.
    pub fn squeeze_excite(self, gate: SqueezeExcite) -> Self {
        self.changed(|_, settings| settings.squeeze_excite = Some(gate))
    }

    /// Whether the input is added to the output, where the stride is 1 and the channels stay the
    /// same. It starts on for every block but [`DepthwiseSeparable`].
    pub fn residual(self, has_residual: bool) -> Self {
        self.changed(|_, settings| settings.has_residual = has_residual)
    }

    /// Sets the rate at which training drops the body of a block that has a residual.
    pub fn stochastic_depth(self, rate: f32) -> Self {
        self.changed(|_, settings| settings.stochastic_depth = rate)
    }
}

impl<Kind: Recipe> Block<Kind> {
    fn body(&self) -> &Sequential {
        self.body.get_or_init(|| self.kind.body(&self.settings))
    }
}

impl<Kind: Recipe> Module for Block<Kind> {
    fn visit(&self, visitor: &mut Visitor) {
        self.body().visit(visitor);
    }
}

impl<Kind: Recipe> Layer for Block<Kind> {
    fn forward(&self, input: Var) -> Result<Var> {
        let Settings { inputs, outputs, stride, has_residual, stochastic_depth, .. } =
            self.settings;
        if has_residual && stride == 1 && inputs == outputs {
            self.body().forward(input.clone())?.stochastic_depth(stochastic_depth)? + input
        } else {
            self.body().forward(input)
        }
    }
}

/// A body under construction.
struct Body<'a> {
    settings: &'a Settings,
    layers: Sequential,
    channels: usize,
}

impl<'a> Body<'a> {
    fn new(settings: &'a Settings) -> Self {
        Self { settings, layers: Sequential::new(), channels: settings.inputs }
    }

    /// `names` are those of the convolution and of its norm.
    fn depthwise(self, names: [&str; 2], kernel: usize, stride: usize) -> Self {
        let (channels, padding) = (self.channels, self.settings.padding);
        let convolution = DepthwiseConv2d::new(channels, kernel).stride(stride).padding(padding);
        self.normed(names, convolution, channels)
    }

    fn dense(self, names: [&str; 2], outputs: usize, kernel: usize, stride: usize) -> Self {
        let padding = if kernel > 1 { self.settings.padding } else { Padding::Centered };
        let convolution =
            Conv2d::new(self.channels, outputs, kernel).stride(stride).padding(padding);
        self.normed(names, convolution, outputs)
    }

    fn normed(
        mut self,
        names: [&str; 2],
        convolution: impl Layer + 'static,
        channels: usize,
    ) -> Self {
        self.layers = self.layers.named(names[0], convolution);
        if self.settings.has_norm {
            let norm = BatchNorm::new(channels).epsilon(self.settings.epsilon);
            self.layers = self.layers.named(names[1], norm);
        }
        Self { channels, ..self }
    }

    fn activated(self) -> Self {
        Self { layers: self.layers.then(self.settings.activation), ..self }
    }

    /// The gate, if there is one, and the 1x1 convolution to the block's output.
    fn projected(mut self, names: [&str; 2]) -> Self {
        if let Some(gate) = &self.settings.squeeze_excite {
            self.layers = self.layers.named("se", gate.clone());
        }
        let outputs = self.settings.outputs;
        self.dense(names, outputs, 1, 1)
    }
}

/// MobileNetV1's block: a depthwise convolution, then a 1x1. See [`Block`] for its settings.
pub type DepthwiseSeparable = Block<Separable>;

pub struct Separable {
    is_linear: bool,
}

impl DepthwiseSeparable {
    /// A block from `inputs` channels to `outputs`.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self::of(Separable { is_linear: false }, inputs, outputs).residual(false)
    }

    /// Leaves out the activation after the 1x1, as MobileNetV2 and later networks do.
    pub fn linear_output(self) -> Self {
        self.changed(|kind, _| kind.is_linear = true)
    }
}

impl Recipe for Separable {
    fn body(&self, settings: &Settings) -> Sequential {
        let body =
            Body::new(settings).depthwise(["conv_dw", "bn1"], settings.kernel, settings.stride);
        let body = body.activated().projected(["conv_pw", "bn2"]);
        if self.is_linear { body.layers } else { body.activated().layers }
    }
}

/// MobileNetV2's block: a 1x1 expansion, a depthwise convolution and a linear 1x1. See [`Block`] for
/// its settings.
pub type InvertedResidual = Block<Inverted>;

pub struct Inverted(usize);

impl InvertedResidual {
    /// A block from `inputs` channels through `expanded` to `outputs`.
    pub fn new(inputs: usize, expanded: usize, outputs: usize) -> Self {
        Self::of(Inverted(expanded), inputs, outputs)
    }
}

impl Recipe for Inverted {
    fn body(&self, settings: &Settings) -> Sequential {
        let body = Body::new(settings).dense(["conv_pw", "bn1"], self.0, 1, 1).activated();
        let body = body.depthwise(["conv_dw", "bn2"], settings.kernel, settings.stride).activated();
        body.projected(["conv_pwl", "bn3"]).layers
    }
}

/// An inverted residual whose expansion and depthwise convolution are one dense convolution. See
/// [`Block`] for its settings.
pub type FusedInvertedResidual = Block<Fused>;

pub struct Fused(usize);

impl FusedInvertedResidual {
    /// A block from `inputs` channels through `expanded` to `outputs`.
    pub fn new(inputs: usize, expanded: usize, outputs: usize) -> Self {
        Self::of(Fused(expanded), inputs, outputs)
    }
}

impl Recipe for Fused {
    fn body(&self, settings: &Settings) -> Sequential {
        let body = Body::new(settings).dense(
            ["conv_exp", "bn1"],
            self.0,
            settings.kernel,
            settings.stride,
        );
        body.activated().projected(["conv_pwl", "bn2"]).layers
    }
}

/// MobileNetV4's block: an inverted residual with an optional depthwise convolution before the
/// expansion. A [kernel](Block::kernel) of 0 leaves out the one after it. The stride goes to the
/// last of the two. See [`Block`] for its settings.
pub type UniversalInvertedBottleneck = Block<Universal>;

pub struct Universal {
    expanded: usize,
    start_kernel: usize,
}

impl UniversalInvertedBottleneck {
    /// A block from `inputs` channels through `expanded` to `outputs`.
    pub fn new(inputs: usize, expanded: usize, outputs: usize) -> Self {
        Self::of(Universal { expanded, start_kernel: 0 }, inputs, outputs)
    }

    /// Sets the size of the depthwise convolution before the expansion. It starts at 0, for none.
    pub fn start_kernel(self, kernel: usize) -> Self {
        self.changed(|kind, _| kind.start_kernel = kernel)
    }
}

impl Recipe for Universal {
    fn body(&self, settings: &Settings) -> Sequential {
        let (mut body, mut stride) = (Body::new(settings), settings.stride);
        if self.start_kernel > 0 {
            let stride = if settings.kernel > 0 { 1 } else { std::mem::replace(&mut stride, 1) };
            body = body.depthwise(["dw_start.conv", "dw_start.bn"], self.start_kernel, stride);
        }
        let expansion_stride = if settings.kernel > 0 { 1 } else { stride };
        body = body
            .dense(["pw_exp.conv", "pw_exp.bn"], self.expanded, 1, expansion_stride)
            .activated();
        if settings.kernel > 0 {
            body =
                body.depthwise(["dw_mid.conv", "dw_mid.bn"], settings.kernel, stride).activated();
        }
        body.projected(["pw_proj.conv", "pw_proj.bn"]).layers
    }
}
