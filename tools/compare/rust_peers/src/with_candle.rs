//! The step in candle. It has no gradient for pools that overlap and no momentum, so it does a
//! little less than the others: its pools are 2x2, and its SGD is plain.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{BatchNorm, Conv2d, Conv2dConfig, Optimizer, SGD, VarBuilder, VarMap};

use crate::{BATCH, BLOCKS, CLASSES, FEATURES, LEARNING_RATE, SIDE, STEM, Step};

struct Unit {
    convolution: Conv2d,
    norm: BatchNorm,
    pools: bool,
}

impl Unit {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let convolved = match self.convolution.config().groups {
            1 => input.apply(&self.convolution)?,
            _ => depthwise(input, self.convolution.weight())?,
        };
        let output = convolved.apply_t(&self.norm, true)?.clamp(0f32, 6f32)?;
        if self.pools { output.max_pool2d(2) } else { Ok(output) }
    }
}

/// Nine shifted products. They train faster than candle's grouped convolution, which is one
/// convolution for each channel.
fn depthwise(input: &Tensor, filter: &Tensor) -> Result<Tensor> {
    let (_, channels, rows, columns) = input.dims4()?;
    let padded = input.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?;
    let taps = filter.reshape((1, channels, 1, 9))?;
    let product = |tap: usize| {
        let shifted = padded.narrow(2, tap / 3, rows)?.narrow(3, tap % 3, columns)?;
        shifted.broadcast_mul(&taps.narrow(3, tap, 1)?.contiguous()?)
    };
    (1..9).try_fold(product(0)?, |sum, tap| sum + product(tap)?)
}

pub fn step(labels: &[u32]) -> Result<Step> {
    let (device, variables) = (Device::Cpu, VarMap::new());
    let root = VarBuilder::from_varmap(&variables, DType::F32, &device);
    let mut units = Vec::new();
    let mut push = |from, to, kernel: usize, groups, pools| -> Result<()> {
        let config = Conv2dConfig { padding: kernel / 2, groups, ..Conv2dConfig::default() };
        let place = root.pp(units.len());
        let convolution = candle_nn::conv2d_no_bias(from, to, kernel, config, place.pp("conv"))?;
        let norm = candle_nn::batch_norm(to, 1e-5, place.pp("norm"))?;
        units.push(Unit { convolution, norm, pools });
        Ok(())
    };
    push(1, STEM, 3, 1, false)?;
    for (from, to, pools) in BLOCKS {
        push(from, from, 3, from, false)?;
        push(from, to, 1, 1, pools)?;
    }
    let classifier = candle_nn::linear(FEATURES, CLASSES, root.pp("classifier"))?;
    let images = Tensor::randn(0f32, 1f32, (BATCH, 1, SIDE, SIDE), &device)?;
    let labels = Tensor::new(labels, &device)?;
    let mut optimizer = SGD::new(variables.all_vars(), LEARNING_RATE)?;
    let mut step = move || {
        let features = units.iter().try_fold(images.clone(), |x, unit| unit.forward(&x))?;
        let logits = features.mean((2, 3))?.apply(&classifier)?;
        let loss = candle_nn::loss::cross_entropy(&logits, &labels)?;
        optimizer.backward_step(&loss)?;
        loss.to_scalar()
    };
    Ok(Box::new(move || step().expect("the shapes fit")))
}
