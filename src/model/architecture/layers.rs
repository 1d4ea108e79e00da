//! Lays a model file out as layers, with timm's names and its rounding of channel counts.

use super::Architecture;
use super::file::{GateStyle, Head, Kind, Stage, kernel_or_3};
use super::values::Ratio;
use crate::nn::{
    Activation, AvgPool2d, BatchNorm, Block, Conv2d, DepthwiseSeparable, Flatten,
    FusedInvertedResidual, GlobalAvgPool, InvertedResidual, Layer, MaxPool2d, Padding, Reshape,
    Sequential, SqueezeExcite, UniversalInvertedBottleneck,
};

/// Everything before the classifier, and the number of features that it gives.
pub fn features(architecture: &Architecture) -> (Sequential, usize) {
    let file = &*architecture.file;
    let stem = file.stem.get_ref();
    let mut builder = Builder {
        architecture,
        channels: architecture.settings.preprocessing.channels(),
        blocks_before: 0,
        block_count: file.stages.iter().map(|stage| stage.get_ref().repeat()).sum(),
    };
    let outputs = builder.end_width(stem.channels.0, stem.fixed, stem.fixed_below);
    let window = [kernel_or_3(stem.kernel), stem.stride.map_or(1, |stride| stride.0)];
    let mut layers = builder.conv(["conv_stem", "bn1"], outputs, window, file.activation);
    for (number, stage) in file.stages.iter().enumerate() {
        for index in 0..stage.get_ref().repeat() {
            let block = builder.block(stage.get_ref(), index);
            layers = layers.named(&format!("blocks.{number}.{index}"), block);
            builder.blocks_before += 1;
        }
    }
    let layers = match &file.head {
        Some(head) => layers.named("", builder.head(head)),
        None => layers.then(GlobalAvgPool),
    };
    (layers, builder.channels)
}

struct Builder<'a> {
    architecture: &'a Architecture,
    /// Those of the last layer so far.
    channels: usize,
    blocks_before: usize,
    block_count: usize,
}

impl Builder<'_> {
    fn width(&self, channels: usize) -> usize {
        match self.architecture.settings.width {
            1.0 => channels,
            width => round_to_8(channels as f64 * width),
        }
    }

    /// The width of the stem or the head.
    fn end_width(&self, channels: usize, fixed: bool, fixed_below: Option<Ratio<16>>) -> usize {
        let width = self.architecture.settings.width;
        let is_fixed = fixed || fixed_below.is_some_and(|limit| width < limit.0);
        if is_fixed { channels } else { self.width(channels) }
    }

    fn conv(
        &mut self,
        names: [&str; 2],
        outputs: usize,
        [kernel, stride]: [usize; 2],
        activation: Activation,
    ) -> Sequential {
        let inputs = std::mem::replace(&mut self.channels, outputs);
        let (padding, epsilon) = self.architecture.convolutions();
        Sequential::new()
            .named(names[0], Conv2d::new(inputs, outputs, kernel).stride(stride).padding(padding))
            .named(names[1], BatchNorm::new(outputs).epsilon(epsilon))
            .then(activation)
    }

    fn block(&mut self, stage: &Stage, index: usize) -> Box<dyn Layer> {
        let (file, inputs) = (&*self.architecture.file, self.channels);
        let outputs = stage.channels.as_ref().map_or(inputs, |each| self.width(each.at(index).0));
        let expand = stage.expand.as_ref().map(|each| each.at(index).0);
        let expanded = expand.map_or(inputs, |expand| round_to_8(inputs as f64 * expand));
        let kernel = stage.kernel(index);
        let is_pool = stage.channels.is_none();
        let stride = stage.stride.filter(|_| index == 0).map(|stride| stride.0);
        let stride = stride.unwrap_or(if is_pool { kernel } else { 1 });
        let activation = stage.activation.unwrap_or(file.activation);
        let gate = stage.squeeze_excite.map(|Ratio(ratio)| match file.squeeze_excite_style {
            GateStyle::MobileNetV3 => {
                SqueezeExcite::new(expanded, round_to_8(expanded as f64 * ratio))
            }
            GateStyle::EfficientNet => {
                let reduced = expanded as f64 * (ratio / expand.unwrap_or(1.0));
                SqueezeExcite::new(expanded, (reduced.round_ties_even() as usize).max(1))
                    .activations(activation, Activation::Sigmoid)
            }
        });
        let depth = self.blocks_before as f32 / self.block_count as f32;
        let drop_rate = self.architecture.settings.stochastic_depth * depth;
        let ((padding, epsilon), residual) = (self.architecture.convolutions(), stage.residual);
        let shared =
            Shared { kernel, stride, padding, epsilon, activation, gate, residual, drop_rate };
        let block: Box<dyn Layer> = match stage.block {
            Kind::Conv => {
                Box::new(self.conv(["conv", "bn1"], outputs, [kernel, stride], activation))
            }
            Kind::Separable if stage.linear == Some(true) => {
                shared.on(DepthwiseSeparable::new(inputs, outputs).linear_output())
            }
            Kind::Separable => shared.on(DepthwiseSeparable::new(inputs, outputs)),
            Kind::Inverted => shared.on(InvertedResidual::new(inputs, expanded, outputs)),
            Kind::Fused => shared.on(FusedInvertedResidual::new(inputs, expanded, outputs)),
            Kind::Universal => shared
                .on(UniversalInvertedBottleneck::new(inputs, expanded, outputs)
                    .start_kernel(stage.start_kernel(index))),
            Kind::MaxPool => Box::new(MaxPool2d::new(kernel).stride(stride).padding(padding)),
            Kind::AvgPool => Box::new(AvgPool2d::new(kernel).stride(stride).padding(padding)),
        };
        self.channels = outputs;
        block
    }

    fn head(&mut self, head: &Head) -> Sequential {
        let (inputs, activation) = (self.channels, self.architecture.file.activation);
        let outputs = self.end_width(head.channels.0, head.fixed, head.fixed_below);
        let layers = if head.norm.unwrap_or(true) {
            let norm = if head.after_pool { "norm_head" } else { "bn2" };
            self.conv(["conv_head", norm], outputs, [1, 1], activation)
        } else {
            self.channels = outputs;
            let convolution = Conv2d::new(inputs, outputs, 1).bias();
            Sequential::new().named("conv_head", convolution).then(activation)
        };
        if head.after_pool {
            let pixel = Reshape(vec![1, 1, inputs]);
            Sequential::new().then(GlobalAvgPool).then(pixel).named("", layers).then(Flatten)
        } else {
            layers.then(GlobalAvgPool)
        }
    }
}

/// The settings that every kind of [`Block`] takes.
struct Shared {
    kernel: usize,
    stride: usize,
    padding: Padding,
    epsilon: f32,
    activation: Activation,
    gate: Option<SqueezeExcite>,
    residual: Option<bool>,
    drop_rate: f32,
}

impl Shared {
    fn on<Kind: 'static>(self, block: Block<Kind>) -> Box<dyn Layer>
    where
        Block<Kind>: Layer,
    {
        let block = block.kernel(self.kernel).stride(self.stride).padding(self.padding);
        let mut block = block.epsilon(self.epsilon).activation(self.activation);
        if let Some(gate) = self.gate {
            block = block.squeeze_excite(gate);
        }
        if let Some(residual) = self.residual {
            block = block.residual(residual);
        }
        Box::new(block.stochastic_depth(self.drop_rate))
    }
}

/// The nearest multiple of 8 that is no more than a tenth below `channels`.
fn round_to_8(channels: f64) -> usize {
    let nearest = ((channels + 4.0) as usize / 8 * 8).max(8);
    if (nearest as f64) < 0.9 * channels { nearest + 8 } else { nearest }
}
