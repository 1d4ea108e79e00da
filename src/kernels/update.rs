//! The optimizers' sweeps. They zero values that have decayed to almost nothing, because products of
//! those are denormal and slow every later step.

use super::parallel;
use super::simd::{Simd, vectorized};

/// The most elements in a [`Segment`].
pub(crate) const SEGMENT_LEN: usize = 8192;

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Decay is added to the gradient.
    Sgd { rate: f32, decay: f32, momentum: f32, nesterov: bool },
    /// `keep` is what decoupled decay leaves of a weight. `rate` and `root_scale` hold the bias
    /// corrections of the two moments.
    Adam {
        rate: f32,
        keep: f32,
        betas: [f32; 2],
        complements: [f32; 2],
        root_scale: f32,
        epsilon: f32,
    },
}

/// A run of one parameter, with its gradient and its optimizer state.
pub(crate) struct Segment<'a> {
    pub rule: Rule,
    pub weights: &'a mut [f32],
    pub gradient: &'a [f32],
    pub first: &'a mut [f32],
    /// Empty for SGD.
    pub second: &'a mut [f32],
}

pub(crate) fn update(simd: Simd, segments: &mut [Segment]) {
    let floats = segments.iter().map(|segment| 5 * segment.weights.len()).sum();
    parallel::for_each_part(segments, 1, parallel::task_count(0, floats), |_, segments| {
        for Segment { rule, weights, gradient, first, second } in segments {
            vectorized!(simd, |_v| apply(*rule, weights, gradient, first, second));
        }
    });
}

#[inline(always)]
fn apply(rule: Rule, weights: &mut [f32], gradient: &[f32], first: &mut [f32], second: &mut [f32]) {
    let values = weights.iter_mut().zip(gradient).zip(first);
    match rule {
        Rule::Sgd { rate, decay, momentum, nesterov } => {
            for ((weight, gradient), velocity) in values {
                let gradient = gradient + decay * *weight;
                *velocity = flushed(momentum * *velocity + gradient, 1e-20);
                let step = if nesterov { gradient + momentum * *velocity } else { *velocity };
                *weight = flushed(*weight - rate * step, 1e-20);
            }
        }
        Rule::Adam { rate, keep, betas, complements, root_scale, epsilon } => {
            for (((weight, &gradient), mean), square) in values.zip(second) {
                let gradient = flushed(gradient, 1e-16);
                *mean = flushed(betas[0] * *mean + complements[0] * gradient, 1e-20);
                *square = flushed(betas[1] * *square + complements[1] * gradient * gradient, 1e-36);
                let step = rate * *mean / (square.sqrt() * root_scale + epsilon);
                *weight = flushed(keep * *weight - step, 1e-20);
            }
        }
    }
}

#[inline(always)]
pub(crate) fn flushed(value: f32, tiny: f32) -> f32 {
    if value.abs() < tiny { 0.0 } else { value }
}
