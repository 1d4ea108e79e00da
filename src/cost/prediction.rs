//! How close mobigrad's kernels come to a device's limits. These are all the factors behind a
//! predicted time, and `cargo bench --bench accounting` fits them again.

use super::{Cost, Device};

/// The time of a FLOP, over its time at the FMA peak.
const COMPUTE: f64 = 1.08;
/// The time of a byte, over its time at the bandwidth. It also pays for the vector work that goes
/// with loading and storing, such as batch norms and activations.
const MEMORY: f64 = 1.54;
/// How many times more a byte of trained weights is moved in effect. Each pass packs the filter
/// anew, and its gradient is summed in parts. Only small inputs notice.
const WEIGHTS: f64 = 30.0;

/// The work of a training step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// All its FLOPs and bytes.
    pub cost: Cost,
    /// The size of the parameters that it trains.
    pub weight_bytes: u64,
}

impl Device {
    /// The time at this device's limits of the FLOPs, the bytes and the weights of `load`.
    pub fn ideal_seconds(&self, Load { cost, weight_bytes }: Load) -> [f64; 3] {
        let weights = self.memory_seconds(Cost { flops: 0, bytes: weight_bytes });
        [self.compute_seconds(cost), self.memory_seconds(cost), weights]
    }

    /// The time that mobigrad's kernels take for `load`. Unlike the roofline, it is no bound: each
    /// part takes a multiple of its [ideal time](Self::ideal_seconds), and the parts add up.
    pub fn predicted_seconds(&self, load: Load) -> f64 {
        let parts = self.ideal_seconds(load).into_iter().zip([COMPUTE, MEMORY, WEIGHTS]);
        parts.map(|(seconds, factor)| seconds * factor).sum()
    }
}
