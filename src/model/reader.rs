//! Reads safetensors files, a tensor at a time, so that each is rearranged while it is in cache.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::checksum::{self, TensorsChecksum};
use super::layout::Arrangement;
use super::{FORMAT_VERSION, METADATA_KEY, check_version};
use crate::error::{Error, InFile, Result, ensure, invalid};
use crate::kernels::Simd;
use crate::kernels::memory::{Buffer, Pool};
use crate::nn::{Module, name_parameters};
use crate::{Parameter, Role, Tensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LISTED_FAULTS: usize = 6;

trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

/// An open file whose header is sound and whose version is known. Its errors name the file.
pub(crate) struct TensorReader<'a> {
    stream: Box<dyn Stream + 'a>,
    path: Option<PathBuf>,
    header: Metadata,
    data_start: u64,
    metadata: Map<String, Value>,
    /// That of the tensors, until they have been held against it.
    unverified: Option<Value>,
    pool: Pool,
}

impl<'a> TensorReader<'a> {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::file(
                path,
                "is a folder: give a file, such as a run's model.safetensors",
            ));
        }
        let file = std::fs::File::open(path).in_file(path)?;
        Ok(Self { path: Some(path.to_owned()), ..Self::new(Box::new(file)).in_file(path)? })
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        Self::new(Box::new(Cursor::new(bytes)))
    }

    fn new(mut stream: Box<dyn Stream + 'a>) -> Result<Self> {
        let (header, data_start) = read_header(&mut *stream)
            .map_err(|cause| invalid!("not a whole safetensors file: {cause}"))?;
        let ours = header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
        let metadata = ours.map_or_else(|| Ok(Map::new()), |text| parse_metadata(text))?;
        let (unverified, pool) =
            (metadata.get(checksum::TENSORS_KEY).cloned(), Pool::new(64 << 20));
        Ok(Self { stream, path: None, header, data_start, metadata, unverified, pool })
    }

    /// Fails if the file has a checksum of its tensors, and they have another.
    fn verify(&mut self) -> Result<()> {
        let Some(stored) = self.unverified.clone() else { return Ok(()) };
        if stored != self.tensors_checksum().map_err(|cause| self.failure(cause))? {
            return Err(self.fault("is damaged: its tensors do not match their checksum"));
        }
        self.unverified = None;
        Ok(())
    }

    fn tensors_checksum(&mut self) -> std::io::Result<Value> {
        let (mut sum, mut buffer) = (TensorsChecksum::default(), vec![0; 1 << 16]);
        let mut names = self.header.offset_keys();
        names.sort();
        for name in names {
            sum.add(name.as_bytes());
            let len = self.seek_to(&name)?;
            for start in (0..len).step_by(buffer.len()) {
                let part = buffer.len().min(len - start);
                self.stream.read_exact(&mut buffer[..part])?;
                sum.add(&buffer[..part]);
            }
        }
        Ok(sum.finish())
    }

    /// Goes to the start of a tensor that the file has, and returns its number of bytes.
    fn seek_to(&mut self, name: &str) -> std::io::Result<usize> {
        let (start, end) = self.header.info(name).expect("checked by the caller").data_offsets;
        self.stream.seek(SeekFrom::Start(self.data_start + start as u64)).map(|_| end - start)
    }

    /// The bytes of the tensor called `name`, if there is one.
    pub fn bytes(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        if self.header.info(name).is_none() {
            return Ok(None);
        }
        self.verify()?;
        let mut bytes = vec![0; self.seek_to(name).map_err(|cause| self.failure(cause))?];
        self.stream.read_exact(&mut bytes).map_err(|cause| self.failure(cause))?;
        Ok(Some(bytes))
    }

    /// An error about this file.
    pub fn fault(&self, cause: impl Display) -> Error {
        self.path.as_ref().map_or_else(|| invalid!("{cause}"), |path| Error::file(path, &cause))
    }

    /// The same for a `source` that is worth keeping.
    pub fn failure(&self, source: impl std::error::Error + Send + Sync + 'static) -> Error {
        match &self.path {
            Some(path) => Error::in_file(path, source),
            None => invalid!("{source}"),
        }
    }

    /// What was stored under `key`, if anything.
    pub fn metadata<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.metadata.get(key).map(T::deserialize).transpose();
        value.map_err(|cause| self.fault(format_args!("{key} in the metadata: {cause}")))
    }

    /// Those of its tensors, in the order of the file.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The shape in the file of the tensor called `name`, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| &info.shape[..])
    }

    /// Names the parameters of `module`, and gives them the tensors whose names start with `prefix`.
    /// The two sets must match. On an error no parameter changes.
    pub fn load(&mut self, prefix: &str, module: &(impl Module + ?Sized)) -> Result<()> {
        self.load_except(prefix, module, |_| false)
    }

    /// As [`Self::load`], passing over the tensors and parameters whose names are skipped.
    pub fn load_except(
        &mut self,
        prefix: &str,
        module: &(impl Module + ?Sized),
        is_skipped: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut wanted = module.named_parameters();
        wanted.iter_mut().for_each(|(name, _)| name.insert_str(0, prefix));
        let known: HashSet<_> = wanted.iter().map(|(name, _)| name).collect();
        let mut extra = self.names();
        extra.retain(|name| name.starts_with(prefix) && !known.contains(name) && !is_skipped(name));
        wanted.retain(|(name, _)| !is_skipped(name));

        let misfits = wanted.iter().filter_map(|(name, parameter)| self.misfit(name, parameter));
        let extra = extra.iter().map(|name| format!("{name} is not in the model"));
        let faults = [abridged(misfits), abridged(extra)].concat();
        if !faults.is_empty() {
            let faults = faults.join("; ");
            return Err(self.fault(format_args!("the weights do not fit the model: {faults}")));
        }

        let bytes = wanted.iter().map(|(_, parameter)| 4 * parameter.len() as u64).sum();
        crate::budget::check(bytes, "the model").map_err(|cause| self.failure(cause))?;
        let values = wanted.iter().map(|(name, parameter)| self.tensor(name, parameter));
        let values = values.collect::<Result<Vec<_>>>()?;
        name_parameters(module);
        wanted.iter().zip(values).try_for_each(|((_, parameter), value)| parameter.set(value))
    }

    /// The tensor called `name`, which must be stored as the values of `like` are.
    pub fn tensor(&mut self, name: &str, like: &Parameter) -> Result<Tensor> {
        if let Some(misfit) = self.misfit(name, like) {
            return Err(self.fault(misfit));
        }
        self.verify()?;
        let mut values = Tensor::from_pool(&self.pool, like.shape())?;
        let mut scratch = Buffer::try_scratch(values.len())?;
        let stored = &mut scratch[..values.len()];
        self.read_floats(name, stored).map_err(|cause| self.failure(cause))?;
        Arrangement::of(like).to_memory(Simd::detect()?, stored, values.as_mut_slice());
        Ok(values)
    }

    /// Why the tensor called `name` cannot be the values of `like`, if it cannot.
    pub fn misfit(&self, name: &str, like: &Parameter) -> Option<String> {
        let Some(info) = self.header.info(name) else { return Some(format!("{name} is missing")) };
        let (shape, dtype, needed) = (&info.shape, info.dtype, Arrangement::of(like).file_shape);
        let is_readable = matches!(dtype, Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::BF16)
            || (dtype == Dtype::I64 && like.role() == Role::Counter);
        if *shape != needed {
            Some(format!("{name} has shape {shape:?}, and the model needs {needed:?}"))
        } else {
            (!is_readable).then(|| format!("{name} is {dtype}, and must be F32, F16, BF16 or F64"))
        }
    }

    fn read_floats(&mut self, name: &str, values: &mut [f32]) -> std::io::Result<()> {
        self.seek_to(name)?;
        let info = self.header.info(name).expect("checked by `misfit`");
        let stream = &mut *self.stream;
        match info.dtype {
            Dtype::F32 if cfg!(target_endian = "little") => {
                stream.read_exact(bytemuck::cast_slice_mut(values))
            }
            Dtype::F32 => convert(stream, values, f32::from_le_bytes),
            Dtype::F16 => convert(stream, values, |bytes| f16::from_le_bytes(bytes).into()),
            Dtype::BF16 => convert(stream, values, |bytes| bf16::from_le_bytes(bytes).into()),
            Dtype::F64 => convert(stream, values, |bytes| f64::from_le_bytes(bytes) as f32),
            _ => convert(stream, values, |bytes| i64::from_le_bytes(bytes) as f32),
        }
    }
}

/// The header, and where the tensors start. It accounts for every byte of the file.
fn read_header(stream: &mut dyn Stream) -> Result<(Metadata, u64), Box<dyn std::error::Error>> {
    let (mut prefix, len) = ([0; 8], stream.seek(SeekFrom::End(0))?);
    stream.rewind()?;
    stream.read_exact(&mut prefix).map_err(|_| format!("it has only {len} bytes"))?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > MAX_HEADER_BYTES {
        return Err(format!(
            "it does not start with a header of at most {MAX_HEADER_BYTES} bytes (PyTorch's .pt and \
             .pth files need converting first)"
        )
        .into());
    }
    if header_len > len - 8 {
        return Err(format!("it has {len} bytes, and ends within its header").into());
    }
    let mut text = Vec::new();
    (&mut *stream).take(header_len).read_to_end(&mut text)?;
    let header: Metadata = serde_json::from_slice(&text)?;
    let needed = (8 + header_len).saturating_add(header.data_len() as u64);
    if len != needed {
        return Err(format!("it has {len} bytes, and its header describes {needed}").into());
    }
    Ok((header, 8 + header_len))
}

fn parse_metadata(text: &str) -> Result<Map<String, Value>> {
    let metadata: Map<String, Value> =
        serde_json::from_str(text).map_err(|cause| invalid!("its metadata is damaged: {cause}"))?;
    let version = metadata.get("format_version").and_then(Value::as_u64);
    let version = version.ok_or_else(|| invalid!("its metadata has no format version"))?;
    check_version(version, FORMAT_VERSION)?;
    ensure!(
        metadata
            .get(checksum::METADATA_KEY)
            .is_none_or(|sum| *sum == checksum::of_metadata(&metadata)),
        "is damaged: its metadata does not match its checksum"
    );
    Ok(metadata)
}

fn convert<const BYTES: usize>(
    stream: &mut dyn Stream,
    values: &mut [f32],
    decode: impl Fn([u8; BYTES]) -> f32,
) -> std::io::Result<()> {
    let mut stored = vec![[0; BYTES]; values.len()];
    stream.read_exact(stored.as_flattened_mut())?;
    values.iter_mut().zip(stored).for_each(|(value, bytes)| *value = decode(bytes));
    Ok(())
}

/// The first few `faults`. The wrong model's weights have hundreds.
fn abridged(faults: impl Iterator<Item = String>) -> Vec<String> {
    let mut faults = faults.fuse();
    let mut listed: Vec<_> = faults.by_ref().take(LISTED_FAULTS).collect();
    match faults.count() {
        0 => {}
        more => listed.push(format!("and {more} more")),
    }
    listed
}
