//! FLOPs, bytes and predicted time, from shapes alone.
//!
//! A multiply-add is 2 FLOPs. Bytes count each input read once and each output written once.
//! `docs/cost-model.md` lists the formulas.
//!
//! ```
//! use mobigrad::cost::{self, Device};
//! use mobigrad::geometry::{Connectivity, Geometry, Padding, Window};
//!
//! let window = Window::new(3).padding(Padding::Same);
//! let layer = Geometry::convolution(Connectivity::Depthwise, [1, 4, 4, 8], [3, 3, 8, 1], window)?;
//! let cost = cost::convolution(&layer);
//! assert_eq!(cost.flops, 2304);
//! let seconds = Device { gflops_per_s: 100.0, gb_per_s: 20.0 }.roofline_seconds(cost);
//! # Ok::<(), mobigrad::Error>(())
//! ```

mod device;
mod prediction;

pub use device::Device;
pub use prediction::Load;

use crate::geometry::Geometry;

/// The arithmetic and the memory traffic of some work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Floating-point operations. A multiply-add counts as 2.
    pub flops: u64,
    /// Bytes read and written.
    pub bytes: u64,
}

impl Cost {
    /// `flops` operations that read or write `floats` 32-bit values in all.
    pub fn new(flops: usize, floats: usize) -> Self {
        Self { flops: flops as u64, bytes: 4 * floats as u64 }
    }
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { flops: self.flops + other.flops, bytes: self.bytes + other.bytes }
    }
}

/// A dense or depthwise convolution. Backprop-input and backprop-filter each cost the same again.
pub fn convolution(geometry: &Geometry) -> Cost {
    let floats = geometry.input_len() + geometry.filter_len() + geometry.output_len();
    Cost::new(2 * geometry.output_pixels() * geometry.filter_len(), floats)
}

/// A convolution in `groups`, given the geometry of a dense one between the same tensors.
pub fn grouped_convolution(geometry: &Geometry, groups: usize) -> Cost {
    let weights = geometry.filter_len() / groups.max(1);
    let floats = geometry.input_len() + weights + geometry.output_len();
    Cost::new(2 * geometry.output_pixels() * weights, floats)
}

/// A max-pool that also writes an argmax of `index_bytes` for each output: 8 for a flat index, 1
/// for the tape's offset, 0 for none.
pub fn max_pool(geometry: &Geometry, index_bytes: usize) -> Cost {
    let comparisons = geometry.output_len() * (geometry.taps() - 1).max(1);
    Cost { flops: comparisons as u64, bytes: pool_bytes(geometry, index_bytes) }
}

/// The max-pool gradient from a saved argmax of `index_bytes` for each output.
pub fn argmax_grad(geometry: &Geometry, index_bytes: usize) -> Cost {
    Cost { flops: geometry.output_len() as u64, bytes: pool_bytes(geometry, index_bytes) }
}

/// The max-pool gradient that searches each window again, as TensorFlow's `MaxPoolGrad` does.
pub fn max_pool_grad(geometry: &Geometry) -> Cost {
    let (inputs, outputs) = (geometry.input_len(), geometry.output_len());
    let overlap = [geometry.rows, geometry.columns].iter().any(|axis| axis.window > axis.stride);
    let routing = if overlap { 2 * inputs } else { inputs };
    Cost::new(outputs * (geometry.taps() - 1) + routing, 2 * (inputs + outputs))
}

/// An average pool, and equally its gradient.
pub fn average_pool(geometry: &Geometry) -> Cost {
    let flops = geometry.output_len() * geometry.taps();
    Cost { flops: flops as u64, bytes: pool_bytes(geometry, 0) }
}

fn pool_bytes(geometry: &Geometry, index_bytes: usize) -> u64 {
    (4 * geometry.input_len() + (4 + index_bytes) * geometry.output_len()) as u64
}

/// Batch norm on the statistics of the batch. `positions` is batch x rows x columns.
pub fn batch_norm_training(positions: usize, channels: usize) -> Cost {
    Cost::new(channels * (4 * positions + 11), channels * (2 * positions + 4))
}

/// Batch norm on running statistics.
pub fn batch_norm_inference(positions: usize, channels: usize) -> Cost {
    Cost::new(2 * positions * channels, channels * (2 * positions + 4))
}

/// The gradient of batch norm on the statistics of the batch.
pub fn batch_norm_grad(positions: usize, channels: usize) -> Cost {
    Cost::new(channels * (11 * positions + 10), channels * (3 * positions + 5))
}

/// The gradient of batch norm on running statistics: a product for the input, and two sums for the
/// scale and the shift.
pub fn batch_norm_inference_grad(positions: usize, channels: usize) -> Cost {
    Cost::new(5 * positions * channels, channels * (3 * positions + 5))
}

/// An op that spends `flops_each` on each of `elements`, and reads or writes `tensors` tensors of
/// that size.
pub fn elementwise(elements: usize, flops_each: usize, tensors: usize) -> Cost {
    Cost::new(elements * flops_each, elements * tensors)
}

/// A sum or mean of `inputs` values into `outputs`, and equally its gradient.
pub fn reduction(inputs: usize, outputs: usize) -> Cost {
    Cost::new(inputs, inputs + outputs)
}
