use std::borrow::Cow;
use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::allowance::Allowance;
use super::cache::Stored;
use super::dataset::check_read;
use super::sketch::Sketch;
use super::{Augmentation, Dataset, Fingerprints, augment};
use crate::error::Result;
use crate::model::{Fit, Preprocessing};
use crate::tape::mix_seed;

/// Decoded images, from [`Source::load`](super::Source::load).
pub struct Images {
    classes: Vec<String>,
    labels: Vec<usize>,
    entries: Vec<Entry>,
    preprocessing: Preprocessing,
    root: PathBuf,
    allowance: Allowance,
    pub(super) fingerprints: Option<Fingerprints>,
}

pub(super) struct Entry {
    pub label: usize,
    pub path: Option<PathBuf>,
    /// Of the reduced pixels.
    pub hash: u64,
    /// Of the file, or of the pixels as they were given. No preprocessing changes it.
    pub source_hash: u64,
    /// Only a file has one.
    pub sketch: Option<Box<Sketch>>,
    pub stored: Stored,
}

impl Images {
    pub(super) fn new(
        entries: Vec<Entry>,
        classes: &[String],
        preprocessing: &Preprocessing,
    ) -> Self {
        let mut paths = entries.iter().filter_map(|entry| entry.path.as_deref());
        let mut root = paths.next().and_then(Path::parent).unwrap_or(Path::new(""));
        for path in paths {
            root = root.ancestors().find(|root| path.starts_with(root)).unwrap_or(Path::new(""));
        }
        Self {
            classes: classes.to_vec(),
            labels: entries.iter().map(|entry| entry.label).collect(),
            root: root.to_owned(),
            entries,
            preprocessing: preprocessing.clone(),
            allowance: Allowance::new(),
            fingerprints: None,
        }
    }

    /// Names its files from `root`, if they all lie under that.
    pub(super) fn under(self, root: Option<&Path>) -> Self {
        let root = root.filter(|root| self.root.starts_with(root));
        Self { root: root.map_or(self.root, Path::to_owned), ..self }
    }

    pub(super) fn without_labels(self) -> Self {
        Self { classes: Vec::new(), labels: Vec::new(), ..self }
    }

    /// The file that image `index` came from, if it had one of its own.
    pub fn path(&self, index: usize) -> Option<&Path> {
        self.entries.get(index)?.path.as_deref()
    }

    /// How an image becomes the model's input.
    pub fn preprocessing(&self) -> &Preprocessing {
        &self.preprocessing
    }
}

impl Dataset for Images {
    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn labels(&self) -> &[usize] {
        &self.labels
    }

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn shape(&self) -> Vec<usize> {
        let Preprocessing { size: [rows, columns], mean, .. } = &self.preprocessing;
        vec![*rows, *columns, mean.len()]
    }

    fn read(&self, index: usize, to: &mut [f32]) -> Result<()> {
        self.read_augmented(index, &Augmentation::default(), 0, to)
    }

    fn can_crop(&self) -> bool {
        true
    }

    fn read_augmented(
        &self,
        index: usize,
        augmentation: &Augmentation,
        seed: u64,
        to: &mut [f32],
    ) -> Result<()> {
        check_read(self, index, to)?;
        let (preprocessing, mut rng) =
            (&self.preprocessing, Xoshiro256PlusPlus::seed_from_u64(seed));
        let stored = self.entries[index].stored.fetch(preprocessing, &self.allowance)?;
        // Where validation crops, a random crop can show what that leaves out.
        let whole = if augmentation.crop && preprocessing.fit == Fit::Crop {
            Cow::Borrowed(&*stored)
        } else {
            stored.at_input_size(preprocessing)?
        };
        let mut picture = Cow::Borrowed(&*whole);
        if augmentation.crop {
            let region = augment::random_region(whole.size, preprocessing.size, &mut rng);
            picture = whole.resized(region, preprocessing.size, preprocessing.interpolation)?;
        }
        if augmentation.jitter {
            augment::jitter(picture.to_mut(), &mut rng);
        }
        preprocessing.normalize(&picture.with_channels(preprocessing.channels()), to);
        Ok(())
    }

    fn path(&self, index: usize) -> Option<&Path> {
        Images::path(self, index)
    }

    fn root(&self) -> Option<&Path> {
        Some(&self.root)
    }

    fn fingerprints(&self) -> Option<&Fingerprints> {
        self.fingerprints.as_ref()
    }

    fn preprocessed_by(&self) -> Option<&Preprocessing> {
        Some(&self.preprocessing)
    }

    fn fingerprint(&self) -> Result<u64> {
        Ok(self.entries.iter().fold(0, |hash, entry| mix_seed(hash, entry.hash)))
    }
}
