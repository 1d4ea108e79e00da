use serde::{Deserialize, Serialize};

use super::Grid;
use crate::kernels::simd::{Floats, Vector};

/// An elementwise nonlinearity. It is also a [`Layer`](crate::nn::Layer).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activation {
    /// `x`: no activation.
    #[default]
    #[serde(rename = "none")]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `min(max(x, 0), 6)`.
    Relu6,
    /// `relu6(x + 3) / 6`.
    HardSigmoid,
    /// `x * hard_sigmoid(x)`.
    HardSwish,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x * sigmoid(x)`.
    Silu,
    /// What [`Var::fake_quantize`](crate::Var::fake_quantize) does.
    #[doc(hidden)]
    #[serde(skip)]
    Rounded(Grid),
}

/// Evaluates `$body` with `$name` rebound to a constant or a grid, so that each activation gets its own loop.
/// A variable would not do: a closure captures it, and then holds the loops of all activations.
macro_rules! each_activation {
    ($name:ident, $body:expr) => {
        $crate::kernels::fusion::each_activation!(
            $name, $body, Identity Relu Relu6 HardSigmoid HardSwish Sigmoid Silu
        )
    };
    ($name:ident, $body:expr, $($variant:ident)+) => {
        match $name {
            $($crate::kernels::Activation::$variant => {
                #[expect(non_upper_case_globals)]
                const $name: $crate::kernels::Activation = $crate::kernels::Activation::$variant;
                $body
            })+
            $crate::kernels::Activation::Rounded($name) => $body,
        }
    };
}

pub(crate) use each_activation;

impl Activation {
    /// Whether it passes some range of values on as they are, and is flat outside it.
    pub(crate) fn only_clamps(self) -> bool {
        matches!(self, Self::Identity | Self::Relu | Self::Relu6)
    }

    #[inline(always)]
    pub(crate) fn apply<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        match self {
            Self::Identity => x,
            Self::Relu => x.at_least(x.v.zero()),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::HardSigmoid => hard_sigmoid(x),
            Self::HardSwish => x * hard_sigmoid(x),
            Self::Sigmoid => x.v.splat(1.0) / one_plus_exp_minus(x),
            Self::Silu => x / one_plus_exp_minus(x),
            Self::Rounded(grid) => grid.apply(x),
        }
    }

    /// The gradient at the input `x`, given the gradient at the output.
    #[inline(always)]
    pub(crate) fn backward<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        let v = x.v;
        let (zero, one) = (v.zero(), v.splat(1.0));
        match self {
            Self::Identity => gradient,
            Self::Rounded(grid) => grid.backward(x, gradient),
            Self::Relu => gradient.when(zero.lt(x), zero),
            Self::Relu6 => gradient.when(x.between(0.0, 6.0), zero),
            Self::HardSigmoid => (gradient * v.splat(1.0 / 6.0)).when(x.between(-3.0, 3.0), zero),
            Self::HardSwish => {
                let slope = x.mul_add(v.splat(1.0 / 3.0), v.splat(0.5));
                (gradient * slope.when(x.lt(v.splat(3.0)), one)).when(v.splat(-3.0).lt(x), zero)
            }
            Self::Sigmoid => {
                let sigmoid = one / one_plus_exp_minus(x);
                gradient * sigmoid * (one - sigmoid)
            }
            Self::Silu => {
                let sigmoid = one / one_plus_exp_minus(x);
                gradient * sigmoid * x.mul_add(one - sigmoid, one)
            }
        }
    }
}

#[inline(always)]
fn hard_sigmoid<V: Vector>(x: Floats<V>) -> Floats<V> {
    x.mul_add(x.v.splat(1.0 / 6.0), x.v.splat(0.5)).clamp(0.0, 1.0)
}

#[inline(always)]
fn one_plus_exp_minus<V: Vector>(x: Floats<V>) -> Floats<V> {
    x.v.splat(1.0) + (x * x.v.splat(-std::f32::consts::LOG2_E)).exp2()
}
