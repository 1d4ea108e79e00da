//! Runs a formula of one or two vectors over whole tensors. An element-wise op supplies only that.

use super::parallel::{self, Split, pieces};
use super::simd::{Floats, LINE, Simd, Vector, each_vector, map_rows, vectorized};

/// The most values that are summed in 32 bits.
const LONGEST_SUM: usize = 64 * LINE;

/// A function of one value. Both methods must be `#[inline(always)]`.
pub(crate) trait UnaryFormula: Copy + Sync + 'static {
    /// What [`Self::gradient`] reads, and so what the tape keeps.
    const KEEPS: Kept = Kept::Input;

    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V>;

    /// The gradient at the input, given that at the output.
    fn gradient<V: Vector>(self, kept: Floats<V>, gradient: Floats<V>) -> Floats<V>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kept {
    Input,
    Output,
}

/// A function of two values. Both methods must be `#[inline(always)]`.
pub(crate) trait BinaryFormula: Copy + Sync + 'static {
    fn value<V: Vector>(self, a: Floats<V>, b: Floats<V>) -> Floats<V>;

    /// The gradients at `a` and at `b`, given that at the output.
    fn gradients<V: Vector>(
        self,
        a: Floats<V>,
        b: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2];
}

/// Writes `$value` for each vector of the `$inputs`.
macro_rules! map {
    ($simd:expr, $to:expr, $inputs:expr, |$v:ident, $vectors:pat_param| $value:expr) => {{
        let (to, inputs): (&mut [f32], _) = ($to, $inputs);
        let tasks = parallel::part_count(0, (inputs.len() + 2) * to.len());
        parallel::for_each_part(to, LINE, tasks, |range, to| {
            let inputs = inputs.map(|input: &[f32]| &input[range.clone()]);
            vectorized!($simd, |$v| map_rows(
                $v,
                inputs,
                to,
                #[inline(always)]
                move |$vectors| $value
            ))
        })
    }};
}

pub(crate) fn unary(simd: Simd, formula: impl UnaryFormula, x: &[f32], to: &mut [f32]) {
    map!(simd, to, [x], |v, [x]| formula.value(x));
}

pub(crate) fn unary_gradient(
    simd: Simd,
    formula: impl UnaryFormula,
    kept: &[f32],
    gradient: &[f32],
    to: &mut [f32],
) {
    map!(simd, to, [kept, gradient], |v, [kept, gradient]| formula.gradient(kept, gradient));
}

pub(crate) fn binary(simd: Simd, formula: impl BinaryFormula, pair: [&[f32]; 2], to: &mut [f32]) {
    map!(simd, to, pair, |v, [a, b]| formula.value(a, b));
}

/// The gradient of the outputs of a [`BinaryFormula`].
#[derive(Clone, Copy)]
pub(crate) enum OutputGradient<'a> {
    Each(&'a [f32]),
    /// One for all, as that of their sum is.
    All(f32),
}

/// Writes the gradient of operand `PLACE`.
pub(crate) fn binary_gradient<const PLACE: usize>(
    simd: Simd,
    formula: impl BinaryFormula,
    [a, b]: [&[f32]; 2],
    gradient: OutputGradient,
    to: &mut [f32],
) {
    // With one for all, the third input is one that is being read anyway.
    let (each, all) = match gradient {
        OutputGradient::Each(each) => (each, None),
        OutputGradient::All(all) => (a, Some(all)),
    };
    map!(simd, to, [a, b, each], |v, [a, b, each]| {
        let gradient = if let Some(all) = all { v.splat(all) } else { each };
        formula.gradients(a, b, gradient)[PLACE]
    });
}

/// The sum of the formula's values.
pub(crate) fn binary_total(simd: Simd, formula: impl BinaryFormula, [a, b]: [&[f32]; 2]) -> f64 {
    let split = Split::in_grains(a.len(), LINE, parallel::part_count(0, 4 * a.len()));
    let mut sums = vec![0.0; split.parts];
    parallel::for_each_part(&mut sums, 1, split.parts, |part, total| {
        vectorized!(simd, |v| for chain in pieces(split.range(part.start), LONGEST_SUM) {
            let (a, b, mut sum) = (&a[chain.clone()], &b[chain], v.zero());
            each_vector!(v, 0..a.len(), |at, lanes| {
                let vector = at..at + lanes.count;
                let value = formula
                    .value(v.read(&a[vector.clone()], v.zero()), v.read(&b[vector], v.zero()));
                sum = sum + lanes.select(value, v.zero())
            });
            total[0] += f64::from(sum.sum());
        })
    });
    sums.iter().sum()
}
