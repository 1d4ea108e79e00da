//! Dense and 1x1 convolution, as matrix products whose left operand is addressed through tables.
//!
//! Element `(i, k)` of the left operand is at `rows[i] + depth[k]`. One micro-kernel thus reads a
//! plain matrix, its transpose, or the windows of a padded band of an image, with no im2col copy.

mod backprop_filter;
mod backprop_input;
mod cut;
mod dots;
mod forward;
mod indirect_gemm;
mod pairs;
mod panels;
mod patches;
mod steps;
mod tile;
mod words;

pub(super) use backprop_filter::backprop_filter;
pub(super) use backprop_input::backprop_input;
pub(super) use forward::{forward, forward_path, gated, pack};

use super::{Precision, Simd};

/// The path for a product that sums over these `channels`. The dot product needs whole pairs of words,
/// and the kernel of [`dots`] has no use for it.
fn path_for(simd: Simd, channels: usize, takes_dots: bool) -> Simd {
    let suits = channels.is_multiple_of(4) && !takes_dots;
    if suits { simd } else { simd.multiplying(Precision::F32) }
}
