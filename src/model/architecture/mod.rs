//! Networks described in TOML.

mod file;
mod layers;
mod values;

use std::path::Path;
use std::sync::Arc;

use file::{MAX_BYTES, MAX_CHANNELS, MAX_CLASSES, ModelFile, PaddingStyle};
pub(super) use layers::Features;
use serde::{Deserialize, Serialize};

use super::{Network, Origin, Preprocessing};
use crate::error::{Error, InFile, Result, ensure, invalid};
use crate::geometry::Pair;
use crate::nn::{Module, Padding, is_under, name_parameters};

const MAX_PARAMETERS: usize = 1_000_000_000;
const DEFAULT_EPSILON: f32 = 1e-5;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../models/", $name, ".toml")))),*] };
}

const BUILT_IN: [(&str, &str); 10] = built_in![
    "mobilenet_mini",
    "mobilenetv1_100",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv3_small_050",
    "mobilenetv3_large_100",
    "mobilenetv4_conv_small",
    "efficientnet_b0",
    "efficientnet_lite0",
    "convnet_mini"
];

/// A model file, and the settings that adapt it to a task.
///
/// ```
/// use mobigrad::model::Architecture;
/// use mobigrad::nn::Module;
///
/// let architecture = Architecture::open("mobilenetv2_100")?;
/// assert_eq!(architecture.build()?.parameter_count(), 3_504_872);
/// let small = architecture.with_width(0.5).with_classes(5).with_size([120, 160]).build()?;
/// mobigrad::Runtime::new(0).initialize(&small)?;
/// # Ok::<(), mobigrad::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Adapted", try_from = "Adapted")]
#[must_use]
pub struct Architecture {
    file: Arc<ModelFile>,
    settings: Adapted,
}

/// What a saved model keeps of its architecture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Adapted {
    name: String,
    definition: String,
    width: f64,
    classes: usize,
    dropout: f32,
    stochastic_depth: f32,
    preprocessing: Preprocessing,
    /// The block after which the network is cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_block: Option<String>,
    /// These three take the place of the file's, for weights that need others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    padding: Option<PaddingStyle>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    epsilon: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pretrained: Option<String>,
}

impl Architecture {
    /// The built-in model of this name, the model file at this path, or the network of the hub model
    /// of this name, such as `timm/tf_efficientnet_b0.ns_jft_in1k`.
    pub fn open(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        if let Some((name, text)) = BUILT_IN.iter().find(|(name, _)| path == Path::new(name)) {
            return Self::parse(name, text);
        }
        if let origin @ Origin::Hub(_) = Origin::of(path) {
            let described = origin.description()?.and_then(|described| described.architecture);
            return Ok(described.expect("the hub's models have one"));
        }
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        let advice = format!("A model is a TOML file, or one of {names}");
        let file = std::fs::File::open(path).in_file(path);
        let text = file.and_then(|file| crate::text::read(file, MAX_BYTES).in_file(path));
        let text = text.map_err(|error| error.advising(advice))?;
        Self::parse(&path.file_stem().unwrap_or_default().to_string_lossy(), &text).in_file(path)
    }

    /// Reads the text of a model file.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let file = ModelFile::parse(text)?;
        let settings = Adapted {
            name: name.to_owned(),
            definition: text.to_owned(),
            width: 1.0,
            classes: file.classes.0,
            dropout: file.dropout.0,
            stochastic_depth: file.stochastic_depth.0,
            preprocessing: file.preprocessing()?,
            last_block: None,
            padding: None,
            epsilon: None,
            pretrained: None,
        };
        Ok(Self { file: Arc::new(file), settings })
    }

    /// Every built-in model.
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().map(|(name, text)| Self::parse(name, text).expect("a tested file"))
    }

    /// The built-in name, or the file's without its extension.
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.settings.classes
    }

    /// The input's size, channels and normalisation.
    pub fn preprocessing(&self) -> &Preprocessing {
        &self.settings.preprocessing
    }

    /// The hub name of its pretrained weights, if it has any.
    pub fn pretrained(&self) -> Option<&str> {
        self.settings.pretrained.as_deref().or(self.file.pretrained.as_deref())
    }

    pub(crate) fn width(&self) -> f64 {
        self.settings.width
    }

    /// Whether `name` stands for a built-in model, and not for a file of the same name and contents.
    pub(crate) fn is_built_in(name: &Path) -> bool {
        BUILT_IN.iter().any(|(known, _)| name == Path::new(known))
    }

    /// Whether its file has a `fit` or a `crop_fraction`.
    pub(crate) fn chooses_fit(&self) -> bool {
        self.file.chooses_fit()
    }

    /// Whether the two come from one text.
    pub(crate) fn is_defined_as(&self, other: &Self) -> bool {
        self.settings.definition == other.settings.definition
    }

    /// The padding of its windows and the epsilon of its norms, which no tensor's shape shows.
    pub(crate) fn convolutions(&self) -> (Padding, f32) {
        let padding = match self.settings.padding.unwrap_or(self.file.padding) {
            PaddingStyle::Centered => Padding::Centered,
            PaddingStyle::Same => Padding::Same,
        };
        let epsilon = self.settings.epsilon.or(self.file.epsilon.map(|epsilon| epsilon.0 as f32));
        (padding, epsilon.unwrap_or(DEFAULT_EPSILON))
    }

    pub(crate) fn with_convolutions(mut self, padding: Padding, epsilon: f32) -> Self {
        if self.convolutions() != (padding, epsilon) {
            let is_same = padding == Padding::Same;
            self.settings.padding =
                Some(if is_same { PaddingStyle::Same } else { PaddingStyle::Centered });
            self.settings.epsilon = Some(epsilon);
        }
        self
    }

    pub(super) fn with_pretrained(mut self, hub_name: Option<&str>) -> Self {
        self.settings.pretrained = hub_name.map(String::from);
        self
    }

    /// Scales the channel counts, and rounds them to multiples of 8 as timm does.
    pub fn with_width(mut self, multiplier: f64) -> Self {
        self.settings.width = multiplier;
        self
    }

    /// Sets the number of classes.
    pub fn with_classes(mut self, classes: usize) -> Self {
        self.settings.classes = classes;
        self
    }

    /// Sets the input size: one number, or `[rows, columns]`.
    pub fn with_size(mut self, size: impl Into<Pair>) -> Self {
        self.settings.preprocessing.size = size.into().0;
        self
    }

    /// Sets the number of input channels. If it changes, each is normalised by the average of the
    /// earlier means and deviations.
    pub fn with_channels(mut self, channels: usize) -> Self {
        let Preprocessing { mean, std, .. } = &mut self.settings.preprocessing;
        for values in [mean, std].into_iter().filter(|values| values.len() != channels) {
            let average = values.iter().sum::<f32>() / values.len() as f32;
            // One past the limit is enough for `build` to refuse.
            *values = vec![average; channels.min(MAX_CHANNELS + 1)];
        }
        self
    }

    /// Sets the input's size, channels and normalisation together.
    pub fn with_preprocessing(mut self, preprocessing: Preprocessing) -> Self {
        self.settings.preprocessing = preprocessing;
        self
    }

    /// Sets the rate of dropout before the classifier.
    pub fn with_dropout(mut self, rate: f32) -> Self {
        self.settings.dropout = rate;
        self
    }

    /// Sets the rate of stochastic depth. Block `i` of `n` is dropped at `i / n` of it.
    pub fn with_stochastic_depth(mut self, rate: f32) -> Self {
        self.settings.stochastic_depth = rate;
        self
    }

    /// Ends the network after a block such as `blocks.3.1`, or a stage such as `blocks.3`. The global
    /// pool and the classifier then follow that, with no head.
    pub fn cut_after(mut self, block: &str) -> Result<Self> {
        let names = self.block_names();
        let last = names.iter().rfind(|name| is_under(name, block)).ok_or_else(|| {
            let list = if names.len() > 40 {
                format!("{} to {}", names[0], names[names.len() - 1])
            } else {
                names.join(", ")
            };
            invalid!("{} has no block {block:?}, only {list}", self.name())
        })?;
        self.settings.last_block = Some(last.clone());
        Ok(self)
    }

    /// The block after which it is cut, if it is.
    pub fn last_block(&self) -> Option<&str> {
        self.settings.last_block.as_deref()
    }

    /// Those that it has kept.
    fn block_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.file.blocks().map(|(name, ..)| name).collect();
        let last = names.iter().position(|name| Some(&**name) == self.last_block());
        names.truncate(last.map_or(usize::MAX, |last| last + 1));
        names
    }

    /// The network, with named parameters that have no values yet.
    pub fn build(&self) -> Result<Network> {
        self.check().map_err(|error| error.within(self.name()))?;
        let network = Network::new(self.clone(), layers::features(self), self.settings.dropout);
        let (name, count) = (self.name(), network.parameter_count());
        ensure!(
            count <= MAX_PARAMETERS,
            "{name} has {count} parameters, and the limit is {MAX_PARAMETERS}"
        );
        name_parameters(&network);
        Ok(network)
    }

    fn check(&self) -> Result<()> {
        let Adapted { width, classes, dropout, stochastic_depth, .. } = self.settings;
        ensure!(
            width > 0.0 && width <= 16.0,
            "the width multiplier is {width}, and must be above 0 and at most 16"
        );
        ensure!(
            (1..=MAX_CLASSES).contains(&classes),
            "there are {classes} classes, and there must be from 1 to {MAX_CLASSES}"
        );
        ensure!(
            (1..=MAX_CHANNELS).contains(&self.preprocessing().channels()),
            "the input must have from 1 to {MAX_CHANNELS} channels"
        );
        for (name, rate) in [("dropout", dropout), ("stochastic depth", stochastic_depth)] {
            ensure!((0.0..1.0).contains(&rate), "{name} is {rate}, and must be from 0 to below 1");
        }
        if let Some(last) = self.last_block() {
            ensure!(
                self.block_names().iter().any(|name| name == last),
                "it has no block {last:?} to end with"
            );
        }
        self.preprocessing().check()
    }
}

impl PartialEq for Architecture {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

impl From<Architecture> for Adapted {
    fn from(architecture: Architecture) -> Self {
        architecture.settings
    }
}

impl TryFrom<Adapted> for Architecture {
    type Error = Error;

    fn try_from(settings: Adapted) -> Result<Self> {
        let file = ModelFile::parse(&settings.definition)
            .map_err(|cause| invalid!("the definition of {}: {cause}", settings.name))?;
        Ok(Self { file: Arc::new(file), settings })
    }
}
