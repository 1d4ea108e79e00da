//! Max-pool with argmax, and the gradients that route by it.

mod argmax_grad;
mod flat;
mod forward;

pub(crate) use argmax_grad::argmax_grad;
pub(crate) use flat::{flat_argmax_grad, flat_argmax_grad_grad};
pub(crate) use forward::{Argmax, MaxPoolOptions, forward};

use super::simd::LINE;
use crate::geometry::Geometry;

/// A convolution's geometry has the same type, and would send these kernels out of bounds.
fn assert_is_pool(geometry: &Geometry) {
    assert_eq!(geometry.in_channels, geometry.out_channels);
    for axis in [&geometry.rows, &geometry.columns] {
        assert!(axis.dilation == 1 && axis.pad_before.max(axis.pad_after) < axis.window);
    }
}

/// The bytes in which the tape saves the winning tap of a window.
pub(crate) fn offset_bytes(geometry: &Geometry) -> usize {
    if geometry.taps() <= 256 { 1 } else { 4 }
}

/// The floats that hold all of a pool's offsets, and a vector of them to spare.
pub(crate) fn offsets_len(geometry: &Geometry) -> usize {
    ((geometry.output_len() + LINE) * offset_bytes(geometry)).div_ceil(4)
}

/// Runs `$body` over the channels in groups of `$count` vectors, a constant. Several at once spread
/// the cost of walking a window.
macro_rules! each_group {
    ($v:ident, $channels:expr, |$channel:ident, $lanes:ident, $count:ident| $body:expr) => {{
        let (mut $channel, end) = (0, $channels);
        each_group!($v, $channel, end, $lanes, $count, $body, 4 2 1);
        if $channel < end {
            const $count: usize = 1;
            let $lanes = $v.lanes(end - $channel);
            $body
        }
    }};
    ($v:ident, $channel:ident, $end:ident, $lanes:ident, $count:ident, $body:expr, $($size:literal)+) => {$(
        while $channel + $size * $v.width() <= $end {
            const $count: usize = $size;
            let $lanes = $v.lanes($v.width());
            $body;
            $channel += $size * $v.width();
        }
    )+};
}

use each_group;
