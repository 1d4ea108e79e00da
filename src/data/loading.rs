//! Decoding the images of a [`Source`](super::Source), and what is found on the way.

use std::path::PathBuf;

use super::allowance::Allowance;
use super::cache::Cache;
use super::images::Entry;
use super::picture::check_preprocessing;
use super::source::Example;
use super::{Fingerprints, sharing};
use crate::Ranks;
use crate::error::{Error, Result, ensure};
use crate::model::Preprocessing;

/// How a [`Source`](super::Source) is loaded.
#[derive(Clone, Debug)]
pub struct Loading {
    /// The most memory for decoded images. It starts at 1 GiB, and less is taken where little is free.
    pub memory_bytes: usize,
    /// The size of a temporary file for those that do not fit. It starts at 8 GiB. Images past
    /// both bounds are decoded each time that they are read.
    pub disk_bytes: u64,
    /// Whether an unreadable image is left out. Otherwise it is an error.
    pub skip_unreadable: bool,
    /// The share of each class to hold out when the source has no validation split. `None` is a
    /// fifth, up to about 5,000 images.
    pub validation_share: Option<f64>,
    /// It chooses the images that are held out.
    pub seed: u64,
    /// The images that the model has been trained on already. No score counts them.
    pub seen: Fingerprints,
}

impl Default for Loading {
    fn default() -> Self {
        Self {
            memory_bytes: 1 << 30,
            disk_bytes: 8 << 30,
            skip_unreadable: false,
            validation_share: None,
            seed: 0,
            seen: Fingerprints::default(),
        }
    }
}

/// What a user should hear about their data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// The images that were left out, each with its cause.
    pub unreadable: Vec<Error>,
    /// Files that are no images, and images and folders that belong to no class.
    pub ignored: Vec<PathBuf>,
    /// Each validation or test image that was left out as a copy of a training image, and that image.
    pub duplicates: Vec<[PathBuf; 2]>,
    /// Each set of images that was left out for having the same pixels under different labels.
    pub conflicts: Vec<Vec<PathBuf>>,
    /// How many images were left out of a score because they are among [`Loading::seen`].
    pub seen: usize,
    /// What else was decided about the layout and the labels.
    pub notes: Vec<String>,
    /// Why the labels are no classes to train on. A model that has them can still be scored.
    pub(super) objection: Option<Error>,
}

pub(super) fn decode<const SPLITS: usize>(
    (splits, ranks): ([Vec<Example>; SPLITS], Ranks),
    preprocessing: &Preprocessing,
    loading: &Loading,
    findings: &mut Findings,
    mut progress: impl FnMut(usize, usize) -> Result<()>,
) -> Result<[Vec<Entry>; SPLITS]> {
    check_preprocessing(preprocessing)?;
    let allowance = Allowance::new();
    let (total, mut done) = (splits.iter().map(Vec::len).sum(), 0);
    let (mut cache, mut decoded) = (Cache::new(loading), [(); SPLITS].map(|()| Vec::new()));
    for (examples, entries) in splits.into_iter().zip(&mut decoded) {
        let mut examples = examples.into_iter();
        while examples.len() > 0 {
            let round: Vec<_> =
                examples.by_ref().take(sharing::round_len(ranks, preprocessing)).collect();
            done += round.len();
            for result in
                sharing::decode_round(&round, (preprocessing, &allowance), &mut cache, ranks)?
            {
                match result {
                    Ok(entry) => entries.push(entry),
                    Err(error) => findings.unreadable.push(error),
                }
            }
            progress(done, total)?;
        }
    }
    let causes: String = findings.unreadable.iter().map(|error| format!("\n  {error}")).collect();
    ensure!(
        loading.skip_unreadable || causes.is_empty(),
        "{} of the images cannot be read:{causes}\nRemove them, or pass `Loading::skip_unreadable`.",
        findings.unreadable.len()
    );
    Ok(decoded)
}
