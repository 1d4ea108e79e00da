//! Models as files: architectures in TOML, weights in safetensors, pretrained weights, ONNX and TFLite.

mod architecture;
mod atomic;
mod checksum;
mod classifier;
mod description;
mod hub;
mod layout;
mod network;
mod origin;
mod preprocessing;
mod reader;
mod version;
mod weights;
mod writer;

pub use architecture::Architecture;
pub(crate) use atomic::{Replacement, write_atomically};
pub use classifier::{Classifier, Prediction};
pub use description::{Description, imagenet_classes, save_model};
pub use hub::download;
pub(crate) use layout::Arrangement;
pub use network::{FeatureMap, Network};
pub(crate) use origin::Origin;
pub use preprocessing::{Fit, Intensity, Interpolation, Preprocessing};
pub(crate) use reader::TensorReader;
pub(crate) use version::check_version;
pub use weights::{Leftovers, load_weights, load_weights_in_part, save_weights};
pub(crate) use writer::TensorWriter;

pub use crate::export::{Footprint, Format, Tflite, export_onnx};
pub use crate::quantize::{Comparison, Int8Model, Quantizing};

/// The version of the safetensors files that we write.
const FORMAT_VERSION: u64 = 2;

/// All our metadata is one JSON object under this key. Several keys would be written in a random
/// order, and equal models would not be equal files.
const METADATA_KEY: &str = "mobigrad";
