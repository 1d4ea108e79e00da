//! Layers and blocks, and the traits that make a struct of them a model.
//!
//! Parameters are named by their path, as in PyTorch, and the blocks use timm's names.

mod blocks;
mod convolution;
mod layers;
mod module;
mod norms;
mod sequential;

pub use blocks::{
    Block, DepthwiseSeparable, FusedInvertedResidual, InvertedResidual, SqueezeExcite,
    UniversalInvertedBottleneck,
};
pub use convolution::{Conv2d, ConvTranspose2d, DepthwiseConv2d};
pub use layers::{
    AvgPool2d, ChannelShuffle, Dropout, Flatten, Gelu, GlobalAvgPool, LeakyRelu, Linear, MaxPool2d,
    Reshape, Softmax, StochasticDepth, Tanh, Upsample,
};
pub use module::{Layer, Model, Module, Visitor};
pub(crate) use module::{is_under, name_parameters};
pub use norms::{BatchNorm, GroupNorm, LayerNorm};
pub use sequential::Sequential;

pub use crate::geometry::Padding;
pub use crate::kernels::Activation;
