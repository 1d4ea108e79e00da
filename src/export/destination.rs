use std::path::Path;

use crate::error::{Error, Result};
use crate::model::TensorReader;

/// The endings by which programs know formats of model that we do not export.
const OTHER_ENDINGS: &str =
    "safetensors pt pth pte ptl pb h5 keras mlmodel mlpackage ort engine gguf xml toml";

/// A kind of exported file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For ONNX Runtime and others.
    Onnx,
    /// For LiteRT, which was called TensorFlow Lite.
    Tflite,
    /// A TFLite file as C source, for TFLite Micro.
    CArray,
}

impl Format {
    /// Fails if `path` holds weights, has the ending of another format, or lies in no folder. Saving
    /// checks this too.
    pub fn check_destination(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if path.is_file() && TensorReader::open(path).is_ok() {
            return Err(Error::file(path, "holds weights, which would be lost: give another name"));
        }
        if path.is_dir() {
            return Err(Error::file(path, "is a directory: give the name of a file"));
        }
        if path.parent().is_some_and(|it| !it.as_os_str().is_empty() && !it.is_dir()) {
            return Err(Error::file(path, "cannot be written: its folder does not exist"));
        }
        let (name, own, others) = match self {
            Self::Onnx => ("ONNX", "onnx", "tflite lite litert"),
            Self::Tflite => ("TFLite", "tflite", "onnx c cc cpp h"),
            Self::CArray => ("C source", "h", "onnx tflite lite litert"),
        };
        let ending = path.extension().unwrap_or_default();
        let mut others = others.split(' ').chain(OTHER_ENDINGS.split(' '));
        others.find(|other| ending.eq_ignore_ascii_case(other)).map_or(Ok(()), |other| {
            let cause = format!("would hold {name}, which .{other} is not: end its name in .{own}");
            Err(Error::file(path, cause))
        })
    }
}
