//! How close mobigrad's kernels come to a device's limits. These are all the factors behind a
//! predicted time, and `cargo bench --bench accounting` fits them again.

use super::{Cost, Device};

/// The time of a matrix product's FLOP, over its time at the FMA peak.
const MATRIX: f64 = 1.14;
/// The same for any other FLOP. Those come with loads, stores and shuffles, and few are fused pairs.
const VECTOR: f64 = 5.4;
/// How many times more a byte of trained weights is moved in effect. Each pass packs the filter
/// anew, and its gradient is summed in parts. Only small inputs notice.
const WEIGHTS: f64 = 23.0;
/// The share of the memory time that prefetching does not hide behind the arithmetic. It is not
/// fitted, because one machine can hardly tell it from [`VECTOR`].
const EXPOSED: f64 = 0.5;

/// The work of a training step, sorted by how fast it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The FLOPs of dense convolutions and linear layers.
    pub matrix_flops: u64,
    /// All other FLOPs.
    pub vector_flops: u64,
    /// The size of the parameters that it trains.
    pub weight_bytes: u64,
    /// All bytes read and written.
    pub bytes: u64,
}

impl Device {
    /// The time that mobigrad's kernels take for `load`. Unlike the roofline, it is no bound: each
    /// part takes a multiple of its time at this device's limit, and the parts add up.
    pub fn predicted_seconds(&self, load: Load) -> f64 {
        let compute = |flops| self.compute_seconds(Cost { flops, bytes: 0 });
        let memory = |bytes| self.memory_seconds(Cost { flops: 0, bytes });
        MATRIX * compute(load.matrix_flops)
            + VECTOR * compute(load.vector_flops)
            + WEIGHTS * memory(load.weight_bytes)
            + EXPOSED * memory(load.bytes)
    }
}
