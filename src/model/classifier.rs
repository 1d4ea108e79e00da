use std::path::Path;

use ndarray::{Array2, ArrayView1, ArrayView4, Axis};
use serde::Serialize;

use super::{Architecture, Description, Intensity, Origin, TensorReader};
use crate::error::{Result, ensure, invalid};
use crate::kernels::memory::Pool;
use crate::nn::Layer;
use crate::{Precision, Runtime, Tensor};

/// Images go through the model about this many pixels at a time, which bounds its memory.
const PIXELS_AT_ONCE: usize = 8 * 224 * 224;

/// A trained model with its class names and preprocessing. Many threads can use one at once, and
/// each call runs on the caller's rayon pool.
///
/// ```no_run
/// use mobigrad::model::Classifier;
/// use mobigrad::ndarray::Array4;
///
/// let classifier = Classifier::open("run/model.safetensors")?;
/// let pixels = Array4::<u8>::zeros(classifier.description().preprocessing.batch_shape(1));
/// let best = &classifier.predict(pixels.view(), 1)?[0][0];
/// println!("{}: {:.2}", best.label, best.probability);
/// # Ok::<(), mobigrad::Error>(())
/// ```
pub struct Classifier {
    model: Box<dyn Layer>,
    description: Description,
    runtime: Runtime,
    inputs: Pool,
}

/// One class that an image may belong to.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    /// The class's place among the logits.
    pub index: usize,
    /// Its name.
    pub label: String,
    /// The softmax of its logit.
    pub probability: f32,
}

impl Classifier {
    /// Wraps a model whose parameters have values.
    pub fn new(model: impl Layer + 'static, description: Description) -> Result<Self> {
        description.check()?;
        ensure!(!description.classes.is_empty(), "a classifier needs at least one class name");
        let (runtime, inputs) = (Runtime::new(0), Pool::new(16 << 20));
        Ok(Self { model: Box::new(model), description, runtime, inputs })
    }

    /// Loads the saved model at this path, timm's weights with their `config.json` beside them, or the
    /// hub model of this name, such as `timm/mobilenetv2_100.ra_in1k`.
    pub fn open(path_or_name: impl AsRef<Path>) -> Result<Self> {
        let origin = Origin::of(path_or_name.as_ref());
        let description = origin.description().map_err(|error| match origin {
            Origin::File(path) if !path.exists() => {
                let models = Architecture::built_in();
                let names: Vec<_> =
                    models.filter_map(|it| it.pretrained().map(String::from)).collect();
                error.advising(format!("Hub models have names such as {}", names.join(", ")))
            }
            _ => error,
        })?;
        Self::from_reader(TensorReader::open(&origin.weights()?)?, description)
    }

    /// Loads the bytes of a saved model.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_reader(TensorReader::from_bytes(bytes)?, None)
    }

    /// Loads the bytes of a saved hand-written model into `model`.
    pub fn from_bytes_into(model: impl Layer + 'static, bytes: &[u8]) -> Result<Self> {
        let mut reader = TensorReader::from_bytes(bytes)?;
        let description = description_in(&reader)?;
        reader.load("", &model)?;
        Self::new(model, description)
    }

    fn from_reader(mut reader: TensorReader, description: Option<Description>) -> Result<Self> {
        let description = description.map_or_else(|| description_in(&reader), Ok)?;
        let architecture = description.architecture.as_ref().ok_or_else(|| {
            reader.fault(
                "this model is hand-written, so only the Rust program that defines its struct can \
                 load it, with `load_weights` or `Classifier::from_bytes_into`",
            )
        })?;
        let network = architecture.build().map_err(|cause| reader.failure(cause))?;
        reader.load("", &network)?;
        Self::new(network, description)
    }

    /// Sets the precision in which it runs, in place of `f32`.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { runtime: self.runtime.precision(precision), ..self }
    }

    /// Its class names, preprocessing and architecture.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The model, which takes normalised images.
    pub fn model(&self) -> &dyn Layer {
        &*self.model
    }

    /// How many images go through the model together. The larger they are, the fewer.
    pub fn batch(&self) -> usize {
        let [rows, columns] = self.description.preprocessing.size;
        PIXELS_AT_ONCE.div_ceil(rows * columns)
    }

    /// Fails if there is too little memory for a [batch](Self::batch).
    pub fn check_memory(&self) -> Result<()> {
        let shape = self.description.preprocessing.batch_shape(self.batch());
        let runtime = self.runtime.shape_only_twin();
        // A model that cannot be traced, such as one that reads values, may still run.
        let _ = runtime.infer().placeholder(&shape).and_then(|it| self.model.forward(it)?.finish());
        let bytes = runtime.budgeted_bytes() + 6 * shape.iter().product::<usize>() as u64;
        crate::budget::check(bytes, format_args!("an input of {}x{}", shape[2], shape[1]))
    }

    /// The `[batch, classes]` logits of `[batch, rows, columns, channels]` images that are resized
    /// and cropped, but not normalised.
    pub fn logits<T: Intensity>(&self, images: ArrayView4<T>) -> Result<Array2<f32>> {
        let (given, classes) = (images.shape(), self.description.classes.len());
        let needed @ [batch, ..] = self.description.preprocessing.batch_shape(given[0]);
        ensure!(given == needed, "the images have shape {given:?}, and the model takes {needed:?}");
        let mut logits = Vec::new();
        for part in images.axis_chunks_iter(Axis(0), self.batch()) {
            let input = self.runtime.infer().input(self.normalize(part)?);
            let output = self.model.forward(input)?.tensor()?;
            self.description.check_logits(output.shape(), part.len_of(Axis(0)))?;
            logits.extend_from_slice(output.as_slice());
        }
        if let Some(place) = logits.iter().position(|logit| !logit.is_finite()) {
            let image = place / classes;
            return Err(invalid!(
                "the logits of image {image} are not finite: check its pixels and the weights"
            ));
        }
        Ok(Array2::from_shape_vec([batch, classes], logits).expect("a row for each image"))
    }

    /// The `top` likeliest classes of each image, best first. See [`Self::logits`] for the images.
    pub fn predict<T: Intensity>(
        &self,
        images: ArrayView4<T>,
        top: usize,
    ) -> Result<Vec<Vec<Prediction>>> {
        Ok(self.logits(images)?.rows().into_iter().map(|logits| self.rank(logits, top)).collect())
    }

    /// The model's input for images as [`Self::logits`] takes them.
    pub fn normalize<T: Intensity>(&self, images: ArrayView4<T>) -> Result<Tensor> {
        let preprocessing = &self.description.preprocessing;
        let (given, channels) = (images.len_of(Axis(3)), preprocessing.channels());
        ensure!(
            given == channels,
            "the images have {given} channels, and the model takes {channels}"
        );
        let mut input = Tensor::from_pool(&self.inputs, images.shape())?;
        let images = images.as_standard_layout();
        preprocessing.normalize(images.as_slice().expect("standard layout"), input.as_mut_slice());
        Ok(input)
    }

    fn rank(&self, logits: ArrayView1<f32>, top: usize) -> Vec<Prediction> {
        let mut order: Vec<_> = (0..logits.len()).collect();
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let weight = |index: usize| f64::from(logits[index] - logits[order[0]]).exp();
        let total: f64 = (0..logits.len()).map(weight).sum();
        let prediction = |&index: &usize| Prediction {
            index,
            label: self.description.classes[index].clone(),
            probability: (weight(index) / total) as f32,
        };
        order.iter().take(top).map(prediction).collect()
    }
}

fn description_in(reader: &TensorReader) -> Result<Description> {
    Description::in_file(reader)?.ok_or_else(|| {
        reader.fault(
            "the file holds weights alone or a checkpoint, with no architecture, class names or \
             preprocessing: a run's saved model is its model.safetensors, and timm's weights need \
             their config.json beside them",
        )
    })
}
