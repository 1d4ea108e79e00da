//! The layers that each wrap one op, apart from the convolutions.

use super::convolution::{bias_for, on_tape, weight};
use super::{Activation, Layer, Module, Visitor};
use crate::error::Result;
use crate::geometry::{Pair, Window, window_setters};
use crate::ops::RunningStatistics;
use crate::tape::FileLayout;
use crate::{Init, Parameter, Role, Var, module};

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

/// [Batch norm](Var::batch_norm) over the last axis.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// The scale.
    pub weight: Parameter,
    /// The shift.
    pub bias: Parameter,
    /// The running statistics, with the momentum and epsilon.
    pub statistics: RunningStatistics,
}

impl BatchNorm {
    /// A norm with PyTorch's defaults.
    pub fn new(channels: usize) -> Self {
        let [weight, bias] =
            [1.0, 0.0].map(|value| Parameter::new(&[channels], Role::Bias, Init::Constant(value)));
        Self { weight, bias, statistics: RunningStatistics::new(channels) }
    }

    /// Sets what is added to the variance.
    #[must_use]
    pub fn epsilon(mut self, epsilon: f32) -> Self {
        self.statistics.epsilon = epsilon;
        self
    }
}

impl Module for BatchNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.child("weight", &self.weight);
        visitor.child("bias", &self.bias);
        self.statistics.visit(visitor);
    }
}

impl Layer for BatchNorm {
    fn forward(&self, input: Var) -> Result<Var> {
        let (scale, shift) =
            (input.tape().parameter(&self.weight)?, input.tape().parameter(&self.bias)?);
        input.batch_norm(&scale, &shift, &self.statistics)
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

without_parameters!(Activation, |&activation, input| input.activate(activation));
without_parameters!(GlobalAvgPool, |_, input| input.global_avg_pool());
without_parameters!(Flatten, |_, input| input.flatten());
without_parameters!(Dropout, |&Dropout(rate), input| input.dropout(rate));
without_parameters!(StochasticDepth, |&StochasticDepth(rate), input| input.stochastic_depth(rate));
without_parameters!(Reshape, |Reshape(each), input| {
    let shape: Vec<usize> = input.shape().iter().take(1).chain(each).copied().collect();
    input.reshape(&shape)
});
