use std::path::Path;

use super::{TensorReader, TensorWriter};
use crate::error::Result;
use crate::nn::Module;

/// Saves the parameters and running statistics of `module` as a safetensors file, with PyTorch's
/// names and layouts. The write is atomic.
///
/// ```
/// use mobigrad::model::{load_weights, save_weights};
/// use mobigrad::{Runtime, nn::Linear};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let path = folder.path().join("weights.safetensors");
/// let (trained, fresh) = (Linear::new(4, 2), Linear::new(4, 2));
/// Runtime::new(0).initialize(&trained)?;
/// save_weights(&trained, &path)?;
/// load_weights(&fresh, &path)?;
/// assert_eq!(fresh.weight.value()?.view(), trained.weight.value()?.view());
/// # Ok::<(), mobigrad::Error>(())
/// ```
pub fn save_weights(module: &(impl Module + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    let mut writer = TensorWriter::default();
    writer.module("", module)?;
    writer.save(path.as_ref())
}

/// Loads a safetensors file of `f32`, `f16`, `bf16` or `f64` into `module`, which need not be
/// initialised. A missing, extra or misshapen tensor is an error, and then no parameter changes.
pub fn load_weights(module: &(impl Module + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    TensorReader::open(path.as_ref())?.load("", module)
}
