use super::UnaryOp;
use crate::Var;
use crate::error::{Result, invalid};
use crate::graph::{Grid, Unary};
use crate::kernels::formulas::UnaryFormula;
use crate::kernels::{Floats, Vector};

/// A float of this size has no fraction, so adding it rounds.
const WHOLE: f32 = 1.5 * (1 << 23) as f32;

impl Var {
    /// Rounds each element as int8 would: to the nearest of 256 evenly spaced values that reach from
    /// `low` to `high` and include 0. Within that range the gradient passes unchanged.
    pub fn fake_quantize(self, low: f32, high: f32) -> Result<Var> {
        if !(low <= 0.0 && 0.0 <= high && (high - low).is_normal()) {
            let cause =
                invalid!("the range from {low} to {high} must be finite, not empty, and hold 0");
            return self.blame(Grid::NAME, Err(cause));
        }
        self.round_to(Grid::covering(low, high))
    }

    pub(crate) fn round_to(self, grid: Grid) -> Result<Var> {
        grid.on(self)
    }
}

impl UnaryOp for Grid {
    const NAME: &str = "fake_quantize";
    const FLOPS: [usize; 2] = [5, 3];

    fn node(self) -> Unary {
        Unary::FakeQuantize(self)
    }
}

impl UnaryFormula for Grid {
    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        let [least, most] = self.steps();
        ((x * self.scale.recip()).clamp(least, most) + WHOLE - WHOLE) * self.scale
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        let [least, most] = self.steps().map(|steps| steps * self.scale);
        gradient.when(x.clamp(least, most).eq(x), x.v.zero())
    }
}
