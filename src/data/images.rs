use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::cache::Stored;
use super::dataset::check_read;
use super::{Augmentation, Dataset, augment};
use crate::error::Result;
use crate::model::Preprocessing;
use crate::tape::mix_seed;

/// Decoded images, from [`Source::load`](super::Source::load).
pub struct Images {
    classes: Vec<String>,
    labels: Vec<usize>,
    entries: Vec<Entry>,
    preprocessing: Preprocessing,
}

pub(super) struct Entry {
    pub label: usize,
    pub path: Option<PathBuf>,
    /// Of the reduced pixels.
    pub hash: u64,
    pub stored: Stored,
}

impl Images {
    pub(super) fn new(
        entries: Vec<Entry>,
        classes: &[String],
        preprocessing: &Preprocessing,
    ) -> Self {
        let labels = entries.iter().map(|entry| entry.label).collect();
        Self { classes: classes.to_vec(), labels, entries, preprocessing: preprocessing.clone() }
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
        let whole = self.entries[index].stored.fetch(preprocessing)?;
        let mut picture = if augmentation.crop {
            let region = augment::random_region(whole.size, preprocessing.size, &mut rng);
            whole.resized(region, preprocessing.size, preprocessing.interpolation)?
        } else {
            whole.centre(preprocessing)?
        };
        if augmentation.jitter {
            augment::jitter(picture.to_mut(), &mut rng);
        }
        preprocessing.normalize(&picture.with_channels(preprocessing.channels()), to);
        Ok(())
    }

    fn path(&self, index: usize) -> Option<&Path> {
        Images::path(self, index)
    }

    fn preprocessed_by(&self) -> Option<&Preprocessing> {
        Some(&self.preprocessing)
    }

    fn fingerprint(&self) -> Result<u64> {
        Ok(self.entries.iter().fold(0, |hash, entry| mix_seed(hash, entry.hash)))
    }
}
