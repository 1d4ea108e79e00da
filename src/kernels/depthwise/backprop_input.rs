//! The input gradient. The window slides over the output gradient, with its own taps for each
//! remainder of the input position modulo the stride, so nothing is scattered.

use super::packing::pack;
use super::pass::{Accumulation, Correlation, DepthwisePass};
use crate::geometry::Geometry;
use crate::kernels::convolution::{FilterGrad, InputGrad};
use crate::kernels::fusion::{Source, Sums};
use crate::kernels::simd::Simd;

/// The filter gradient is the same windows times the input, so one pass can compute both.
///
/// # Safety
/// The operands fit `geometry`, as `convolution::backward` checks.
pub unsafe fn backprop_input(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    InputGrad { filter, sink }: InputGrad,
    mut filter_grad: Option<FilterGrad>,
) -> Sums {
    let walks = geometry.backward_walks();
    let packed = &pack(simd, geometry, &walks[1], filter, None);
    let summed_channels = geometry.out_channels / geometry.in_channels;
    let accumulation = filter_grad
        .as_mut()
        .map(|grad| Accumulation { fixed: &grad.input, filter_grad: grad.destination });
    let pass = DepthwisePass::new(simd, geometry, walks, output_grad);
    let correlation = Correlation { packed, bias: None, summed_channels };
    // SAFETY: the caller's promise.
    unsafe { pass.run(Some((correlation, sink)), accumulation) }
}
