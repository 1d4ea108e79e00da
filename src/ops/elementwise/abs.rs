use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::{Plain, Unary};
use crate::kernels::formulas::UnaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The size of each element. Its gradient at 0 is 0.
    pub fn abs(self) -> Result<Var> {
        Abs.on(self)
    }
}

#[derive(Clone, Copy)]
struct Abs;

impl UnaryOp for Abs {
    const NAME: &str = "abs";
    const FLOPS: [usize; 2] = [1, 1];

    fn node(self) -> Unary {
        Unary::Plain(Plain::Abs)
    }
}

impl UnaryFormula for Abs {
    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.abs()
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        x.v.zero().when(x.eq(x.v.zero()), gradient.xor(x.sign_bit()))
    }
}
