//! The kernels on `ndarray` views.

mod convolution;
mod layout;
mod max_pool;

pub use convolution::Convolution;
pub use layout::{Element, Layout, zeros};
pub use max_pool::MaxPool;
