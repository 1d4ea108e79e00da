//! The vectorised, threaded kernels. [`Convolution`] and [`MaxPool`] run them on `ndarray` views,
//! with no tape. The tape's ops call the same code.
//!
//! They run on the current rayon pool, and give the same bits at any thread count.

mod arrays;
pub(crate) mod chain;
pub(crate) mod columns;
pub(crate) mod convolution;
mod dense;
mod depthwise;
pub(crate) mod dropout;
pub(crate) mod elementwise;
pub(crate) mod flat;
pub(crate) mod fusion;
pub(crate) mod loss;
pub(crate) mod max_pool;
pub(crate) mod memory;
pub(crate) mod parallel;
mod partials;
mod prefetch;
mod probe;
pub(crate) mod reduce;
mod simd;
mod stream;
pub(crate) mod transpose;
pub(crate) mod update;

pub use arrays::{Convolution, Element, Layout, MaxPool, zeros};
pub use fusion::Activation;
pub use probe::Machine;
pub use simd::Simd;

pub use crate::geometry::Padding;
