//! Models as files for other runtimes. Each format is an exhaustive match over a [`Trace`].

mod coding;
mod destination;
mod metadata;
mod onnx;
mod plain;
mod replay;
mod tflite;
mod tidy;
mod trace;

pub(crate) use coding::Coding;
pub use destination::Format;
pub use onnx::export_onnx;
pub(crate) use onnx::save_onnx;
pub(crate) use replay::{GATE_FILTER, Gates, Step};
pub use tflite::{Footprint, Tflite};
pub(crate) use trace::Trace;
