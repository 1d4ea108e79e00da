//! The passes of a convolution of either connectivity, on sources and sinks.

use super::fusion::{PerChannel, Sink, Source, Sums};
use super::memory::Buffer;
use super::simd::{LINE, Simd};
use super::{Precision, dense, depthwise};
use crate::geometry::{Connectivity, Geometry};

/// The kernels for a convolution. With one input channel the two kinds are the same, and few outputs
/// fill the depthwise kernels' vectors better.
fn family(geometry: &Geometry) -> Connectivity {
    let is_either = geometry.in_channels == 1 && geometry.out_channels <= LINE / 2;
    if is_either && geometry.taps() > 1 { Connectivity::Depthwise } else { geometry.connectivity }
}

/// The path that the forward pass takes. Only some matrix products have bf16 operands.
pub(crate) fn forward_path(simd: Simd, geometry: &Geometry) -> Simd {
    match family(geometry) {
        Connectivity::Dense => dense::forward_path(simd, geometry),
        Connectivity::Depthwise => simd.multiplying(Precision::F32),
    }
}

/// A filter in the layout that the forward kernel of one vector path reads.
pub(crate) struct PackedFilter {
    pub(super) weights: Buffer,
    pub(super) bias: Option<PerChannel>,
    simd: Simd,
    key: PackingKey,
}

/// All that the packing depends on: the filter's shape, its kernels, and its columns' dilation.
type PackingKey = ([usize; 4], Connectivity, usize);

fn packing_key(geometry: &Geometry) -> PackingKey {
    (geometry.filter_shape(), family(geometry), geometry.columns.dilation)
}

impl PackedFilter {
    /// Packs `filter`, with each output channel multiplied by its `scale`.
    pub fn new(
        simd: Simd,
        geometry: &Geometry,
        filter: &[f32],
        scale: Option<&PerChannel>,
        bias: Option<PerChannel>,
    ) -> Self {
        assert_eq!(filter.len(), geometry.filter_len());
        assert!(scale.into_iter().chain(&bias).all(|each| each.len() == geometry.out_channels));
        let simd = forward_path(simd, geometry);
        let weights = match family(geometry) {
            Connectivity::Dense => dense::pack(simd, geometry, filter, scale),
            Connectivity::Depthwise => depthwise::pack(simd, geometry, filter, scale),
        };
        Self { weights, bias, simd, key: packing_key(geometry) }
    }

    /// The filter of a dense 1x1 convolution with each input channel multiplied by its `gate`.
    pub(super) fn gated(&self, geometry: &Geometry, gate: &[f32]) -> Self {
        assert!(self.fits(self.simd, geometry) && family(geometry) == Connectivity::Dense);
        assert!(geometry.is_pointwise() && gate.len() == geometry.in_channels);
        assert_eq!(self.simd.operands(), Precision::F32);
        let weights = dense::gated(self.simd, geometry, &self.weights, gate);
        Self { weights, bias: self.bias.clone(), ..*self }
    }

    pub fn fits(&self, simd: Simd, geometry: &Geometry) -> bool {
        (self.simd, self.key) == (forward_path(simd, geometry), packing_key(geometry))
    }

    pub fn simd(&self) -> Simd {
        self.simd
    }
}

pub(crate) fn forward(
    geometry: &Geometry,
    input: &Source,
    filter: &PackedFilter,
    output: Sink,
) -> Sums {
    assert!(filter.fits(filter.simd, geometry));
    assert_eq!((input.pixels(), input.channels()), (geometry.input_pixels(), geometry.in_channels));
    assert!(output.fits(geometry.output_pixels(), geometry.out_channels));
    // SAFETY: every operand was just checked against the geometry.
    unsafe {
        match family(geometry) {
            Connectivity::Dense => dense::forward(geometry, input, filter, output),
            Connectivity::Depthwise => depthwise::forward(geometry, input, filter, output),
        }
    }
}

/// What backprop-input needs beside the output gradient.
pub(crate) struct InputGrad<'a> {
    pub filter: &'a [f32],
    pub sink: Sink<'a>,
}

/// What backprop-filter needs beside the output gradient.
pub(crate) struct FilterGrad<'a> {
    pub input: Source<'a>,
    pub destination: &'a mut [f32],
}

/// Whether both backprops of this convolution share one pass over the output gradient.
pub(crate) fn backprops_fuse(geometry: &Geometry) -> bool {
    match family(geometry) {
        Connectivity::Dense => geometry.is_pointwise(),
        Connectivity::Depthwise => geometry.in_channels == geometry.out_channels,
    }
}

/// Runs one backprop, or both if they [fuse](backprops_fuse). The sums are the input gradient's.
pub(crate) fn backward(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    input_grad: Option<InputGrad>,
    filter_grad: Option<FilterGrad>,
) -> Sums {
    let inputs = (geometry.input_pixels(), geometry.in_channels);
    let outputs = (geometry.output_pixels(), geometry.out_channels);
    assert_eq!((output_grad.pixels(), output_grad.channels()), outputs);
    assert!(input_grad.is_none() || filter_grad.is_none() || backprops_fuse(geometry));
    if let Some(InputGrad { filter, sink }) = &input_grad {
        assert!(filter.len() == geometry.filter_len() && sink.fits(inputs.0, inputs.1));
    }
    if let Some(FilterGrad { input, destination }) = &filter_grad {
        assert_eq!(destination.len(), geometry.filter_len());
        assert_eq!((input.pixels(), input.channels()), inputs);
    }
    // SAFETY: every operand was just checked against the geometry.
    unsafe {
        match (family(geometry), input_grad, filter_grad) {
            (_, None, None) => Sums::default(),
            (Connectivity::Dense, Some(input_grad), None) => {
                dense::backprop_input(simd, geometry, output_grad, input_grad)
            }
            (Connectivity::Dense, input_grad, Some(filter_grad)) => {
                dense::backprop_filter(simd, geometry, output_grad, filter_grad, input_grad)
            }
            (Connectivity::Depthwise, Some(input_grad), filter_grad) => {
                depthwise::backprop_input(simd, geometry, output_grad, input_grad, filter_grad)
            }
            (Connectivity::Depthwise, None, Some(filter_grad)) => {
                depthwise::backprop_filter(simd, geometry, output_grad, filter_grad)
            }
        }
    }
}
