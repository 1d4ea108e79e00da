//! The layers that each wrap one op, apart from the convolutions and the norms.

use super::convolution::{bias_for, on_tape, weight};
use super::{Activation, Layer};
use crate::error::Result;
use crate::geometry::{Pair, Window, window_setters};
use crate::parameter::FileLayout;
use crate::{Parameter, Var, module};

/// A matrix product over the last axis, with a bias.
#[derive(Clone, Debug)]
#[must_use]
pub struct Linear {
    /// `[in, out]`.
    pub weight: Parameter,
    /// One value for each output.
    pub bias: Option<Parameter>,
}

impl Linear {
    /// A layer from `inputs` features to `outputs`.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        let weight = weight(&[inputs, outputs], FileLayout::Matrix);
        Self { bias: Some(bias_for(&weight)), weight }
    }

    /// Leaves the bias out.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

module!(Linear { weight, bias });

impl Layer for Linear {
    fn forward(&self, input: Var) -> Result<Var> {
        let (matrix, bias) = on_tape(&input, &self.weight, &self.bias)?;
        input.linear(&matrix, bias.as_ref())
    }
}

macro_rules! pool {
    ($name:ident, $op:ident) => {
        #[doc = concat!("[`Var::", stringify!($op), "`]. It starts with a stride equal to the window, and no padding.")]
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $name {
            window: Window,
        }

        impl $name {
            /// `window` is one number, or `[rows, columns]`.
            pub fn new(window: impl Into<Pair>) -> Self {
                let size = window.into();
                Self { window: Window::new(size).stride(size) }
            }

            window_setters!(window);
        }

        without_parameters!($name, |layer, input| input.$op(layer.window));
    };
}

macro_rules! without_parameters {
    ($name:ty, |$layer:pat_param, $input:ident| $forward:expr) => {
        module!($name {});

        impl Layer for $name {
            fn forward(&self, $input: Var) -> Result<Var> {
                let $layer = self;
                $forward
            }
        }
    };
}

pool!(MaxPool2d, max_pool2d);
pool!(AvgPool2d, avg_pool2d);

/// [`Var::global_avg_pool`], which gives `[batch, channels]`.
#[derive(Clone, Copy, Debug)]
pub struct GlobalAvgPool;

/// [`Var::flatten`].
#[derive(Clone, Copy, Debug)]
pub struct Flatten;

/// [`Var::reshape`] to this shape for each image of the batch.
#[derive(Clone, Debug)]
pub struct Reshape(pub Vec<usize>);

/// [`Var::dropout`] at this rate.
#[derive(Clone, Copy, Debug)]
pub struct Dropout(pub f32);

/// [`Var::stochastic_depth`] at this rate.
#[derive(Clone, Copy, Debug)]
pub struct StochasticDepth(pub f32);

/// [`Var::gelu`].
#[derive(Clone, Copy, Debug)]
pub struct Gelu;

/// [`Var::leaky_relu`] with this slope.
#[derive(Clone, Copy, Debug)]
pub struct LeakyRelu(pub f32);

/// [`Var::tanh`].
#[derive(Clone, Copy, Debug)]
pub struct Tanh;

/// [`Var::softmax`].
#[derive(Clone, Copy, Debug)]
pub struct Softmax;

/// [`Var::channel_shuffle`] of this many groups.
#[derive(Clone, Copy, Debug)]
pub struct ChannelShuffle(pub usize);

/// Makes each side of an image this many times as long.
#[derive(Clone, Copy, Debug)]
pub enum Upsample {
    /// By [`Var::resize_nearest`].
    Nearest(usize),
    /// By [`Var::resize_bilinear`].
    Bilinear(usize),
}

without_parameters!(Gelu, |_, input| input.gelu());
without_parameters!(LeakyRelu, |&LeakyRelu(slope), input| input.leaky_relu(slope));
without_parameters!(Tanh, |_, input| input.tanh());
without_parameters!(Softmax, |_, input| input.softmax());
without_parameters!(ChannelShuffle, |&ChannelShuffle(groups), input| input.channel_shuffle(groups));
without_parameters!(Upsample, |&layer, input| {
    let (Upsample::Nearest(factor) | Upsample::Bilinear(factor)) = layer;
    let size =
        [1, 2].map(|axis| input.shape().get(axis).map_or(1, |side| side.saturating_mul(factor)));
    match layer {
        Upsample::Nearest(_) => input.resize_nearest(size),
        Upsample::Bilinear(_) => input.resize_bilinear(size),
    }
});
without_parameters!(Activation, |&activation, input| input.activate(activation));
without_parameters!(GlobalAvgPool, |_, input| input.global_avg_pool());
without_parameters!(Flatten, |_, input| input.flatten());
without_parameters!(Dropout, |&Dropout(rate), input| input.dropout(rate));
without_parameters!(StochasticDepth, |&StochasticDepth(rate), input| input.stochastic_depth(rate));
without_parameters!(Reshape, |Reshape(each), input| {
    let shape: Vec<usize> = input.shape().iter().take(1).chain(each).copied().collect();
    input.reshape(&shape)
});
