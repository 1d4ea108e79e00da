//! Decoding a [`Source`], checking it, and splitting it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use super::cache::Cache;
use super::images::Entry;
use super::picture::check_preprocessing;
use super::source::Example;
use super::{Images, Source, sharing};
use crate::Ranks;
use crate::error::{Error, Result, ensure, invalid};
use crate::model::Preprocessing;
use crate::tape::mix_seed;

/// How a [`Source`] is loaded.
#[derive(Clone, Debug)]
pub struct Loading {
    /// The memory for decoded images. It starts at 1 GiB.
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
}

impl Default for Loading {
    fn default() -> Self {
        Self {
            memory_bytes: 1 << 30,
            disk_bytes: 8 << 30,
            skip_unreadable: false,
            validation_share: None,
            seed: 0,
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
    /// Each validation or test file that has the pixels of a training file, and that file.
    pub duplicates: Vec<[PathBuf; 2]>,
}

/// A loaded data set.
#[non_exhaustive]
pub struct Splits {
    /// The images to learn from.
    pub train: Images,
    /// The images that choose the best epoch.
    pub validation: Images,
    /// The images that choose nothing.
    pub test: Option<Images>,
    /// What was left out or looks wrong.
    pub findings: Findings,
}

impl Source {
    /// Decodes every image in parallel, and holds out a validation split if there is none.
    /// `progress` hears how many images of how many are done, and stops the work by failing.
    ///
    /// Under `mpirun` every [rank](Ranks) makes this call, decodes its share of the files, and gets
    /// all the images.
    pub fn load(
        self,
        preprocessing: &Preprocessing,
        loading: &Loading,
        progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Splits> {
        let Self { classes, train, validation, test, mut findings, .. } = self;
        ensure!(!train.is_empty(), "the data has no training split");
        ensure!(classes.len() > 1, "the only class is {:?}, and training needs two", classes[0]);
        let share = loading.validation_share.unwrap_or((5000.0 / train.len() as f64).min(0.2));
        ensure!(
            share > 0.0 && share < 1.0,
            "the validation share is {share}, and must be between 0 and 1"
        );
        let listed: BTreeSet<_> = train.iter().map(|example| example.label).collect();

        let (ranks, splits) = (Ranks::current()?, [train, validation, test]);
        let [mut train, mut validation, test] = ranks.together(|| {
            sharing::check_listing(&splits, ranks)?;
            decode((splits, ranks), preprocessing, loading, &mut findings, progress)
        })?;
        let readable: BTreeSet<_> = train.iter().map(|entry| entry.label).collect();
        if let Some(&lost) = listed.difference(&readable).next() {
            return Err(invalid!("class {:?} has no readable training image", classes[lost]));
        }
        if validation.is_empty() {
            (validation, train) = hold_out(train, classes.len(), share, loading.seed);
            ensure!(
                !validation.is_empty(),
                "no class has two different images, so none can be held out for validation"
            );
        }
        let trained: HashMap<_, _> = train.iter().map(|entry| (entry.hash, &entry.path)).collect();
        findings.duplicates = (validation.iter().chain(&test))
            .filter_map(|entry| Some([entry.path.clone()?, (*trained.get(&entry.hash)?).clone()?]))
            .collect();

        let images = |entries| Images::new(entries, &classes, preprocessing);
        let test = (!test.is_empty()).then(|| images(test));
        Ok(Splits { train: images(train), validation: images(validation), test, findings })
    }

    /// As [`Self::load`], for scoring a model that has these `classes`. It takes the test split if
    /// there is one, or else the validation split, or else every image.
    pub fn load_for_scoring(
        self,
        classes: &[String],
        preprocessing: &Preprocessing,
        loading: &Loading,
        progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<(Images, Findings)> {
        let Self { classes: names, train, validation, test, is_numbered, mut findings } = self;
        let mut examples =
            [test, validation].into_iter().find(|split| !split.is_empty()).unwrap_or(train);
        let places: HashMap<_, _> = classes.iter().zip(0..).collect();
        let knows_names = names.iter().all(|name| places.contains_key(name));
        let are_numbers = |names: &[String]| names.iter().all(|name| name.parse::<u32>().is_ok());
        // A label that is a number finds the model's class of that name, or else of that place.
        let by_name_of_number = is_numbered && are_numbers(classes);
        let by_place = is_numbered && !by_name_of_number && !knows_names && are_numbers(&names);
        for Example { label, .. } in &mut examples {
            let name = &if by_name_of_number { label.to_string() } else { names[*label].clone() };
            let place = if by_place { Some(*label) } else { places.get(name).copied() };
            *label = place.filter(|&place| place < classes.len()).ok_or_else(|| {
                let some = &classes[..classes.len().min(10)];
                invalid!(
                    "the model has no class {name:?}: its {} start with {some:?}",
                    classes.len()
                )
            })?;
        }
        let [entries] =
            decode(([examples], Ranks::ALONE), preprocessing, loading, &mut findings, progress)?;
        ensure!(!entries.is_empty(), "there is no readable image to score");
        Ok((Images::new(entries, classes, preprocessing), findings))
    }
}

fn decode<const SPLITS: usize>(
    (splits, ranks): ([Vec<Example>; SPLITS], Ranks),
    preprocessing: &Preprocessing,
    loading: &Loading,
    findings: &mut Findings,
    mut progress: impl FnMut(usize, usize) -> Result<()>,
) -> Result<[Vec<Entry>; SPLITS]> {
    check_preprocessing(preprocessing)?;
    let (total, mut done) = (splits.iter().map(Vec::len).sum(), 0);
    let (mut cache, mut decoded) = (Cache::new(loading), [(); SPLITS].map(|()| Vec::new()));
    for (examples, entries) in splits.into_iter().zip(&mut decoded) {
        let mut examples = examples.into_iter();
        while examples.len() > 0 {
            let round: Vec<_> = examples.by_ref().take(sharing::round_len(ranks)).collect();
            done += round.len();
            for result in sharing::decode_round(&round, (preprocessing, &mut cache), ranks)? {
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
        "{} of the images cannot be read:{causes}\nRemove them, or pass --skip-unreadable.",
        findings.unreadable.len()
    );
    Ok(decoded)
}

/// `share` of each class, and the rest. The choice goes by the pixels, so copies of an image stay
/// on one side.
fn hold_out(
    entries: Vec<Entry>,
    classes: usize,
    share: f64,
    seed: u64,
) -> (Vec<Entry>, Vec<Entry>) {
    let rank = |entry: &Entry| mix_seed(seed, entry.hash);
    let mut ranks = vec![BTreeSet::new(); classes];
    for entry in &entries {
        ranks[entry.label].insert(rank(entry));
    }
    let held: HashSet<_> = (ranks.iter().filter(|ranks| ranks.len() > 1))
        .flat_map(|ranks| {
            let count = (share * ranks.len() as f64).round() as usize;
            ranks.iter().take(count.clamp(1, ranks.len() - 1))
        })
        .collect();
    entries.into_iter().partition(|entry| held.contains(&rank(entry)))
}
