//! The model file: its keys, and the checks between them.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::values::{Count, Each, Rate, Ratio};
use crate::error::{Error, Result, ensure, invalid};
use crate::model::preprocessing::MAX_SIDE;
use crate::model::{Fit, Interpolation, Preprocessing, check_version};
use crate::nn::Activation;
use crate::text::{check_len, line_at};

const VERSION: u64 = 1;
pub const MAX_BYTES: u64 = 1 << 20;
const MAX_BLOCKS: usize = 4096;
pub const MAX_CHANNELS: usize = 65_536;
pub const MAX_CLASSES: usize = 1_000_000;

type Channels = Count<1, MAX_CHANNELS>;
type Kernel = Count<0, 31>;
type Stride = Count<1, 16>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelFile {
    #[serde(rename = "version")]
    _version: u64,
    pub classes: Count<1, MAX_CLASSES>,
    pub activation: Activation,
    pub pretrained: Option<String>,
    #[serde(default)]
    pub squeeze_excite_style: GateStyle,
    #[serde(default)]
    pub dropout: Rate,
    #[serde(default)]
    pub stochastic_depth: Rate,
    #[serde(default)]
    pub padding: PaddingStyle,
    pub epsilon: Option<Ratio<1>>,
    input: Spanned<Input>,
    pub stem: Spanned<Stem>,
    pub stages: Vec<Spanned<Stage>>,
    pub head: Option<Head>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PaddingStyle {
    #[default]
    Centered,
    Same,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GateStyle {
    #[default]
    MobileNetV3,
    EfficientNet,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    channels: Channels,
    size: Each<Count<1, MAX_SIDE>>,
    fit: Option<Fit>,
    crop_fraction: Option<f64>,
    #[serde(default)]
    interpolation: Interpolation,
    mean: Option<Each<f32>>,
    std: Option<Each<f32>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stem {
    pub channels: Channels,
    pub kernel: Option<Kernel>,
    pub stride: Option<Stride>,
    pub fixed_below: Option<Ratio<16>>,
    #[serde(default)]
    pub fixed: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    pub channels: Channels,
    #[serde(default)]
    pub after_pool: bool,
    pub norm: Option<bool>,
    pub fixed_below: Option<Ratio<16>>,
    #[serde(default)]
    pub fixed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Conv,
    Separable,
    Inverted,
    Fused,
    Universal,
    MaxPool,
    AvgPool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub block: Kind,
    repeat: Option<Count<1, MAX_BLOCKS>>,
    pub stride: Option<Stride>,
    pub channels: Option<Each<Channels>>,
    pub kernel: Option<Each<Kernel>>,
    pub start_kernel: Option<Each<Kernel>>,
    pub expand: Option<Each<Ratio<64>>>,
    pub squeeze_excite: Option<Ratio<1>>,
    pub activation: Option<Activation>,
    pub residual: Option<bool>,
    pub linear: Option<bool>,
}

impl ModelFile {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Spanned<Count<0, { i32::MAX as usize }>>,
        }

        check_len(text.len() as u64, MAX_BYTES)?;
        let at = |span: Range<usize>| {
            move |error: Error| error.within(&line_at(text.as_bytes(), span.start))
        };
        let located = |error: toml::de::Error| {
            at(error.span().unwrap_or_default())(invalid!("{}", error.message()))
        };
        // A newer file may have keys that we do not know, and its version is the thing to report.
        let Versioned { version } = toml::from_str(text).map_err(located)?;
        check_version(version.get_ref().0 as u64, VERSION).map_err(at(version.span()))?;

        let file: Self = toml::from_str(text).map_err(located)?;
        file.preprocessing().map_err(at(file.input.span()))?;
        check_odd("kernel", kernel_or_3(file.stem.get_ref().kernel))
            .map_err(at(file.stem.span()))?;
        let mut blocks = 0;
        for stage in &file.stages {
            blocks += stage.get_ref().repeat();
            stage.get_ref().check(blocks).map_err(at(stage.span()))?;
        }
        Ok(file)
    }

    /// Each block's name, its stage, and its place in that.
    pub fn blocks(&self) -> impl Iterator<Item = (String, &Stage, usize)> {
        self.stages.iter().map(Spanned::get_ref).enumerate().flat_map(|(number, stage)| {
            (0..stage.repeat()).map(move |index| (format!("blocks.{number}.{index}"), stage, index))
        })
    }

    /// Whether it says how an image is to be fitted.
    pub fn chooses_fit(&self) -> bool {
        let Input { fit, crop_fraction, .. } = self.input.get_ref();
        fit.is_some() || crop_fraction.is_some()
    }

    pub fn preprocessing(&self) -> Result<Preprocessing> {
        let Input { channels: Count(channels), size, mean, std, .. } = self.input.get_ref();
        ensure!(size.listed().is_none_or(|len| len == 2), "size is a number or [rows, columns]");
        let mut preprocessing = Preprocessing::plain([size.at(0).0, size.at(1).0], *channels);
        for (key, given, values) in
            [("mean", mean, &mut preprocessing.mean), ("std", std, &mut preprocessing.std)]
        {
            let Some(given) = given else { continue };
            let len = given.listed().unwrap_or(*channels);
            ensure!(len == *channels, "{key} has {len} values for {channels} channels");
            *values = (0..len).map(|channel| given.at(channel)).collect();
        }
        preprocessing.interpolation = self.input.get_ref().interpolation;
        preprocessing.crop_fraction = self.input.get_ref().crop_fraction.unwrap_or(1.0);
        let preprocessing = preprocessing.with_fit(self.input.get_ref().fit.unwrap_or_default());
        preprocessing.check().map(|()| preprocessing)
    }
}

impl Stage {
    pub fn repeat(&self) -> usize {
        self.repeat.map_or(1, |repeat| repeat.0)
    }

    pub fn kernel(&self, block: usize) -> usize {
        kernel_or_3(self.kernel.as_ref().map(|kernel| kernel.at(block)))
    }

    pub fn start_kernel(&self, block: usize) -> usize {
        self.start_kernel.as_ref().map_or(0, |kernel| kernel.at(block).0)
    }

    /// `blocks` counts those of this stage and all before it.
    fn check(&self, blocks: usize) -> Result<()> {
        ensure!(blocks <= MAX_BLOCKS, "a model may have at most {MAX_BLOCKS} blocks");
        let is_pool = matches!(self.block, Kind::MaxPool | Kind::AvgPool);
        let is_block = !is_pool && self.block != Kind::Conv;
        let expands = is_block && self.block != Kind::Separable;
        for (key, is_given, applies) in [
            ("channels", self.channels.is_some(), !is_pool),
            ("repeat", self.repeat.is_some(), !is_pool),
            ("activation", self.activation.is_some(), !is_pool),
            ("expand", self.expand.is_some(), expands),
            ("squeeze_excite", self.squeeze_excite.is_some(), is_block),
            ("residual", self.residual.is_some(), is_block),
            ("linear", self.linear.is_some(), self.block == Kind::Separable),
            ("start_kernel", self.start_kernel.is_some(), self.block == Kind::Universal),
        ] {
            ensure!(applies || !is_given, "`{key}` does not apply to this kind of block");
        }
        ensure!(is_pool || self.channels.is_some(), "this stage needs `channels`");
        ensure!(!expands || self.expand.is_some(), "this stage needs `expand`");
        let repeat = self.repeat();
        for (key, listed) in [
            ("channels", self.channels.as_ref().and_then(Each::listed)),
            ("kernel", self.kernel.as_ref().and_then(Each::listed)),
            ("start_kernel", self.start_kernel.as_ref().and_then(Each::listed)),
            ("expand", self.expand.as_ref().and_then(Each::listed)),
        ] {
            let len = listed.unwrap_or(repeat);
            ensure!(len == repeat, "`{key}` lists {len} values, and `repeat` is {repeat}");
        }
        for block in 0..repeat {
            match (self.block, self.kernel(block)) {
                (Kind::Universal, 0) | (Kind::MaxPool | Kind::AvgPool, 1..) => {}
                (_, 0) => return Err(invalid!("`kernel` may be 0 only in a universal block")),
                (_, kernel) => check_odd("kernel", kernel)?,
            }
            check_odd("start_kernel", self.start_kernel(block).max(1))?;
        }
        Ok(())
    }
}

pub fn kernel_or_3(kernel: Option<Kernel>) -> usize {
    kernel.map_or(3, |kernel| kernel.0)
}

fn check_odd(key: &str, kernel: usize) -> Result<()> {
    ensure!(kernel % 2 == 1, "`{key}` is {kernel}, and a convolution's must be odd");
    Ok(())
}
