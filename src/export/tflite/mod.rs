//! Export to TFLite.

mod c_array;
mod lowering;
mod memory;
mod schema;
mod subgraph;
mod table;
mod task_metadata;
mod windows;

use std::path::Path;

pub(super) use schema::Code;
use serde::Serialize;
use subgraph::Subgraph;

use super::trace::LIMIT_GIB;
use super::{Format, Gates, Trace, metadata};
use crate::error::{Result, ensure};
use crate::model::{Description, write_atomically};
use crate::nn::Model;

/// A model as a TFLite file, for LiteRT and TFLite Micro.
///
/// It takes `images`, which are `[1, rows, columns, channels]` from 0 to 1. It normalises them, and
/// gives `logits`, or a [`Model`]'s outputs by their names.
pub struct Tflite {
    subgraph: Subgraph,
    classes: Vec<String>,
    bytes: Vec<u8>,
    /// That of the bytes before the zip of labels.
    model_len: usize,
}

/// What a [`Tflite`] model needs of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// The size of the file.
    pub file_bytes: usize,
    /// The most that its activations take at once.
    pub peak_activation_bytes: usize,
    /// All the memory that TFLite Micro needs for it, with a margin.
    pub arena_bytes: usize,
}

impl Tflite {
    /// The float form of `model`. [`Int8Model::tflite`](crate::model::Int8Model::tflite) gives the other.
    pub fn new(model: &dyn Model, description: &Description) -> Result<Self> {
        let trace = Trace::of(model, description).and_then(|trace| trace.simplified(Gates::Whole));
        Self::of(&trace.map_err(|error| error.within("cannot export"))?, description)
    }

    pub(crate) fn of(trace: &Trace, description: &Description) -> Result<Self> {
        let subgraph = lowering::lower(trace).map_err(|error| error.within("cannot export"))?;
        let weight: usize =
            subgraph.values.iter().filter_map(|it| it.data.as_ref()).map(Vec::len).sum();
        ensure!(
            (weight + weight / 4) >> 30 < LIMIT_GIB,
            "cannot export: the model takes {weight} bytes, and a TFLite file holds under {LIMIT_GIB} GiB"
        );
        let (name, ours) =
            (metadata::graph_name(description), metadata::entries(description, "NHWC"));
        let mut entries = Vec::from_iter(ours.clone().map(|(key, json)| (key, json.into_bytes())));
        entries.push((task_metadata::KEY, task_metadata::encode(&subgraph, description, &name)));
        let (model, labels) =
            (subgraph.encode(&name, &entries), task_metadata::labels(description));
        let ([.., (_, preprocessing)], model_len) = (ours, model.len());
        let files = [(task_metadata::LABELS, &*labels), ("preprocessing.json", &*preprocessing)];
        let bytes = task_metadata::with_files(model, &files)?;
        Ok(Self { subgraph, classes: description.classes.clone(), bytes, model_len })
    }

    /// The file's contents.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its size, and the memory that it runs in.
    pub fn footprint(&self) -> Footprint {
        Footprint {
            file_bytes: self.bytes.len(),
            peak_activation_bytes: self.subgraph.peak_activation_bytes(),
            arena_bytes: self.subgraph.arena_bytes(),
        }
    }

    /// Writes the file, atomically. It never replaces a file of weights.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Format::Tflite.check_destination(&path)?;
        write_atomically(path.as_ref(), &self.bytes)
    }

    /// Writes it as C source, with its labels, its list of ops and an arena size. The names in the
    /// source start with the file's: `model.h` has `model_data`.
    pub fn save_c_array(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Format::CArray.check_destination(path)?;
        let (model, stem) = (&self.bytes[..self.model_len], path.file_stem().unwrap_or_default());
        let source =
            c_array::source(&self.subgraph, model, &self.classes, &stem.to_string_lossy())?;
        write_atomically(path, source.as_bytes())
    }
}
