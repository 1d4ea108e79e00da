use ndarray::Axis;

use crate::Tensor;
use crate::export::Coding;
use crate::kernels::{Grid, Simd, channels};

/// It leaves a sum of products room within 32 bits.
const MOST_BIAS: f32 = (1 << 28) as f32;
/// Kernels refuse a sum whose unit is too small a part of the output's step.
const LEAST_RESCALING: f32 = 1.0 / (1 << 28) as f32;
/// With more weights than this for an output, one scale is as good as the next.
pub const FEW_WEIGHTS: usize = 64;
/// The scales that are tried for such a filter, and the ratio of each to the one before.
const CANDIDATES: i32 = 48;
const RATIO: f32 = 1.003;
/// Neighbouring pixels are alike, so an error in the sum of a window's weights counts this much more.
const SMOOTHNESS: f32 = 16.0;

/// The finest that kernels allow, one for each of the `biases`.
pub fn filter_scales(
    simd: Simd,
    filter: &Tensor,
    biases: &[f32],
    input: Grid,
    output: Grid,
) -> Vec<f32> {
    let [low, high] = channels::extremes(simd, filter.as_slice(), biases.len());
    let scale = |((low, high), bias): ((&f32, f32), &f32)| {
        let least_unit = (bias.abs() / MOST_BIAS).max(output.scale * LEAST_RESCALING);
        (high.max(-low) / Coding::MOST_WEIGHT).max(least_unit / input.scale)
    };
    low.iter().zip(high).zip(biases).map(scale).collect()
}

/// Gives each output of a small filter the nearby scale on which its weights round best. An edge
/// detector whose weights no longer add up to zero responds to brightness.
pub fn refine(scales: &mut [f32], filter: &Tensor) {
    let (outputs, taps) = (scales.len(), filter.shape()[0] * filter.shape()[1]);
    if filter.len() > FEW_WEIGHTS * outputs {
        return;
    }
    let (finest, mut least_errors) = (scales.to_vec(), vec![f32::INFINITY; outputs]);
    for candidate in 0..CANDIDATES {
        let tried = Vec::from_iter(finest.iter().map(|scale| scale * RATIO.powi(candidate)));
        let rounded = Coding::Filter(tried.clone()).round(filter);
        let differences = (&rounded.view() - &filter.view()).into_shape_with_order([
            taps,
            filter.len() / taps / outputs,
            outputs,
        ]);
        let differences = differences.expect("the output channel varies fastest");
        let each_input = differences.pow2().sum_axis(Axis(0))
            + differences.sum_axis(Axis(0)).pow2() * SMOOTHNESS;
        for (output, error) in each_input.sum_axis(Axis(0)).into_iter().enumerate() {
            if error < least_errors[output] {
                (least_errors[output], scales[output]) = (error, tried[output]);
            }
        }
    }
}
