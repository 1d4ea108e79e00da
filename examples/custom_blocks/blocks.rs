//! Three blocks that are not built in, and a small network of them.

use mobigrad::nn::*;
use mobigrad::{Init, Parameter, Result, Role, Var};

/// ShuffleNetV2's unit (Ma et al., 2018). Half of the channels pass by.
pub struct ShuffleUnit {
    branch: Sequential,
}
mobigrad::module!(ShuffleUnit { branch });

impl ShuffleUnit {
    pub fn new(channels: usize) -> Self {
        let half = channels / 2;
        let pointwise = |layers: Sequential| {
            layers
                .then(Conv2d::new(half, half, 1))
                .then(BatchNorm::new(half))
                .then(Activation::Relu)
        };
        let layers = pointwise(Sequential::new());
        Self {
            branch: pointwise(
                layers.then(DepthwiseConv2d::new(half, 3)).then(BatchNorm::new(half)),
            ),
        }
    }
}

impl Layer for ShuffleUnit {
    fn forward(&self, input: Var) -> Result<Var> {
        let half = input.shape()[3] / 2;
        let [kept, changed] = input.split(3, [half, half])?;
        Var::concat(&[kept, self.branch.forward(changed)?])?.channel_shuffle(2)
    }
}

/// ConvNeXt's block (Liu et al., 2022).
pub struct ConvNextBlock {
    body: Sequential,
    gamma: Parameter,
}
mobigrad::module!(ConvNextBlock { body, gamma });

impl ConvNextBlock {
    pub fn new(channels: usize) -> Self {
        let body = Sequential::new()
            .then(DepthwiseConv2d::new(channels, 7).bias())
            .then(LayerNorm::new(channels).epsilon(1e-6))
            .then(Linear::new(channels, 4 * channels))
            .then(Gelu)
            .then(Linear::new(4 * channels, channels));
        Self { body, gamma: Parameter::new(&[channels], Role::Bias, Init::Constant(0.1)) }
    }
}

impl Layer for ConvNextBlock {
    fn forward(&self, input: Var) -> Result<Var> {
        let gamma = input.tape().parameter(&self.gamma)?;
        (self.body.forward(input.clone())? * gamma)? + input
    }
}

/// MobileNetV4's attention (Qin et al., 2024). All heads share keys and values, from a halved image.
pub struct MobileAttention {
    norm: BatchNorm,
    query: Linear,
    key: Sequential,
    value: Sequential,
    output: Linear,
}
mobigrad::module!(MobileAttention { norm, query, key, value, output });

impl MobileAttention {
    pub fn new(channels: usize, heads: usize, depth: usize) -> Self {
        let linear = |inputs, outputs| Linear::new(inputs, outputs).without_bias();
        let [key, value] = [(); 2].map(|()| {
            let halved = Sequential::new().then(DepthwiseConv2d::new(channels, 3).stride(2));
            halved.then(BatchNorm::new(channels)).then(linear(channels, depth))
        });
        let (query, output) = (linear(channels, heads * depth), linear(heads * depth, channels));
        Self { norm: BatchNorm::new(channels), query, key, value, output }
    }
}

impl Layer for MobileAttention {
    fn forward(&self, input: Var) -> Result<Var> {
        let x = self.norm.forward(input.clone())?;
        let (keys, values) = (self.key.forward(x.clone())?, self.value.forward(x.clone())?);
        let queries = self.query.forward(x)?;
        let (shape, depth) = (queries.shape().to_vec(), keys.shape()[3]);
        let tokens = |image: Var| {
            let count = image.shape()[1..].iter().product::<usize>() / depth;
            image.reshape(&[shape[0], count, depth])
        };
        let scores = tokens(queries)?.matmul(&tokens(keys)?.transpose()?)?;
        let mixed = scores.scale((depth as f32).powf(-0.5))?.softmax()?.matmul(&tokens(values)?)?;
        self.output.forward(mixed.reshape(&shape)?)? + input
    }
}

pub fn network(channels: usize, classes: usize) -> Sequential {
    Sequential::new()
        .then(FusedInvertedResidual::new(channels, 16, 32).stride(2))
        .then(ShuffleUnit::new(32))
        .then(InvertedResidual::new(32, 96, 48).stride(2))
        .then(ConvNextBlock::new(48))
        .then(MobileAttention::new(48, 2, 16))
        .then(GlobalAvgPool)
        .then(Linear::new(48, classes))
}
