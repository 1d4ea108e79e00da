use crate::Var;
use crate::error::{Result, invalid};
use crate::kernels::{Activation, Grid};

impl Var {
    /// Rounds each element as int8 would: to the nearest of 256 evenly spaced values that reach from
    /// `low` to `high` and include 0. Within that range the gradient passes unchanged. It
    /// fuses with a convolution as an activation does.
    pub fn fake_quantize(self, low: f32, high: f32) -> Result<Var> {
        if !(low <= 0.0 && 0.0 <= high && (high - low).is_normal()) {
            let cause =
                invalid!("the range from {low} to {high} must be finite, not empty, and hold 0");
            return self.blame("fake_quantize", Err(cause));
        }
        self.round_to(Grid::covering(low, high))
    }

    pub(crate) fn round_to(self, grid: Grid) -> Result<Var> {
        self.activate(Activation::Rounded(grid))
    }
}
