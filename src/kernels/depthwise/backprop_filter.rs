//! The filter gradient. The window slides over the input while a block of the output gradient stays
//! in registers. Each task sums its rows, and the tasks' sums are added in order.

use super::sweep::{Accumulation, Sweep};
use crate::geometry::Geometry;
use crate::kernels::convolution::FilterGrad;
use crate::kernels::fusion::{Source, Sums};
use crate::kernels::parallel::pieces;
use crate::kernels::simd::{Simd, Vector, vectorized};

pub fn backprop_filter(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    FilterGrad { input, destination }: FilterGrad,
) -> Sums {
    let accumulation = Accumulation { fixed: output_grad, filter_grad: destination };
    Sweep::new(geometry, geometry.forward_walks(), &input).run(simd, None, Some(accumulation))
}

/// The reverse of [`pack`](super::pack).
pub(super) fn unpack(simd: Simd, geometry: &Geometry, packed: &[f32], filter: &mut [f32]) {
    let (taps, channels) = (geometry.taps(), geometry.out_channels);
    vectorized!(simd, |v| for vector in pieces(0..channels, v.width()) {
        for tap in 0..taps {
            let from = &packed[vector.start * taps + tap * v.width()..][..v.width()];
            v.write(v.read(from, v.zero()), &mut filter[tap * channels..][vector.clone()]);
        }
    });
}
