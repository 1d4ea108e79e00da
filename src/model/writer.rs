//! Writes safetensors files.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use safetensors::{Dtype, View};
use serde::Serialize;
use serde_json::{Map, Value};

use super::layout::Arrangement;
use super::{FORMAT_VERSION, METADATA_KEY, write_atomically};
use crate::error::{Result, ensure, invalid};
use crate::kernels::Simd;
use crate::nn::Module;
use crate::{Parameter, Role, Tensor};

/// The tensors and metadata of a file to be. The same contents always give the same bytes.
#[derive(Default)]
pub(crate) struct TensorWriter {
    tensors: BTreeMap<String, Entry>,
    metadata: Map<String, Value>,
}

struct Entry {
    values: Tensor,
    arrangement: Arrangement,
    is_counter: bool,
    simd: Simd,
}

impl TensorWriter {
    /// Adds every parameter of `module`, with `prefix` before its path.
    pub fn module(&mut self, prefix: &str, module: &(impl Module + ?Sized)) -> Result<()> {
        module.named_parameters().iter().try_for_each(|(name, parameter)| {
            self.tensor(&format!("{prefix}{name}"), parameter, parameter.value()?)
        })
    }

    /// Adds `values`, which have the shape of `like` and are stored as its own are.
    pub fn tensor(&mut self, name: &str, like: &Parameter, values: Tensor) -> Result<()> {
        assert_eq!(values.shape(), like.shape());
        let (arrangement, is_counter) = (Arrangement::of(like), like.role() == Role::Counter);
        let entry = Entry { values, arrangement, is_counter, simd: Simd::detect()? };
        let is_new = self.tensors.insert(name.to_owned(), entry).is_none();
        ensure!(is_new, "two parameters are named {name:?}: give their layers different names");
        Ok(())
    }

    /// Adds `value` to the metadata, as JSON.
    pub fn metadata(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value).map_err(|cause| invalid!("{key}: {cause}"))?;
        self.metadata.insert(key.to_owned(), value);
        Ok(())
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.metadata("format_version", &FORMAT_VERSION)?;
        let metadata = (METADATA_KEY.to_owned(), Value::Object(self.metadata).to_string());
        safetensors::serialize(self.tensors, Some(HashMap::from([metadata])))
            .map_err(|cause| invalid!("{cause}"))
    }

    pub fn save(self, path: &Path) -> Result<()> {
        write_atomically(path, &self.into_bytes()?)
    }
}

impl View for Entry {
    fn dtype(&self) -> Dtype {
        if self.is_counter { Dtype::I64 } else { Dtype::F32 }
    }

    fn shape(&self) -> &[usize] {
        &self.arrangement.file_shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let values = self.arrangement.to_file(self.simd, self.values.as_slice()).into_iter();
        if self.is_counter {
            values.flat_map(|count| (count as i64).to_le_bytes()).collect()
        } else {
            values.flat_map(f32::to_le_bytes).collect()
        }
    }

    fn data_len(&self) -> usize {
        self.values.len() * self.dtype().bitsize() / 8
    }
}
