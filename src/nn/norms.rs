use super::{Layer, Module, Visitor};
use crate::error::Result;
use crate::ops::RunningStatistics;
use crate::{Init, Parameter, Role, Var, module};

/// A scale that starts at 1, and a shift that starts at 0.
fn scale_and_shift(channels: usize) -> [Parameter; 2] {
    [1.0, 0.0].map(|value| Parameter::new(&[channels], Role::Bias, Init::Constant(value)))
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
        let [weight, bias] = scale_and_shift(channels);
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

/// [Layer norm](Var::layer_norm) over the last axis.
#[derive(Clone, Debug)]
#[must_use]
pub struct LayerNorm {
    /// The scale.
    pub weight: Parameter,
    /// The shift.
    pub bias: Parameter,
    epsilon: f32,
}

impl LayerNorm {
    /// A norm with an epsilon of 1e-5.
    pub fn new(channels: usize) -> Self {
        let [weight, bias] = scale_and_shift(channels);
        Self { weight, bias, epsilon: 1e-5 }
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }
}

module!(LayerNorm { weight, bias });

impl Layer for LayerNorm {
    fn forward(&self, input: Var) -> Result<Var> {
        let [scale, shift] = [&self.weight, &self.bias].map(|it| input.tape().parameter(it));
        input.layer_norm(&scale?, &shift?, self.epsilon)
    }
}

/// [Group norm](Var::group_norm).
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupNorm {
    /// The scale.
    pub weight: Parameter,
    /// The shift.
    pub bias: Parameter,
    groups: usize,
    epsilon: f32,
}

impl GroupNorm {
    /// A norm with an epsilon of 1e-5.
    pub fn new(groups: usize, channels: usize) -> Self {
        let [weight, bias] = scale_and_shift(channels);
        Self { weight, bias, groups, epsilon: 1e-5 }
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }
}

module!(GroupNorm { weight, bias });

impl Layer for GroupNorm {
    fn forward(&self, input: Var) -> Result<Var> {
        let [scale, shift] = [&self.weight, &self.bias].map(|it| input.tape().parameter(it));
        input.group_norm(self.groups, &scale?, &shift?, self.epsilon)
    }
}
