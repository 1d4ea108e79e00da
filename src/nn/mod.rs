//! Layers and blocks, and the traits that make a struct of them a model.
//!
//! Parameters are named by their path, as in PyTorch, and the blocks use timm's names.

mod blocks;
mod convolution;
mod layers;
mod module;
mod sequential;

pub use blocks::{
    Block, DepthwiseSeparable, FusedInvertedResidual, InvertedResidual, SqueezeExcite,
    UniversalInvertedBottleneck,
};
pub use convolution::{Conv2d, DepthwiseConv2d};
pub use layers::{
    AvgPool2d, BatchNorm, Dropout, Flatten, GlobalAvgPool, Linear, MaxPool2d, Reshape,
    StochasticDepth,
};
pub(crate) use module::name_parameters;
pub use module::{Layer, Module, Visitor};
pub use sequential::Sequential;

pub use crate::geometry::Padding;
pub use crate::kernels::Activation;
