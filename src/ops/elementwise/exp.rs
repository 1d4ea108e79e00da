use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::{Plain, Unary};
use crate::kernels::formulas::{Kept, UnaryFormula};
use crate::kernels::{Floats, Vector};

impl Var {
    /// `e` to the power of each element.
    pub fn exp(self) -> Result<Var> {
        Exp.on(self)
    }
}

#[derive(Clone, Copy)]
struct Exp;

impl UnaryOp for Exp {
    const NAME: &str = "exp";
    const FLOPS: [usize; 2] = [1, 1];

    fn node(self) -> Unary {
        Unary::Plain(Plain::Exp)
    }
}

impl UnaryFormula for Exp {
    const KEEPS: Kept = Kept::Output;

    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.map(rten_vecmath::Exp {})
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, y: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        gradient * y
    }
}
