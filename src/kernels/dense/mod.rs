//! Dense and 1x1 convolution, as matrix products whose left operand is addressed through tables.
//!
//! Element `(i, k)` of the left operand is at `rows[i] + depth[k]`. One micro-kernel thus reads a
//! plain matrix, its transpose, or the windows of a padded band of an image, with no im2col copy.

mod backprop_filter;
mod backprop_input;
mod dots;
mod forward;
mod indirect_gemm;
mod pairs;
mod panels;
mod patches;
mod steps;
mod tile;

pub(super) use backprop_filter::backprop_filter;
pub(super) use backprop_input::backprop_input;
pub(super) use forward::{forward, gated, pack};
