//! The exponentials and logarithms of the losses.

use super::fusion::Activation;
use super::parallel::{self, Disjoint, pieces};
use super::simd::{Floats, LINE, Simd, Vector, vectorized};

/// Probabilities below `e` to this power count as zero, which keeps gradients from going denormal.
const NEGLIGIBLE: f32 = -50.0;

/// The sum of `-weight * log_softmax(logits)` over rows of `classes`. Each weight is replaced by the
/// gradient of that sum at its logit.
pub(crate) fn cross_entropy(
    simd: Simd,
    logits: &[f32],
    classes: usize,
    weights: &mut [f32],
) -> f64 {
    assert_eq!(logits.len(), weights.len());
    let mut losses = vec![0.0; logits.len() / classes];
    let (tasks, weights) = (parallel::task_count(0, 4 * logits.len()), Disjoint::new(weights));
    parallel::for_each_part(&mut losses, 1, tasks, |rows, losses| {
        vectorized!(simd, |v| for (row, loss) in rows.zip(losses) {
            let range = row * classes..(row + 1) * classes;
            // SAFETY: the row is in the weights, and is this task's.
            *loss = row_loss(v, &logits[range.clone()], unsafe { weights.part(range) });
        })
    });
    losses.iter().sum()
}

#[inline(always)]
fn row_loss<V: Vector>(v: V, logits: &[f32], weights: &mut [f32]) -> f64 {
    let (lowest, zero) = (v.splat(f32::NEG_INFINITY), v.zero());
    let mut highest = lowest;
    for vector in pieces(0..logits.len(), V::LANES) {
        highest = highest.raised_to(v.read(&logits[vector], lowest));
    }
    let highest = v.splat(highest.max());
    let (mut total, mut weight, mut weighted) = (zero, zero, zero);
    for vector in pieces(0..logits.len(), V::LANES) {
        let shifted = v.read(&logits[vector.clone()], lowest) - highest;
        let weights = v.read(&weights[vector], zero);
        (total, weight) = (total + exp_or_zero(shifted), weight + weights);
        // A class with no weight adds nothing, even at minus infinity.
        weighted = weighted + zero.when(weights.eq(zero), weights * shifted);
    }
    let (total, weight) = (total.sum(), weight.sum());
    for vector in pieces(0..logits.len(), V::LANES) {
        let share = exp_or_zero(v.read(&logits[vector.clone()], lowest) - highest);
        let gradient = share * v.splat(weight / total) - v.read(&weights[vector.clone()], zero);
        v.write(gradient, &mut weights[vector]);
    }
    f64::from(weight) * f64::from(total).ln() - f64::from(weighted.sum())
}

#[inline(always)]
fn exp_or_zero<V: Vector>(x: Floats<V>) -> Floats<V> {
    x.v.zero().when(x.lt(x.v.splat(NEGLIGIBLE)), x.exp())
}

/// Writes the binary cross-entropy of each logit and target.
pub(crate) fn binary_cross_entropy(
    simd: Simd,
    logits: &[f32],
    targets: &[f32],
    losses: &mut [f32],
) {
    each_vector::<false>(simd, logits, targets, 1.0, losses);
}

/// Writes `scale` times its gradient at each logit.
pub(crate) fn binary_cross_entropy_grad(
    simd: Simd,
    [logits, targets]: [&[f32]; 2],
    scale: f32,
    gradients: &mut [f32],
) {
    each_vector::<true>(simd, logits, targets, scale, gradients);
}

fn each_vector<const GRADIENT: bool>(
    simd: Simd,
    logits: &[f32],
    targets: &[f32],
    scale: f32,
    to: &mut [f32],
) {
    let tasks = parallel::task_count(0, 4 * logits.len());
    parallel::for_each_part(to, LINE, tasks, |range, to| {
        let (logits, targets) = (&logits[range.clone()], &targets[range]);
        vectorized!(simd, |v| for vector in pieces(0..to.len(), v.width()) {
            let x = v.read(&logits[vector.clone()], v.zero());
            let target = v.read(&targets[vector.clone()], v.zero());
            let value = if GRADIENT {
                Activation::Sigmoid.apply(x) - target
            } else {
                softplus(x) - x * target
            };
            v.write(value * v.splat(scale), &mut to[vector]);
        })
    });
}

/// `ln(1 + e^x)`, as `max(x, 0) + 2 atanh(s)` with `s = e / (2 + e)` and `e = exp(-|x|)`.
#[inline(always)]
fn softplus<V: Vector>(x: Floats<V>) -> Floats<V> {
    let v = x.v;
    let small = exp_or_zero(v.zero() - x.at_least(v.zero() - x));
    let s = small / (v.splat(2.0) + small);
    let mut series = v.zero();
    for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series.mul_add(s * s, v.splat(2.0 / odd));
    }
    series.mul_add(s, x.at_least(v.zero()))
}
