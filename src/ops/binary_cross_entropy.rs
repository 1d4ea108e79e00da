use crate::error::Result;
use crate::kernels::{elementwise, loss, reduce};
use crate::tape::{Described, Detail, LaunchCost, Pass};
use crate::{Var, cost};

const OP: &str = "binary_cross_entropy";

impl Var {
    /// The mean binary cross-entropy of these logits, for targets from 0 to 1 of the same shape.
    pub fn binary_cross_entropy(self, targets: &Var) -> Result<Var> {
        let len = self.matches_targets(OP, targets)?;
        let ((logits, node), (targets, target_node)) = (self.plain()?, targets.plain()?);
        let (tape, site, share) = (self.tape(), self.site().with_shape(&[]), (len as f32).recip());
        let mut losses = tape.alloc(self.shape())?;
        let output = tape.compute(
            &site,
            LaunchCost::new(OP, Pass::Forward, cost::elementwise(len, 8, 2)),
            |simd, output| {
                loss::binary_cross_entropy(
                    simd,
                    logits.as_slice(),
                    targets.as_slice(),
                    losses.as_mut_slice(),
                );
                output[0] = (reduce::total(simd, losses.as_slice(), |x| x) / len as f64) as f32;
            },
        )?;
        tape.record(site, output, &[node, target_node], move |gradient, sweep| {
            let gradient = sweep.plain(gradient)?;
            let factor = || gradient.as_slice()[0] * share;
            sweep.compute(
                0,
                LaunchCost::new(OP, Pass::Backward, cost::elementwise(len, 5, 3)),
                |simd, to| {
                    loss::binary_cross_entropy_grad(
                        simd,
                        [logits.as_slice(), targets.as_slice()],
                        factor(),
                        to,
                    );
                },
            )?;
            sweep.compute(
                1,
                LaunchCost::new(OP, Pass::Backward, cost::elementwise(len, 1, 2)),
                |simd, to| {
                    elementwise::scale(simd, logits.as_slice(), -factor(), to);
                },
            )
        })
        .described(OP, [&self], || Detail::Opaque)
    }
}
