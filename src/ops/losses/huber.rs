use super::PairLoss;
use crate::Var;
use crate::error::{Result, ensure};
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// The mean of half the squared difference from `targets`, which grows only linearly past `delta`.
    pub fn huber_loss(self, targets: &Var, delta: f32) -> Result<Var> {
        Huber(delta).on(self, targets)
    }
}

#[derive(Clone, Copy)]
struct Huber(f32);

impl PairLoss for Huber {
    const NAME: &str = "huber_loss";
    const FLOPS: [usize; 2] = [7, 4];

    fn check(self) -> Result<()> {
        ensure!(self.0 > 0.0, "delta is {}, and must be positive", self.0);
        Ok(())
    }
}

impl BinaryFormula for Huber {
    #[inline(always)]
    fn value<V: Vector>(self, value: Floats<V>, target: Floats<V>) -> Floats<V> {
        let size = (value - target).abs();
        let within = size.clamp(0.0, self.0);
        within * (size - within * 0.5)
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        value: Floats<V>,
        target: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        let own = (value - target).clamp(-self.0, self.0) * gradient;
        [own, -own]
    }
}
