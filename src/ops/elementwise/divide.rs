use super::BinaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::Binary;
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Floats, Vector};
use crate::ops::operator;

operator!(Div, div, |a, b| Divide.on(a, b));

#[derive(Clone, Copy)]
struct Divide;

impl BinaryOp for Divide {
    const NAME: &str = "divide";
    const FLOPS: [usize; 2] = [1, 2];
    const NODE: Binary = Binary::Divide;
}

impl BinaryFormula for Divide {
    #[inline(always)]
    fn value<V: Vector>(self, a: Floats<V>, b: Floats<V>) -> Floats<V> {
        a / b
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        a: Floats<V>,
        b: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        [gradient / b, -gradient * (a / b) / b]
    }
}
