use super::BinaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::Binary;
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The lesser of each pair of elements, which broadcast. A NaN comes out, and equal values share
    /// the gradient.
    pub fn minimum(self, other: &Var) -> Result<Var> {
        Extreme::<false>.on(self, other.clone())
    }

    /// As [`Self::minimum`], for the greater.
    pub fn maximum(self, other: &Var) -> Result<Var> {
        Extreme::<true>.on(self, other.clone())
    }
}

#[derive(Clone, Copy)]
struct Extreme<const HIGHEST: bool>;

impl<const HIGHEST: bool> Extreme<HIGHEST> {
    #[inline(always)]
    fn beats<V: Vector>(a: Floats<V>, b: Floats<V>) -> V::M32 {
        if HIGHEST { b.lt(a) } else { a.lt(b) }
    }
}

impl<const HIGHEST: bool> BinaryOp for Extreme<HIGHEST> {
    const NAME: &str = if HIGHEST { "maximum" } else { "minimum" };
    const FLOPS: [usize; 2] = [1, 2];
    const NODE: Binary = if HIGHEST { Binary::Maximum } else { Binary::Minimum };
}

impl<const HIGHEST: bool> BinaryFormula for Extreme<HIGHEST> {
    #[inline(always)]
    fn value<V: Vector>(self, a: Floats<V>, b: Floats<V>) -> Floats<V> {
        b.when(Self::beats(b, a), a).when(b.eq(b), b)
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        a: Floats<V>,
        b: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        let (zero, share) = (a.v.zero(), (gradient * 0.5).when(a.eq(b), gradient));
        [zero.when(Self::beats(b, a), share), zero.when(Self::beats(a, b), share)]
    }
}
