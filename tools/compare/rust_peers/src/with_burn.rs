//! The step on Flex, burn's CPU backend in pure Rust.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::momentum::MomentumConfig;
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::activation::relu6;
use burn::tensor::module::adaptive_avg_pool2d;
use burn::tensor::{Device, Distribution, Int, Tensor};

use crate::{BATCH, BLOCKS, CLASSES, FEATURES, LEARNING_RATE, SIDE, STEM, Step};

#[derive(Module, Debug)]
struct Unit {
    convolution: Conv2d,
    norm: BatchNorm,
}

impl Unit {
    fn new(channels: [usize; 2], kernel: usize, groups: usize, device: &Device) -> Self {
        let convolution = Conv2dConfig::new(channels, [kernel; 2])
            .with_padding(PaddingConfig2d::Same)
            .with_groups(groups)
            .with_bias(false);
        Self {
            convolution: convolution.init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        relu6(self.norm.forward(self.convolution.forward(input)))
    }
}

#[derive(Module, Debug)]
struct Network {
    stem: Unit,
    depthwise: Vec<Unit>,
    pointwise: Vec<Unit>,
    classifier: Linear,
}

impl Network {
    fn new(device: &Device) -> Self {
        Self {
            stem: Unit::new([1, STEM], 3, 1, device),
            depthwise: BLOCKS.map(|(from, ..)| Unit::new([from; 2], 3, from, device)).into(),
            pointwise: BLOCKS.map(|(from, to, _)| Unit::new([from, to], 1, 1, device)).into(),
            classifier: LinearConfig::new(FEATURES, CLASSES).init(device),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let padding = PaddingConfig2d::Explicit(1, 1, 1, 1);
        let pool = MaxPool2dConfig::new([3; 2]).with_strides([2; 2]).with_padding(padding).init();
        let mut x = self.stem.forward(images);
        for (block, (.., pools)) in BLOCKS.into_iter().enumerate() {
            x = self.pointwise[block].forward(self.depthwise[block].forward(x));
            if pools {
                x = pool.forward(x);
            }
        }
        self.classifier.forward(adaptive_avg_pool2d(x, [1; 2]).reshape([BATCH, FEATURES]))
    }
}

pub fn step(labels: &[u32]) -> Step {
    let device = Device::flex().autodiff();
    let images = Tensor::random([BATCH, 1, SIDE, SIDE], Distribution::Normal(0.0, 1.0), &device);
    let labels = Tensor::<1, Int>::from_data(labels, &device);
    let criterion = CrossEntropyLossConfig::new().init(&device);
    let momentum = MomentumConfig::new().with_momentum(0.9).with_dampening(0.0);
    let mut optimizer = SgdConfig::new().with_momentum(Some(momentum)).init();
    let mut kept = Some(Network::new(&device));
    Box::new(move || {
        let network = kept.take().expect("each step puts it back");
        let loss = criterion.forward(network.forward(images.clone()), labels.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &network);
        kept = Some(optimizer.step(LEARNING_RATE, network, gradients));
        loss.into_scalar()
    })
}
