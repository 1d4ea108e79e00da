use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Architecture, Preprocessing, TensorReader, TensorWriter};
use crate::error::{Result, ensure};
use crate::nn::Module;

/// What a saved model holds beside its weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// The network's definition, or `None` for a hand-written model.
    pub architecture: Option<Architecture>,
    /// A name for each logit, or none for a model that gives something else.
    pub classes: Vec<String>,
    /// How an image becomes the model's input.
    pub preprocessing: Preprocessing,
}

impl Description {
    /// Describes a network built from `architecture`, with that one's preprocessing.
    pub fn new(architecture: &Architecture, classes: Vec<String>) -> Self {
        let preprocessing = architecture.preprocessing().clone();
        Self { architecture: Some(architecture.clone()), classes, preprocessing }
    }

    /// Describes a model that is defined in Rust.
    pub fn hand_written(classes: Vec<String>, preprocessing: Preprocessing) -> Self {
        Self { architecture: None, classes, preprocessing }
    }

    /// The description in a saved model, or `None` for a file of weights alone.
    pub fn read(path: impl AsRef<Path>) -> Result<Option<Self>> {
        Self::in_file(&TensorReader::open(path.as_ref())?)
    }

    pub(crate) fn in_file(reader: &TensorReader) -> Result<Option<Self>> {
        let description: Option<Self> = reader.metadata("model")?;
        description.iter().try_for_each(Self::check).map_err(|cause| reader.failure(cause))?;
        Ok(description)
    }

    /// A saved model of `module`, to which more can be added.
    pub(crate) fn writer(&self, module: &(impl Module + ?Sized)) -> Result<TensorWriter> {
        self.check()?;
        let mut writer = TensorWriter::default();
        writer.module("", module)?;
        writer.metadata("model", self)?;
        Ok(writer)
    }

    /// Fails unless `shape` is that of the logits of `batch` images.
    pub(crate) fn check_logits(&self, shape: &[usize], batch: usize) -> Result<()> {
        let needed = [batch, self.classes.len()];
        ensure!(
            shape == needed,
            "the model gives shape {shape:?}, and its class names need {needed:?}"
        );
        Ok(())
    }

    /// As [`Self::check_logits`], for a model's only output. One with other axes may be anything.
    pub(crate) fn check_output(&self, shape: &[usize], batch: usize) -> Result<()> {
        let is_logits = shape.len() == 2 && !self.classes.is_empty();
        if is_logits { self.check_logits(shape, batch) } else { Ok(()) }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.preprocessing.check()?;
        let (names, channels) = (self.classes.len(), self.preprocessing.channels());
        let Some(architecture) = &self.architecture else { return Ok(()) };
        let (classes, inputs) = (architecture.classes(), architecture.preprocessing().channels());
        ensure!(names == classes, "there are {names} class names for {classes} classes");
        ensure!(
            channels == inputs,
            "the preprocessing has {channels} channels, and the network takes {inputs}"
        );
        Ok(())
    }
}

/// As [`save_weights`](super::save_weights), with `description` in the metadata, so that the file
/// alone makes a [`Classifier`](super::Classifier).
pub fn save_model(
    module: &(impl Module + ?Sized),
    description: &Description,
    path: impl AsRef<Path>,
) -> Result<()> {
    description.writer(module)?.save(path.as_ref())
}

/// The names of ImageNet's 1,000 classes, in the order of the pretrained models' logits.
pub fn imagenet_classes() -> Vec<String> {
    include_str!("../../models/imagenet-classes.txt").lines().map(str::to_owned).collect()
}
