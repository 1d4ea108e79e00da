//! Lays a model file out as layers, with timm's names and its rounding of channel counts.

use super::Architecture;
use super::file::{GateStyle, Head, Kind, Stage, kernel_or_3};
use super::values::Ratio;
use crate::model::FeatureMap;
use crate::nn::{
    Activation, AvgPool2d, BatchNorm, Block, Conv2d, DepthwiseSeparable, Flatten,
    FusedInvertedResidual, GlobalAvgPool, InvertedResidual, Layer, MaxPool2d, Padding, Reshape,
    Sequential, SqueezeExcite, UniversalInvertedBottleneck,
};

const STEM: &str = "stem";

/// Everything before the classifier.
pub struct Features {
    pub layers: Sequential,
    pub count: usize,
    /// The output of the stem and of each block, with the place of its last layer.
    pub maps: Vec<(usize, FeatureMap)>,
}

pub fn features(architecture: &Architecture) -> Features {
    let file = &*architecture.file;
    let stem = file.stem.get_ref();
    let mut builder = Builder {
        architecture,
        channels: architecture.settings.preprocessing.channels(),
        stride: 1,
        blocks_before: 0,
        block_count: file.blocks().count(),
    };
    let outputs = builder.end_width(stem.channels.0, stem.fixed, stem.fixed_below);
    builder.stride = stem.stride.map_or(1, |stride| stride.0);
    let window = [kernel_or_3(stem.kernel), builder.stride];
    let mut layers = builder.conv(["conv_stem", "bn1"], outputs, window, file.activation);
    let mut maps = vec![(layers.len() - 1, builder.map(STEM.to_owned()))];
    let kept = architecture.settings.last_block.as_ref().map(|last| {
        file.blocks().position(|(name, ..)| name == *last).map_or(0, |place| place + 1)
    });
    for (name, stage, index) in file.blocks().take(kept.unwrap_or(usize::MAX)) {
        layers = layers.named(&name, builder.block(stage, index));
        maps.push((layers.len() - 1, builder.map(name)));
        builder.blocks_before += 1;
    }
    let layers = match file.head.as_ref().filter(|_| kept.is_none()) {
        Some(head) => layers.named("", builder.head(head)),
        None => layers.named("", GlobalAvgPool),
    };
    Features { layers, count: builder.channels, maps }
}

struct Builder<'a> {
    architecture: &'a Architecture,
    /// Those of the last layer so far.
    channels: usize,
    /// From the input to that layer.
    stride: usize,
    blocks_before: usize,
    block_count: usize,
}

impl Builder<'_> {
    fn map(&self, after: String) -> FeatureMap {
        FeatureMap { after, stride: self.stride, channels: self.channels }
    }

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
        (self.channels, self.stride) = (outputs, self.stride.saturating_mul(stride));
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
