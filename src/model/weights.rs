use std::collections::HashSet;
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

/// What [`load_weights_in_part`] did not load. Each list is of names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leftovers {
    /// The module's parameters that the file lacks.
    pub missing: Vec<String>,
    /// Those that it has in another shape or type.
    pub misshapen: Vec<String>,
    /// The file's tensors that the module lacks.
    pub unused: Vec<String>,
}

/// As [`load_weights`], for the tensors that fit. The other parameters stay as they are, so initialise
/// the module first. It is an error if none fits.
pub fn load_weights_in_part(
    module: &(impl Module + ?Sized),
    path: impl AsRef<Path>,
) -> Result<Leftovers> {
    let (mut reader, wanted) = (TensorReader::open(path.as_ref())?, module.named_parameters());
    let misfits =
        wanted.iter().filter(|(name, parameter)| reader.misfit(name, parameter).is_some());
    let (missing, misshapen): (Vec<_>, Vec<_>) =
        misfits.map(|(name, _)| name.clone()).partition(|name| reader.shape(name).is_none());
    let (known, mut unused): (HashSet<_>, _) =
        (wanted.iter().map(|(name, _)| name).collect(), reader.names());
    unused.retain(|name| !known.contains(name));
    let left: HashSet<&str> =
        missing.iter().chain(&misshapen).chain(&unused).map(String::as_str).collect();
    // With nothing skipped, the error lists what is wrong.
    let fits_some = missing.len() + misshapen.len() < wanted.len();
    reader.load_except("", module, |name| fits_some && left.contains(name))?;
    Ok(Leftovers { missing, misshapen, unused })
}
