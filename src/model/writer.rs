//! Writes safetensors files.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Serialize;
use serde_json::{Map, Value};

use super::checksum::{self, TensorsChecksum};
use super::layout::Arrangement;
use super::{FORMAT_VERSION, METADATA_KEY, write_atomically};
use crate::error::{Result, ensure, invalid};
use crate::kernels::Simd;
use crate::nn::Module;
use crate::{Parameter, Role};

/// The tensors and metadata of a file to be. The same contents always give the same bytes.
#[derive(Default)]
pub(crate) struct TensorWriter {
    tensors: BTreeMap<String, Entry>,
    metadata: Map<String, Value>,
    checks_metadata: bool,
}

/// A tensor as the file has it.
struct Entry {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl TensorWriter {
    /// Adds every parameter of `module`, with `prefix` before its path.
    pub fn module(&mut self, prefix: &str, module: &(impl Module + ?Sized)) -> Result<()> {
        module.named_parameters().iter().try_for_each(|(name, parameter)| {
            self.tensor(&format!("{prefix}{name}"), parameter, parameter.value()?.as_slice())
        })
    }

    /// Adds `values`, which have the shape of `like` and are stored as its own are.
    pub fn tensor(&mut self, name: &str, like: &Parameter, values: &[f32]) -> Result<()> {
        assert_eq!(values.len(), like.len());
        let arrangement = Arrangement::of(like);
        let values = arrangement.to_file(Simd::detect()?, values).into_iter();
        let (dtype, bytes) = match like.role() {
            Role::Counter => (Dtype::I64, values.flat_map(|n| (n as i64).to_le_bytes()).collect()),
            _ => (Dtype::F32, values.flat_map(f32::to_le_bytes).collect()),
        };
        self.add(name, Entry { dtype, shape: arrangement.file_shape, bytes })
    }

    /// Adds a tensor of bytes.
    pub fn bytes(&mut self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.add(name, Entry { dtype: Dtype::U8, shape: vec![bytes.len()], bytes })
    }

    fn add(&mut self, name: &str, entry: Entry) -> Result<()> {
        let is_new = self.tensors.insert(name.to_owned(), entry).is_none();
        ensure!(is_new, "two parameters are named {name:?}: give their layers different names");
        Ok(())
    }

    /// Gives the metadata a checksum too, for a file in which nobody has reason to edit it.
    pub fn check_metadata(&mut self) {
        self.checks_metadata = true;
    }

    /// Adds `value` to the metadata, as JSON.
    pub fn metadata(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value).map_err(|cause| invalid!("{key}: {cause}"))?;
        self.metadata.insert(key.to_owned(), value);
        Ok(())
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.metadata("format_version", &FORMAT_VERSION)?;
        let (mut sum, mut views) = (TensorsChecksum::default(), Vec::new());
        for (name, Entry { dtype, shape, bytes }) in &self.tensors {
            sum.add(name.as_bytes());
            sum.add(bytes);
            views.push((name, TensorView::new(*dtype, shape.clone(), bytes).expect("sizes fit")));
        }
        self.metadata.insert(checksum::TENSORS_KEY.to_owned(), sum.finish());
        if self.checks_metadata {
            let sum = checksum::of_metadata(&self.metadata);
            self.metadata.insert(checksum::METADATA_KEY.to_owned(), sum);
        }
        let metadata = (METADATA_KEY.to_owned(), Value::Object(self.metadata).to_string());
        safetensors::serialize(views, Some(HashMap::from([metadata])))
            .map_err(|cause| invalid!("{cause}"))
    }

    pub fn save(self, path: &Path) -> Result<()> {
        write_atomically(path, &self.into_bytes()?)
    }
}
