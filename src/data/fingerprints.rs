use std::collections::BTreeSet;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::copies::Kinship;
use super::images::Entry;
use super::names::label_key;
use super::sketch::{CELLS, Sketch, lookalikes};
use crate::error::{Result, invalid};
use crate::model::{TensorReader, TensorWriter};

/// The images that a model was trained on, by which a later score leaves them out.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fingerprints {
    /// Of files, and of pixels.
    hashes: BTreeSet<u64>,
    /// With the hash of the class's name. There are no pixels to decide by later, so only an image
    /// that had no lookalike has one.
    sketches: BTreeSet<(u64, Sketch)>,
}

impl Fingerprints {
    /// Their file, beside the model.
    pub(crate) const FILE: &str = "fingerprints.safetensors";
    /// The name of their tensor, and of their checksum in a model's metadata.
    pub(crate) const KEY: &str = "fingerprints";

    /// Those of the saved model at `path`, if its run folder has them. Another model's do not count.
    pub fn of_model(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let Ok(path) = path.as_ref().canonicalize() else { return Ok(None) };
        let file = path.with_file_name(Self::FILE);
        let expected: Option<String> = TensorReader::open(&path)?.metadata(Self::KEY)?;
        if expected.is_none() || !file.exists() {
            return Ok(None);
        }
        let stored = Self::stored_in(&mut TensorReader::open(&file)?)?;
        Ok(stored.filter(|stored| Some(stored.checksum()) == expected))
    }

    pub(crate) fn stored_in(reader: &mut TensorReader) -> Result<Option<Self>> {
        let stored = reader.bytes(Self::KEY)?.map(|bytes| Self::from_bytes(&bytes));
        stored.transpose().map_err(|cause| reader.failure(cause))
    }

    pub(crate) fn store_in(&self, writer: &mut TensorWriter) -> Result<()> {
        writer.bytes(Self::KEY, self.to_bytes())
    }

    pub(crate) fn checksum(&self) -> String {
        format!("{:016x}", xxh3_64(&self.to_bytes()))
    }

    /// The number of hashes and each of them, and then each class's hash with its sketch.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let words = std::iter::once(self.hashes.len() as u64).chain(self.hashes.iter().copied());
        let mut bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        for (class, sketch) in &self.sketches {
            bytes.extend(class.to_le_bytes().iter().chain(&sketch.0));
        }
        bytes
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (count, rest) = bytes.split_first_chunk()?;
            let len = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(8)?;
            let (hashes, rest) = rest.split_at_checked(len)?;
            let sketches = rest.chunks(8 + CELLS).map(|record| {
                let (class, cells) = record.split_first_chunk()?;
                Some((u64::from_le_bytes(*class), Sketch::from_bytes(cells)?))
            });
            let hashes = hashes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            Some(Self { hashes, sketches: sketches.collect::<Option<_>>()? })
        };
        parse().ok_or_else(|| invalid!("its fingerprints are damaged"))
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.hashes.extend(other.hashes);
        self.sketches.extend(other.sketches);
    }

    pub(super) fn add(&mut self, entry: &Entry, kinship: Kinship, classes: &[String]) {
        self.hashes.extend([entry.hash, entry.source_hash]);
        let sketch = entry.sketch.as_deref().filter(|_| !kinship.has_lookalike);
        self.sketches.extend(sketch.map(|it| (class_hash(&classes[entry.label]), it.clone())));
    }

    /// Whether each of `entries` is among them.
    pub(super) fn recognize(&self, entries: &[&Entry], classes: &[String]) -> Vec<bool> {
        let is_equal = |entry: &&Entry| {
            [entry.hash, entry.source_hash].iter().any(|it| self.hashes.contains(it))
        };
        let mut known: Vec<_> = entries.iter().map(is_equal).collect();
        if self.sketches.is_empty() {
            return known;
        }
        let (stored_classes, mut sketches): (Vec<_>, Vec<_>) =
            self.sketches.iter().map(|(class, sketch)| (*class, sketch)).unzip();
        let mut open = Vec::new();
        for (index, entry) in entries.iter().enumerate().filter(|&(index, _)| !known[index]) {
            open.extend(entry.sketch.as_ref().map(|_| index));
            sketches.extend(entry.sketch.as_deref());
        }
        for ([stored, given], distance) in lookalikes(&sketches) {
            let given = given.checked_sub(stored_classes.len()).map(|place| open[place]);
            if let Some((&class, index)) = stored_classes.get(stored).zip(given) {
                known[index] |= distance.most <= 6
                    && distance.root_mean_square <= 1.5
                    && class == class_hash(&classes[entries[index].label]);
            }
        }
        known
    }
}

fn class_hash(name: &str) -> u64 {
    xxh3_64(label_key(name).as_bytes())
}

impl std::fmt::Debug for Fingerprints {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Fingerprints({} hashes)", self.hashes.len())
    }
}
