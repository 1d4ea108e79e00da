//! The vectorised, threaded kernels. [`Convolution`] and [`MaxPool`] run them on `ndarray` views,
//! with no tape. The tape's ops call the same code.
//!
//! They run on the current rayon pool, and give the same bits at any thread count.

mod arrays;
pub(crate) mod chain;
pub(crate) mod channels;
pub(crate) mod columns;
pub(crate) mod convolution;
mod dense;
mod depthwise;
pub(crate) mod dropout;
pub(crate) mod elementwise;
pub(crate) mod expansion;
pub(crate) mod flat;
pub(crate) mod formulas;
pub(crate) mod fusion;
pub(crate) mod grouped;
pub(crate) mod loss;
pub(crate) mod matmul;
pub(crate) mod max_pool;
pub(crate) mod memory;
pub(crate) mod norms;
pub(crate) mod parallel;
mod partials;
mod planner;
mod precision;
mod prefetch;
mod probe;
pub(crate) mod rearrange;
pub(crate) mod reduce;
pub(crate) mod rehearsal;
pub(crate) mod resize;
mod simd;
pub(crate) mod softmax;
mod stream;
pub(crate) mod transpose;
pub(crate) mod update;

pub use arrays::{Convolution, Element, Layout, MaxPool, zeros};
pub use fusion::Activation;
pub(crate) use fusion::Grid;
pub use precision::Precision;
pub(crate) use precision::{Values, ValuesMut};
pub use probe::Machine;
pub use simd::Simd;
pub(crate) use simd::{Floats, Vector};

pub use crate::geometry::Padding;
