//! The losses. Each gives a mean, as PyTorch's do.

mod binary_cross_entropy;
mod cross_entropy;
mod focal;
mod huber;
mod kl_divergence;
mod mean_squared_error;

pub use cross_entropy::CrossEntropy;

use super::elementwise::slices;
use super::function::signature;
use super::{Call, Function};
use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::kernels::formulas::{self, BinaryFormula, OutputGradient};
use crate::{Var, cost};

const NODE: Op = Op::Opaque(std::borrow::Cow::Borrowed("a loss cannot be exported"));

/// The mean of a formula of each prediction and its target.
trait PairLoss: BinaryFormula {
    const NAME: &str;
    /// For each element, forward and for one gradient.
    const FLOPS: [usize; 2];

    fn check(self) -> Result<()> {
        Ok(())
    }

    fn on(self, predictions: Var, targets: &Var) -> Result<Var> {
        Var::apply(Mean(self), &[predictions, targets.clone()])
    }
}

struct Mean<F>(F);

impl<F: PairLoss> Function for Mean<F> {
    signature!(self, F::NAME, NODE, |inputs| {
        self.0.check()?;
        check_targets(inputs[0], inputs[1]).map(|()| Vec::new())
    });

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(formula), pair) = (self, [call.input(0)?, call.input(1)?]);
        let len = pair[0].len();
        let output = call.compute(cost::elementwise(len, F::FLOPS[0], 2), |simd, output| {
            output[0] = (formulas::binary_total(simd, formula, slices(&pair)) / len as f64) as f32;
        })?;
        call.record(output, move |back| {
            let (gradient, cost) =
                (back.output_gradient()?, cost::elementwise(len, F::FLOPS[1], 3));
            let each = || OutputGradient::All(gradient.as_slice()[0] / len as f32);
            back.pair_gradients(formula, &pair, cost, each)
        })
    }
}

fn check_targets(shape: &[usize], given: &[usize]) -> Result<()> {
    ensure!(shape == given, "the targets have shape {given:?}, the predictions {shape:?}");
    ensure!(!shape.contains(&0), "shape {shape:?} has no elements to average");
    Ok(())
}
