use super::PairLoss;
use crate::Var;
use crate::error::Result;
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Activation, Floats, Vector};

impl Var {
    /// The mean binary cross-entropy of these logits, for targets from 0 to 1 of the same shape.
    pub fn binary_cross_entropy(self, targets: &Var) -> Result<Var> {
        Logistic.on(self, targets)
    }
}

#[derive(Clone, Copy)]
struct Logistic;

impl PairLoss for Logistic {
    const NAME: &str = "binary_cross_entropy";
    const FLOPS: [usize; 2] = [8, 5];
}

impl BinaryFormula for Logistic {
    #[inline(always)]
    fn value<V: Vector>(self, logit: Floats<V>, target: Floats<V>) -> Floats<V> {
        logit.softplus() - logit * target
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        logit: Floats<V>,
        target: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        [(Activation::Sigmoid.apply(logit) - target) * gradient, -logit * gradient]
    }
}
