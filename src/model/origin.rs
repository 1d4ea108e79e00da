//! What a set of weights says of the network that it belongs to: a saved model's description, or the
//! `config.json` that timm writes.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::hub::{self, CONFIG};
use super::{Architecture, Description, Fit, Interpolation, Preprocessing, imagenet_classes};
use crate::error::{InFile, Result, ensure, invalid};
use crate::nn::Padding;

const MAX_CONFIG_BYTES: u64 = 64 << 20;
const TENSORFLOW_EPSILON: f32 = 1e-3;

/// A file of weights or a hub name. Only [`Self::weights`] downloads the weights.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    File(&'a Path),
    Hub(&'a str),
}

impl<'a> Origin<'a> {
    pub fn of(path_or_name: &'a Path) -> Self {
        hub::name_in(path_or_name).map_or(Self::File(path_or_name), Self::Hub)
    }

    pub fn weights(&self) -> Result<PathBuf> {
        match self {
            Self::File(path) => Ok(path.to_path_buf()),
            Self::Hub(name) => hub::download(name),
        }
    }

    /// `None` for a file of bare weights with no `config.json` of timm's beside it.
    pub fn description(&self) -> Result<Option<Description>> {
        match *self {
            Self::File(path) => match (Description::read(path)?, path.with_file_name(CONFIG)) {
                (None, config) if config.is_file() => read_config(&config, None),
                (saved, _) => Ok(saved),
            },
            Self::Hub(name) => {
                if let Some(known) =
                    Architecture::built_in().find(|it| it.pretrained() == Some(name))
                {
                    return Ok(Some(Description::new(&known, imagenet_classes())));
                }
                let described = read_config(&hub::download_file(name, CONFIG)?, Some(name))?;
                ensure!(
                    described.is_some(),
                    "{name} is no timm model: its {CONFIG} names no architecture and input"
                );
                Ok(described)
            }
        }
    }
}

#[derive(Deserialize)]
struct Config {
    architecture: String,
    num_classes: Option<usize>,
    label_names: Option<Value>,
    global_pool: Option<String>,
    #[serde(default)]
    model_args: Map<String, Value>,
    pretrained_cfg: Option<Value>,
}

#[derive(Deserialize)]
struct Input {
    input_size: [usize; 3],
    mean: Vec<f32>,
    std: Vec<f32>,
    interpolation: Option<Interpolation>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
}

/// `None` if the file is another program's.
fn read_config(path: &Path, hub_name: Option<&str>) -> Result<Option<Description>> {
    let file = std::fs::File::open(path).in_file(path)?;
    let text = crate::text::read(file, MAX_CONFIG_BYTES).in_file(path)?;
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).in_file(path)?;
    if !json["architecture"].is_string()
        || (json["pretrained_cfg"].is_null() && json["input_size"].is_null())
    {
        return Ok(None);
    }
    let config = Config::deserialize(&json).in_file(path)?;
    // Early releases of timm wrote the input's keys at the top.
    let input =
        Input::deserialize(config.pretrained_cfg.as_ref().unwrap_or(&json)).in_file(path)?;
    config.describe(input, hub_name).map(Some).in_file(path)
}

impl Config {
    fn describe(&self, input: Input, hub_name: Option<&str>) -> Result<Description> {
        let changed = self.model_args.keys().find(|key| {
            !["num_classes", "in_chans", "drop_rate", "drop_path_rate"].contains(&key.as_str())
        });
        if let Some(key) = changed {
            return Err(invalid!("its model_args change the network by {key:?}: use a model file"));
        }
        let pool = self.global_pool.as_deref().unwrap_or("avg");
        ensure!(pool == "avg", "its global pool is {pool:?}, and ours is \"avg\"");
        let architecture = timm_architecture(&self.architecture)?;
        let count = self.num_classes.unwrap_or(architecture.classes());
        let architecture = architecture
            .with_classes(count)
            .with_preprocessing(input.preprocessing()?)
            .with_pretrained(hub_name);
        architecture.build()?;
        Ok(Description::new(&architecture, self.classes(count)))
    }

    fn classes(&self, count: usize) -> Vec<String> {
        let Some(names) = self.label_names.as_ref().filter(|names| !names.is_null()) else {
            let imagenet = imagenet_classes();
            let numbers = || (0..count).map(|index| index.to_string()).collect();
            return if imagenet.len() == count { imagenet } else { numbers() };
        };
        let name = |index: usize| {
            let name = names.get(index).or_else(|| names.get(index.to_string()));
            name.and_then(Value::as_str).map_or(index.to_string(), String::from)
        };
        (0..count).map(name).collect()
    }
}

impl Input {
    fn preprocessing(self) -> Result<Preprocessing> {
        let Self { input_size: [channels, rows, columns], mean, std, .. } = self;
        ensure!(mean.len() == channels, "it has {} means for {channels} channels", mean.len());
        let crop_fraction = self.crop_pct.unwrap_or(0.875);
        let fit = match self.crop_mode.as_deref().unwrap_or("center") {
            "center" => Fit::Crop,
            "squash" if crop_fraction == 1.0 => Fit::Stretch,
            mode => return Err(invalid!("its crop_mode is {mode:?}, and ours is \"center\"")),
        };
        let (interpolation, plain) = (
            self.interpolation.unwrap_or_default(),
            Preprocessing::plain([rows, columns], channels),
        );
        Ok(Preprocessing { fit, crop_fraction, interpolation, mean, std, ..plain })
    }
}

/// The built-in model behind one of timm's names, such as `tf_mobilenetv3_small_075`.
fn timm_architecture(name: &str) -> Result<Architecture> {
    /// A name without its last part, if that is a width in hundredths.
    fn family_and_width(name: &str) -> (&str, f64) {
        let (family, width) = name.rsplit_once('_').unwrap_or_default();
        let hundredths = width.parse::<u16>().ok().filter(|_| width.len() == 3);
        hundredths.map_or((name, 1.0), |hundredths| (family, f64::from(hundredths) / 100.0))
    }

    let ported = name.strip_prefix("tf_");
    let (family, width) = family_and_width(ported.unwrap_or(name));
    let mut architecture = Architecture::built_in()
        .find(|model| family_and_width(model.name()) == (family, 1.0))
        .ok_or_else(|| {
            invalid!("its architecture is {name:?}, which `mobigrad models` does not list")
        })?;
    if ported.is_some() {
        architecture = architecture.with_convolutions(Padding::Same, TENSORFLOW_EPSILON);
    }
    Ok(architecture.with_width(width))
}
