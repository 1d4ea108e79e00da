use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::Unary;
use crate::kernels::formulas::UnaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// Multiplies the elements that are not positive by `slope`.
    pub fn leaky_relu(self, slope: f32) -> Result<Var> {
        LeakyRelu(slope).on(self)
    }
}

#[derive(Clone, Copy)]
struct LeakyRelu(f32);

impl UnaryOp for LeakyRelu {
    const NAME: &str = "leaky_relu";
    const FLOPS: [usize; 2] = [2, 2];

    fn node(self) -> Unary {
        Unary::LeakyRelu { slope: self.0 }
    }
}

impl UnaryFormula for LeakyRelu {
    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.when(x.v.zero().lt(x), x * self.0)
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        gradient.when(x.v.zero().lt(x), gradient * self.0)
    }
}
