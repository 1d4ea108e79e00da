//! A small network with one of most things, and batches for it.

use mobigrad::ndarray::Array4;
use mobigrad::nn::*;
use mobigrad::optim::Optimizer;
use mobigrad::{Result, Runtime};

use crate::trial::{Dice, narrow};

pub fn network() -> Sequential {
    let gated = InvertedResidual::new(24, 72, 24).squeeze_excite(SqueezeExcite::new(72, 18));
    Sequential::new()
        .named("stem", Conv2d::new(3, 16, 3))
        .named("norm", BatchNorm::new(16))
        .then(Activation::Relu)
        .named("separable", DepthwiseSeparable::new(16, 24))
        .then(MaxPool2d::new(3).stride(2).padding(1))
        .named("gated", gated.kernel(5).activation(Activation::HardSwish).stochastic_depth(0.2))
        .named("strided", InvertedResidual::new(24, 144, 160).stride(2))
        .named("wide", Conv2d::new(160, 330, 1))
        .then(GlobalAvgPool)
        .then(Dropout(0.2))
        .named("head", Linear::new(330, 10))
}

pub fn initialized<M: Module>(runtime: &Runtime, model: M) -> Result<M> {
    runtime.initialize(&model).map(|()| model)
}

pub fn images(shape: [usize; 4], seed: u64) -> Array4<f32> {
    narrow(&Dice::new(seed).noise(shape))
}

/// One training step with labels that count up. The loss is 0 in a shape-only run.
pub fn step(
    runtime: &Runtime,
    model: &impl Layer,
    optimizer: &mut Optimizer,
    images: Array4<f32>,
) -> Result<f32> {
    let labels = Vec::from_iter((0..images.dim().0).map(|image| image % 10));
    let loss = model.forward(runtime.train().input(images))?.cross_entropy(&labels)?;
    optimizer.step(&loss.backward()?)?;
    Ok(loss.item().unwrap_or_default())
}

/// The values of every parameter and statistic.
pub fn values(model: &(impl Module + ?Sized)) -> Vec<Vec<f32>> {
    model.parameters().iter().map(|each| each.value().unwrap().as_slice().to_vec()).collect()
}
