use super::PairLoss;
use crate::Var;
use crate::error::Result;
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The mean squared difference from `targets`, which have the same shape.
    pub fn mean_squared_error(self, targets: &Var) -> Result<Var> {
        Squared.on(self, targets)
    }
}

#[derive(Clone, Copy)]
struct Squared;

impl PairLoss for Squared {
    const NAME: &str = "mean_squared_error";
    const FLOPS: [usize; 2] = [3, 1];
}

impl BinaryFormula for Squared {
    #[inline(always)]
    fn value<V: Vector>(self, value: Floats<V>, target: Floats<V>) -> Floats<V> {
        (value - target) * (value - target)
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        value: Floats<V>,
        target: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        let own = (value - target) * (gradient + gradient);
        [own, -own]
    }
}
