//! Every rule by which ops share a kernel. `docs/architecture.md` explains them.
//!
//! A [`Value`] or a [`Gradient`] leaves cheap work to its reader, and a convolution waits for the ops
//! that it can take in.

pub(crate) mod conv;
pub(crate) mod gate;
mod gradient;
mod norm;
pub(crate) mod pooling;
pub(crate) mod residual;
mod stored;
mod value;

pub(crate) use gradient::Gradient;
pub(crate) use norm::Norm;
pub use norm::RunningStatistics;
use stored::Stored;
pub(crate) use value::Value;
