//! The checksums in a safetensors file's metadata.

use serde_json::{Map, Value};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

pub const TENSORS_KEY: &str = "checksum";
pub const METADATA_KEY: &str = "metadata_checksum";

/// XXH3 of each tensor's name and bytes, in the order of the names. It does not depend on where in
/// the file they lie.
#[derive(Default)]
pub struct TensorsChecksum(Xxh3);

impl TensorsChecksum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(&self) -> Value {
        in_hex(self.0.digest())
    }
}

/// That of all the metadata but itself.
pub fn of_metadata(metadata: &Map<String, Value>) -> Value {
    let others: std::collections::BTreeMap<_, _> =
        metadata.iter().filter(|(key, _)| *key != METADATA_KEY).collect();
    in_hex(xxh3_64(&serde_json::to_vec(&others).expect("its keys are text")))
}

fn in_hex(hash: u64) -> Value {
    format!("{hash:016x}").into()
}
