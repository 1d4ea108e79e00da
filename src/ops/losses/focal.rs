use super::PairLoss;
use crate::Var;
use crate::error::{Result, ensure};
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The mean sigmoid focal loss of these logits (Lin et al., 2017): each binary cross-entropy times
    /// the probability of being wrong to the power `gamma`. With `alpha`, targets of 1 weigh that, and
    /// targets of 0 the rest.
    pub fn focal_loss(self, targets: &Var, alpha: Option<f32>, gamma: f32) -> Result<Var> {
        Focal { alpha, gamma }.on(self, targets)
    }
}

#[derive(Clone, Copy)]
struct Focal {
    alpha: Option<f32>,
    gamma: f32,
}

impl PairLoss for Focal {
    const NAME: &str = "focal_loss";
    const FLOPS: [usize; 2] = [22, 36];

    fn check(self) -> Result<()> {
        let (alpha, gamma) = (self.alpha.unwrap_or(0.0), self.gamma);
        ensure!((0.0..=1.0).contains(&alpha), "alpha is {alpha}, and must be from 0 to 1");
        ensure!(
            (0.0..f32::INFINITY).contains(&gamma),
            "gamma is {gamma}, and must be finite and not negative"
        );
        Ok(())
    }
}

struct Terms<V: Vector> {
    /// The probabilities of 1 and of 0, and of not giving the target.
    yes: Floats<V>,
    no: Floats<V>,
    wrong: Floats<V>,
    entropy: Floats<V>,
    focus: Floats<V>,
    weight: Floats<V>,
}

impl Focal {
    #[inline(always)]
    fn terms<V: Vector>(self, logit: Floats<V>, target: Floats<V>) -> Terms<V> {
        let (v, other, small) = (logit.v, -target + 1.0, (-logit.abs()).exp_or_zero());
        // Neither is taken from 1, which would lose a small one.
        let (likely, is_negative) = (v.splat(1.0) / (small + 1.0), logit.lt(v.zero()));
        let (yes, no) =
            ((small * likely).when(is_negative, likely), likely.when(is_negative, small * likely));
        let wrong = yes * other + no * target;
        let focus = match self.gamma {
            0.0 => v.splat(1.0),
            2.0 => wrong * wrong,
            gamma => (wrong.map(rten_vecmath::Ln {}) * gamma).exp_or_zero(),
        };
        let weight = match self.alpha {
            Some(alpha) => target * alpha + other * (1.0 - alpha),
            None => v.splat(1.0),
        };
        Terms { yes, no, wrong, entropy: logit.softplus() - logit * target, focus, weight }
    }
}

impl BinaryFormula for Focal {
    #[inline(always)]
    fn value<V: Vector>(self, logit: Floats<V>, target: Floats<V>) -> Floats<V> {
        let Terms { entropy, focus, weight, .. } = self.terms(logit, target);
        entropy * focus * weight
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        logit: Floats<V>,
        target: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        let Terms { yes, no, wrong, entropy, focus, weight } = self.terms(logit, target);
        // The loss's slope along `wrong`, over the weight and the focus.
        let along_wrong =
            (entropy * self.gamma / wrong).when(logit.v.zero().lt(wrong), logit.v.zero());
        let for_logit =
            yes * (-target + 1.0) - no * target + along_wrong * yes * no * (target * -2.0 + 1.0);
        let weight_slope = self.alpha.map_or(0.0, |alpha| 2.0 * alpha - 1.0);
        let for_target = (along_wrong * (no - yes) - logit) * weight + entropy * weight_slope;
        [for_logit * weight * focus * gradient, for_target * focus * gradient]
    }
}
