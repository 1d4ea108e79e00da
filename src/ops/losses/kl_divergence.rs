use super::{PairLoss, check_targets};
use crate::Var;
use crate::error::{Result, ensure};
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The loss of distillation (Hinton et al., 2015): the mean KL divergence of these logits' softmax
    /// from the `teacher`'s, both divided by `temperature`, times its square.
    pub fn kl_divergence(self, teacher: &Var, temperature: f32) -> Result<Var> {
        let check = || {
            ensure!(
                temperature > 0.0 && temperature.is_finite(),
                "the temperature is {temperature}, and must be positive and finite"
            );
            check_targets(self.shape(), teacher.shape())
        };
        self.blame(Divergence::NAME, check())?;
        let factor = self.site().channels() as f32 * temperature * temperature;
        let soften = |logits: Var| logits.scale(temperature.recip())?.log_softmax();
        Divergence(factor).on(soften(self)?, &soften(teacher.clone())?)
    }
}

/// This factor times one class's term, from the logarithms of its two probabilities.
#[derive(Clone, Copy)]
struct Divergence(f32);

impl PairLoss for Divergence {
    const NAME: &str = "kl_divergence";
    const FLOPS: [usize; 2] = [5, 3];
}

impl BinaryFormula for Divergence {
    #[inline(always)]
    fn value<V: Vector>(self, own: Floats<V>, target: Floats<V>) -> Floats<V> {
        let share = target.exp_or_zero();
        // A class that the teacher rules out adds nothing, even at minus infinity.
        share.when(share.eq(own.v.zero()), share * (target - own) * self.0)
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        own: Floats<V>,
        target: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        let weight = target.exp_or_zero() * self.0;
        [-weight * gradient, (self.value(own, target) + weight) * gradient]
    }
}
