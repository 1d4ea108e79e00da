//! The kernels and the cost model, against naive loops and published values, on every vector path.

mod bad_input;
mod convolution;
mod cost_model;
mod max_pool;
mod naive;
mod placement;
mod published;
mod trial;
