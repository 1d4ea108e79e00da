use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::{Plain, Unary};
use crate::kernels::formulas::{Kept, UnaryFormula};
use crate::kernels::{Floats, Vector};

impl Var {
    /// The square root of each element.
    pub fn sqrt(self) -> Result<Var> {
        Sqrt.on(self)
    }
}

#[derive(Clone, Copy)]
struct Sqrt;

impl UnaryOp for Sqrt {
    const NAME: &str = "sqrt";
    const FLOPS: [usize; 2] = [1, 2];

    fn node(self) -> Unary {
        Unary::Plain(Plain::Sqrt)
    }
}

impl UnaryFormula for Sqrt {
    const KEEPS: Kept = Kept::Output;

    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.sqrt()
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, y: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        gradient / (y + y)
    }
}
