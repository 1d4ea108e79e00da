use super::UnaryOp;
use crate::Var;
use crate::error::{Result, invalid};
use crate::graph::Unary;
use crate::kernels::formulas::UnaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// Limits each element to the range from `low` to `high`, either of which may be infinite. The
    /// gradient passes at the limits too.
    pub fn clamp(self, low: f32, high: f32) -> Result<Var> {
        if low.partial_cmp(&high).is_none_or(|order| order.is_gt()) {
            return self.blame("clamp", Err(invalid!("no number is from {low} to {high}")));
        }
        Clamp { low, high }.on(self)
    }
}

#[derive(Clone, Copy)]
struct Clamp {
    low: f32,
    high: f32,
}

impl UnaryOp for Clamp {
    const NAME: &str = "clamp";
    const FLOPS: [usize; 2] = [2, 2];

    fn node(self) -> Unary {
        Unary::Clamp { low: self.low, high: self.high }
    }
}

impl UnaryFormula for Clamp {
    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.clamp(self.low, self.high)
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        gradient.when(self.value(x).eq(x), x.v.zero())
    }
}
