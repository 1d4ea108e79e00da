//! Depthwise convolution, with channels in the vector lanes.
//!
//! Every [`pass`] goes once through memory, in order: a window slides over one tensor while the pass
//! writes, or reads in place, the pixels of another.

mod backprop_filter;
mod backprop_input;
mod block;
mod forward;
mod multiplier;
mod narrow;
mod packing;
mod pass;
mod task;
mod tiling;

pub(super) use backprop_filter::backprop_filter;
pub(super) use backprop_input::backprop_input;
pub(super) use forward::{forward, pack};
