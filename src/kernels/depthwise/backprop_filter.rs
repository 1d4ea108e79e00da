//! The filter gradient. The window slides over the input while a block of the output gradient stays
//! in registers. Each task sums its rows, and the tasks' sums are added in order.

use super::pass::{Accumulation, DepthwisePass};
use crate::geometry::Geometry;
use crate::kernels::convolution::FilterGrad;
use crate::kernels::fusion::{Source, Sums};
use crate::kernels::simd::Simd;

/// # Safety
/// The operands fit `geometry`, as `convolution::backward` checks.
pub unsafe fn backprop_filter(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    FilterGrad { input, destination }: FilterGrad,
) -> Sums {
    let accumulation = Accumulation { fixed: output_grad, filter_grad: destination };
    let pass = DepthwisePass::new(simd, geometry, geometry.forward_walks(), &input);
    // SAFETY: the caller's promise.
    unsafe { pass.run(None, Some(accumulation)) }
}
