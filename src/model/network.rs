use std::collections::HashMap;
use std::path::Path;

use super::architecture::Features;
use super::{Architecture, Description, Origin, TensorReader, download};
use crate::error::{Result, invalid};
use crate::nn::{Dropout, Layer, Linear, Module, Sequential, Visitor, is_under};
use crate::text::composed;
use crate::{Runtime, Tensor, Var};

/// The layers of an [`Architecture`]. It takes normalised `[batch, rows, columns, channels]` images
/// and gives logits.
pub struct Network {
    architecture: Architecture,
    features: Sequential,
    feature_count: usize,
    /// The last output at each stride, after the place of its layer among the features.
    maps: Vec<(usize, FeatureMap)>,
    classifier: Sequential,
}

/// The last output of a [`Network`] at one stride.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeatureMap {
    /// The block that gives it, or `stem`.
    pub after: String,
    /// The input's pixels along a side, for each of its own.
    pub stride: usize,
    /// Its channels.
    pub channels: usize,
}

impl Network {
    pub(super) fn new(architecture: Architecture, features: Features, dropout: f32) -> Self {
        let Features { layers: features, count: feature_count, maps } = features;
        let maps =
            maps.chunk_by(|a, b| a.1.stride == b.1.stride).flat_map(<[_]>::last).cloned().collect();
        let linear = Linear::new(feature_count, architecture.classes());
        let classifier = Sequential::new().then(Dropout(dropout)).named("classifier", linear);
        Self { architecture, features, feature_count, maps, classifier }
    }

    /// What it was built from.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The layers from images to `[batch, features]`.
    pub fn features(&self) -> &Sequential {
        &self.features
    }

    /// The number of features of an image.
    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// What [`Self::forward_maps`] gives, finest first.
    pub fn feature_maps(&self) -> Vec<FeatureMap> {
        self.maps.iter().map(|(_, map)| map.clone()).collect()
    }

    /// The last output at each stride, for a head of your own. The network's own head does not run.
    pub fn forward_maps(&self, mut input: Var) -> Result<Vec<Var>> {
        let (mut outputs, mut next) = (Vec::new(), 0);
        for &(last, _) in &self.maps {
            input = (next..=last)
                .try_fold(input, |value, place| self.features[place].forward(value))?;
            outputs.push(input.clone());
            next = last + 1;
        }
        Ok(outputs)
    }

    /// The rest: dropout and the last linear layer.
    pub fn classifier(&self) -> &Sequential {
        &self.classifier
    }

    /// The multiply-adds of its convolutions and linear layers for one image, forward.
    pub fn macs_per_image(&self) -> Result<u64> {
        let runtime = Runtime::shapes_only();
        let (tape, shape) = (runtime.infer(), self.architecture.preprocessing().batch_shape(1));
        self.forward(tape.placeholder(&shape)?)?;
        let graph = tape.graph();
        Ok(graph.nodes.iter().map(|node| graph.multiply_adds(node)).sum())
    }

    /// [Downloads](download) the architecture's pretrained weights, and [starts from](Self::start_from)
    /// them.
    pub fn load_pretrained(&self, runtime: &Runtime) -> Result<bool> {
        let name = self.architecture.pretrained().ok_or_else(|| {
            invalid!("{} has no pretrained weights on the hub", self.architecture.name())
        })?;
        self.start_from(runtime, download(name)?)
    }

    /// As [`load_weights`](super::load_weights), except that a classifier for another number of
    /// classes is left in the file, and `runtime` initialises ours. It returns whether that happened.
    /// A network that is [cut](Architecture::cut_after) leaves the later layers and their classifier too.
    pub fn start_from(&self, runtime: &Runtime, path: impl AsRef<Path>) -> Result<bool> {
        let (path, mut reader) = (path.as_ref(), TensorReader::open(path.as_ref())?);
        let described = Origin::File(path).description()?.and_then(|it| it.architecture);
        let own = self.architecture.convolutions();
        if let Some((padding, epsilon)) =
            described.map(|it| it.convolutions()).filter(|&it| it != own)
        {
            return Err(reader.fault(format_args!(
                "these weights need {padding:?} padding and an epsilon of {epsilon}, and the network \
                 has {:?} and {}",
                own.0, own.1
            )));
        }
        let is_cut_off = |name: &str| self.is_cut_off(name);
        let is_replaced = reader.names().iter().any(|name| is_cut_off(name))
            || self.stored_classes(&reader).is_some_and(|it| it != self.architecture.classes());
        let replaced = if is_replaced { self.classifier.parameters() } else { Vec::new() };
        reader.load_except("", self, |name| {
            is_cut_off(name) || (is_replaced && is_under(name, "classifier"))
        })?;
        runtime.fill(replaced)?;
        Ok(is_replaced)
    }

    /// Whether a tensor of this name would belong to a block or a head that has been cut off.
    fn is_cut_off(&self, name: &str) -> bool {
        let is_late =
            ["blocks", "conv_head", "bn2", "norm_head"].iter().any(|path| is_under(name, path));
        self.architecture.last_block().is_some()
            && is_late
            && !self.features.names().any(|layer| is_under(name, layer))
    }

    /// The outputs of the file's classifier, if that takes our features.
    fn stored_classes(&self, reader: &TensorReader) -> Option<usize> {
        match (reader.shape("classifier.weight"), reader.shape("classifier.bias")) {
            (Some(&[classes, features]), Some(&[biases])) => {
                ((features, biases) == (self.feature_count, classes)).then_some(classes)
            }
            _ => None,
        }
    }

    /// After [`Self::start_from`] a saved model, gives each of our `classes` the classifier's row of
    /// the saved class of that name, and the others zeros. It returns how many had one, and changes
    /// nothing if none had.
    pub fn keep_classes(&self, classes: &[String], path: impl AsRef<Path>) -> Result<usize> {
        let mut reader = TensorReader::open(path.as_ref())?;
        let Some(Description { classes: saved, .. }) = Description::in_file(&reader)? else {
            return Ok(0);
        };
        let places: HashMap<_, _> = saved.iter().map(|name| composed(name)).zip(0..).collect();
        let places: Vec<Option<usize>> =
            classes.iter().map(|name| places.get(&composed(name)).copied()).collect();
        let kept = places.iter().flatten().count();
        if kept == 0 || reader.names().iter().any(|name| self.is_cut_off(name)) {
            return Ok(0);
        }
        let stored = Linear::new(self.feature_count, saved.len()).parameters();
        for (own, like) in self.classifier.parameters().iter().zip(&stored) {
            let values = reader.tensor(&own.name(), like)?;
            let rows = values
                .as_slice()
                .chunks_exact(saved.len())
                .flat_map(|row| places.iter().map(|place| place.map_or(0.0, |place| row[place])));
            own.set(Tensor::new(own.shape(), rows.collect())?)?;
        }
        Ok(kept)
    }
}

impl Module for Network {
    fn visit(&self, visitor: &mut Visitor) {
        self.features.visit(visitor);
        self.classifier.visit(visitor);
    }
}

impl Layer for Network {
    fn forward(&self, input: Var) -> Result<Var> {
        self.classifier.forward(self.features.forward(input)?)
    }
}
