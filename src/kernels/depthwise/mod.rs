//! Depthwise convolution, with channels in the vector lanes.
//!
//! Every pass is one [`sweep`] in memory order: a window slides over one tensor while the pass
//! writes, or reads in place, the pixels of another.

mod backprop_filter;
mod backprop_input;
mod bands;
mod block;
mod fold;
mod forward;
mod narrow;
mod packing;
mod sweep;
mod task;

pub(super) use backprop_filter::backprop_filter;
pub(super) use backprop_input::backprop_input;
pub(super) use forward::{forward, pack};
