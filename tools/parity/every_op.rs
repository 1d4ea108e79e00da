//! A hand-written model with each exportable op, in the forms that the built-in models lack.

use mobigrad::geometry::Window;
use mobigrad::model::Preprocessing;
use mobigrad::ndarray::arr1;
use mobigrad::nn::{
    AvgPool2d, BatchNorm, Conv2d, DepthwiseConv2d, FusedInvertedResidual, Layer, Linear, MaxPool2d,
    Padding,
};
use mobigrad::{Init, Parameter, Result, Role, Var};

pub fn preprocessing() -> Preprocessing {
    Preprocessing { mean: vec![0.3, 0.6], std: vec![0.2, 0.4], ..Preprocessing::plain([12, 10], 2) }
}

pub struct EveryOp {
    stem: Conv2d,
    norms: [BatchNorm; 4],
    fused: FusedInvertedResidual,
    spread: DepthwiseConv2d,
    filter: Parameter,
    positions: Parameter,
    mixer: Linear,
    tokens: Linear,
    head: Linear,
}

mobigrad::module!(EveryOp { stem, norms, fused, spread, filter, positions, mixer, tokens, head });

impl EveryOp {
    pub fn new(classes: usize) -> Self {
        let uniform = |shape: &[usize]| Parameter::new(shape, Role::Weight, Init::Uniform(0.5));
        Self {
            stem: Conv2d::new(2, 3, [3, 2]).stride([2, 1]).padding(Padding::Same).bias(),
            norms: [3, 6, 4, classes].map(BatchNorm::new),
            fused: FusedInvertedResidual::new(3, 8, 3),
            spread: DepthwiseConv2d::new(3, 3).depth_multiplier(2).dilation([1, 2]).bias(),
            filter: uniform(&[2, 3, 3, 2]),
            positions: uniform(&[6, 10, 1]),
            mixer: Linear::new(12, 4),
            tokens: Linear::new(4, 4).without_bias(),
            head: Linear::new(60 + 4 + 3, classes),
        }
    }
}

impl Layer for EveryOp {
    fn forward(&self, images: Var) -> Result<Var> {
        let (tape, batch) = (images.tape().clone(), images.shape()[0]);
        // The stem has a second reader, so its norm cannot be folded.
        let stem = self.stem.forward(images)?;
        let stem = (self.norms[0].forward(stem.clone())?.silu()? - stem)?;
        let stem = (self.fused.forward(stem)? + tape.parameter(&self.positions)?)?;

        let computed_filter = tape.parameter(&self.filter)?.sigmoid()?;
        let window = Window::new(1).padding(Padding::Same);
        let left = stem.clone().depthwise_conv2d(&computed_filter, None, window)?.hard_sigmoid()?;
        let right = self.norms[1].forward(self.spread.forward(stem.clone())?)?.hard_swish()?;
        let mixed = self.mixer.forward(Var::concat(&[left, right.detach()?])?)?;
        let mixed = (mixed * tape.input(arr1(&[1.0, -2.0, 0.5, 3.0])))?;
        let mixed = (&mixed * mixed.clone().mean_axis(3)?.reshape(&[batch, 6, 10, 1])?)?;

        let average = AvgPool2d::new(3).stride(2).padding(1).forward(mixed.clone())?;
        let pooled =
            (MaxPool2d::new(3).stride(2).padding(Padding::Same).forward(mixed)? + average)?;
        let tokens = self.tokens.forward(pooled.clone().reshape(&[batch, 15, 4])?)?;
        let tokens = self.norms[2].forward(tokens)?.relu()?.sum_axis(1)?.scale(0.1)?;
        let stem = stem.reshape(&[batch, 4, 15, 3])?.sum_axis(2)?.relu6()?.mean_axis(1)?;
        let features = Var::concat(&[pooled.flatten()?, tokens, stem])?.dropout(0.2)?;
        self.norms[3].forward(self.head.forward(features)?)
    }
}
