use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::{Plain, Unary};
use crate::kernels::formulas::{Kept, UnaryFormula};
use crate::kernels::{Floats, Vector};

impl Var {
    /// The hyperbolic tangent of each element.
    pub fn tanh(self) -> Result<Var> {
        Tanh.on(self)
    }
}

#[derive(Clone, Copy)]
struct Tanh;

impl UnaryOp for Tanh {
    const NAME: &str = "tanh";
    const FLOPS: [usize; 2] = [1, 3];

    fn node(self) -> Unary {
        Unary::Plain(Plain::Tanh)
    }
}

impl UnaryFormula for Tanh {
    const KEEPS: Kept = Kept::Output;

    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.map(rten_vecmath::Tanh {})
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, y: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        gradient * (-y).mul_add(y, y.v.splat(1.0))
    }
}
