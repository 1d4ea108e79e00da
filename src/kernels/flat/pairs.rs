//! A [`BinaryFormula`] of a full tensor and a short one, in that order.

use super::Axes;
use super::rows::spread;
use super::sweep::{Sweep, formula};
use crate::kernels::formulas::BinaryFormula;
use crate::kernels::simd::Simd;

impl Axes {
    pub fn combine(
        self,
        simd: Simd,
        pair: impl BinaryFormula,
        [full, short]: [&[f32]; 2],
        to: &mut [f32],
    ) {
        if self.has_short_rows() {
            return spread!(simd, Some(full), short, self.count, to, |v, a, b| pair.value(a, b));
        }
        let sweep = Sweep::new(self, [full], [short]).writing(Some(to));
        sweep.run(simd, formula!(|v, [a], [b]| (pair.value(a, b), [])));
    }

    /// Writes the gradients of the two operands, from one pass.
    pub fn combine_backward(
        self,
        simd: Simd,
        pair: impl BinaryFormula,
        [full, short]: [&[f32]; 2],
        gradient: &[f32],
        full_gradient: Option<&mut [f32]>,
        short_gradient: &mut [f32],
    ) {
        let sweep = Sweep::new(self, [full, gradient], [short]).writing(full_gradient);
        sweep.summing(1.0, short_gradient).run(
            simd,
            formula!(|v, [a, gradient], [b]| {
                let [own, term] = pair.gradients(a, b, gradient);
                (own, [term])
            }),
        );
    }
}
