//! What a node does. Images are `[batch, rows, columns, channels]`, and a [`Geometry`] is that of one.

use std::ops::Range;

use super::Family;
use crate::geometry::{Connectivity, Geometry};
use crate::kernels::Activation;
use crate::{Parameter, Tensor};

#[derive(Clone, PartialEq)]
pub enum Op {
    /// A model's input, or other zeros whose size may follow the batch.
    Placeholder,
    Constant(Tensor),
    Parameter(Parameter),
    /// It reads the input, the filter and perhaps a bias, as does `Linear`.
    Conv(Geometry),
    /// The geometry is that of a dense convolution between the same tensors.
    GroupedConv {
        geometry: Geometry,
        groups: usize,
    },
    /// The geometry is that of the convolution from this op's output to its input.
    ConvTranspose(Geometry),
    Linear,
    MatMul,
    MaxPool(Geometry),
    AvgPool(Geometry),
    GlobalAvgPool,
    /// A norm reads the input, the scale and the shift.
    BatchNorm {
        mean: Parameter,
        variance: Parameter,
        epsilon: f32,
    },
    LayerNorm {
        epsilon: f32,
    },
    GroupNorm {
        groups: usize,
        epsilon: f32,
    },
    Activation(Activation),
    Unary(Unary),
    /// The operands broadcast.
    Binary(Binary),
    Reduce {
        reduction: Reduction,
        axes: Range<usize>,
    },
    /// Along the last axis.
    Softmax,
    LogSoftmax,
    /// It repeats axes of size 1, for an op that broadcasts.
    Broadcast,
    Reshape,
    Permute(Vec<usize>),
    Concat {
        axis: usize,
    },
    Slice {
        axis: usize,
        range: Range<usize>,
    },
    /// The zeros before and after each axis.
    Pad(Vec<[usize; 2]>),
    Resize(Resampling),
    /// An op that no exported file can hold, and why.
    Opaque(std::borrow::Cow<'static, str>),
}

/// A function of each element. An [`Activation`] is one that also fuses with a convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum Unary {
    Clamp { low: f32, high: f32 },
    Gelu,
    LeakyRelu { slope: f32 },
    Plain(Plain),
    Scale(f32),
}

/// One with no settings, which is one op in every format.
#[derive(Clone, Copy, PartialEq)]
pub enum Plain {
    Abs,
    Exp,
    Log,
    Sqrt,
    Tanh,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Binary {
    Add,
    Divide,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    Mean,
    Sum,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Resampling {
    /// Output `i` of `m` is input `floor(i * n / m)` of `n`.
    Nearest,
    /// Between the centres of the pixels, with no antialiasing.
    Bilinear,
}

impl Op {
    pub(crate) fn family(&self) -> Family {
        match self {
            Self::Conv(geometry) if geometry.connectivity == Connectivity::Depthwise => {
                Family::Depthwise
            }
            Self::Conv(geometry) if geometry.taps() == 1 => Family::Pointwise,
            Self::Linear | Self::MatMul => Family::Pointwise,
            Self::Conv(_) | Self::GroupedConv { .. } | Self::ConvTranspose(_) => Family::Dense,
            Self::MaxPool(_) | Self::AvgPool(_) | Self::GlobalAvgPool => Family::Pooling,
            Self::BatchNorm { .. } | Self::LayerNorm { .. } | Self::GroupNorm { .. } => {
                Family::Norm
            }
            Self::Placeholder
            | Self::Constant(_)
            | Self::Parameter(_)
            | Self::Activation(_)
            | Self::Unary(_)
            | Self::Binary(_)
            | Self::Reduce { .. }
            | Self::Softmax
            | Self::LogSoftmax
            | Self::Broadcast
            | Self::Reshape
            | Self::Permute(_)
            | Self::Concat { .. }
            | Self::Slice { .. }
            | Self::Pad(_)
            | Self::Resize(_)
            | Self::Opaque(_) => Family::Other,
        }
    }

    /// Whether its second input is a layer's parameter, after which it is named.
    pub(crate) fn has_weights(&self) -> bool {
        self.family().has_layer() && !matches!(self, Self::MatMul)
    }
}
