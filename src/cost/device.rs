use super::Cost;

/// A machine as the cost model sees it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Device {
    /// Peak arithmetic rate.
    pub gflops_per_s: f64,
    /// Memory bandwidth, counting bytes read plus bytes written.
    pub gb_per_s: f64,
}

impl Device {
    /// The time of the arithmetic alone.
    pub fn compute_seconds(&self, cost: Cost) -> f64 {
        cost.flops as f64 / self.gflops_per_s / 1e9
    }

    /// The time of the memory traffic alone.
    pub fn memory_seconds(&self, cost: Cost) -> f64 {
        cost.bytes as f64 / self.gb_per_s / 1e9
    }

    /// The predicted time when arithmetic and traffic overlap.
    pub fn roofline_seconds(&self, cost: Cost) -> f64 {
        self.compute_seconds(cost).max(self.memory_seconds(cost))
    }

    /// The predicted time when they do not overlap.
    pub fn serial_seconds(&self, cost: Cost) -> f64 {
        self.compute_seconds(cost) + self.memory_seconds(cost)
    }
}
