use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::{Plain, Unary};
use crate::kernels::formulas::UnaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The natural logarithm of each element.
    pub fn log(self) -> Result<Var> {
        Log.on(self)
    }
}

#[derive(Clone, Copy)]
struct Log;

impl UnaryOp for Log {
    const NAME: &str = "log";
    const FLOPS: [usize; 2] = [1, 1];

    fn node(self) -> Unary {
        Unary::Plain(Plain::Log)
    }
}

impl UnaryFormula for Log {
    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        x.map(rten_vecmath::Ln {})
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        gradient / x
    }
}
