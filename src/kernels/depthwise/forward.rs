use super::sweep::{Correlation, Sweep};
use crate::geometry::Geometry;
use crate::kernels::convolution::PackedFilter;
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::pieces;
use crate::kernels::simd::{LINE, Simd, Vector, vectorized};

/// The filter as vectors of channels, then taps, so that a vector's taps lie together.
pub fn pack(simd: Simd, geometry: &Geometry, filter: &[f32], scale: Option<&PerChannel>) -> Buffer {
    let (taps, channels) = (geometry.taps(), geometry.out_channels);
    let mut packed = Buffer::scratch(taps * channels.next_multiple_of(LINE));
    vectorized!(simd, |v| for vector in pieces(0..channels, v.width()) {
        let lanes = v.lanes(vector.len());
        // SAFETY: the lanes are in the filter and the scale, and `packed` has whole vectors.
        unsafe {
            let scale = match scale {
                Some(scale) => scale.load(v, vector.start),
                None => v.splat(1.0),
            };
            for tap in 0..taps {
                let weights = lanes.load(filter.as_ptr().add(tap * channels + vector.start));
                (weights * scale)
                    .store(packed.as_mut_ptr().add(vector.start * taps + tap * v.width()));
            }
        }
    });
    packed
}

pub fn forward(geometry: &Geometry, input: &Source, filter: &PackedFilter, output: Sink) -> Sums {
    let correlation =
        Correlation { packed: &filter.weights, bias: filter.bias.as_ref(), folded: 1 };
    let sweep = Sweep::new(geometry, geometry.forward_walks(), input);
    sweep.run(filter.simd(), Some((correlation, output)), None)
}
