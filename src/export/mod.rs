//! Models as files for other runtimes. Each format is an exhaustive match over a [`Trace`].

mod onnx;
mod trace;

pub use onnx::export_onnx;
use trace::Trace;
