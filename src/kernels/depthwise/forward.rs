use super::packing;
use super::pass::{Correlation, DepthwisePass};
use crate::geometry::{Geometry, Walk};
use crate::kernels::convolution::PackedFilter;
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums};
use crate::kernels::memory::Buffer;
use crate::kernels::simd::Simd;

pub fn pack(simd: Simd, geometry: &Geometry, filter: &[f32], scale: Option<&PerChannel>) -> Buffer {
    packing::pack(simd, geometry, &Walk::forward(&geometry.columns), filter, scale)
}

/// # Safety
/// The operands fit `geometry`, as `convolution::forward` checks.
pub unsafe fn forward(
    geometry: &Geometry,
    input: &Source,
    filter: &PackedFilter,
    output: Sink,
) -> Sums {
    let correlation =
        Correlation { packed: &filter.weights, bias: filter.bias.as_ref(), summed_channels: 1 };
    let pass = DepthwisePass::new(filter.simd(), geometry, geometry.forward_walks(), input);
    // SAFETY: the caller's promise.
    unsafe { pass.run(Some((correlation, output)), None) }
}
