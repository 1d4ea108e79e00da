//! Choosing the images on which a saved model is quantised, and those on which it is then scored.

use std::path::Path;

use super::images::Entry;
use super::loading::decode;
use super::source::{Example, Split};
use super::{Findings, Images, Loading, Scope, Source, TableLayout};
use crate::Ranks;
use crate::error::{Result, ensure};
use crate::model::Description;
use crate::tape::mix_seed;

/// Quantising gains nothing from more training images than this.
const MOST_IMAGES: usize = 4096;

/// Images for [`Int8Model`](crate::model::Int8Model).
#[non_exhaustive]
pub struct QuantizingData {
    /// The training images, to calibrate on.
    pub calibration: Images,
    /// The others, to score on. They have labels if those are classes of the model.
    pub scoring: Images,
    /// Which those are.
    pub scope: Scope,
    /// What was left out or looks wrong.
    pub findings: Findings,
}

impl Source {
    /// As [`Self::open_with`]. Where that finds no labels, it lists the images without them.
    pub fn open_maybe_unlabelled(path: impl AsRef<Path>, layout: &TableLayout) -> Result<Self> {
        let labelled = Self::open_with(&path, layout);
        #[cfg(feature = "images")]
        if let (Err(cause), None) = (&labelled, &layout.label_column)
            && (path.as_ref().is_dir() || super::table::is_table(path.as_ref()))
        {
            let mut findings = Findings::default();
            let files = super::listing::images_in(path.as_ref(), layout, &mut findings)
                .map_err(|_| cause.clone())?;
            if !path.as_ref().is_dir()
                || files.iter().any(|file| file.parent() != Some(path.as_ref()))
            {
                findings.notes.push(format!("no labels were read: {cause}"));
            }
            let example = |file| Example { item: super::source::Item::File(file), label: 0 };
            return Ok(Self {
                train: files.into_iter().map(example).collect(),
                findings,
                ..Self::default()
            });
        }
        labelled
    }

    /// Decodes training images for calibration, and the test split, or else the validation split, for
    /// scoring. With neither, the images that are not [seen](Loading::seen) are scored, or else a fifth.
    pub fn load_for_quantizing(
        self,
        Description { classes, preprocessing, .. }: &Description,
        loading: &Loading,
        progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<QuantizingData> {
        let places = self.places_among(classes);
        let Self { classes: names, mut train, validation, test, mut findings, root, .. } = self;
        let (mut split, mut held) = [(Split::Test, test), (Split::Validation, validation)]
            .into_iter()
            .find(|(_, examples)| !examples.is_empty())
            .map_or(("all", Vec::new()), |(split, examples)| (split.name(), examples));
        if train.is_empty() {
            (split, train) = ("all", std::mem::take(&mut held));
        } else if !held.is_empty() {
            let (count, mut ranks) =
                (train.len() as u64, (0..).map(|at| mix_seed(loading.seed, at)));
            train.retain(|_| ranks.next().is_some_and(|rank| rank % count < MOST_IMAGES as u64));
        }
        let stranger = names.iter().zip(&places).find(|(_, place)| place.is_none());
        findings.notes.extend(stranger.map(|(name, _)| {
            format!("the model has no class {name:?}, so the labels are not used")
        }));
        let has_labels = !names.is_empty() && stranger.is_none();
        for Example { label, .. } in train.iter_mut().chain(&mut held) {
            *label = places.get(*label).copied().flatten().unwrap_or(0);
        }
        let [train, held] =
            decode(([train, held], Ranks::ALONE), preprocessing, loading, &mut findings, progress)?;
        let by_sight = |entries: Vec<Entry>| -> (Vec<_>, Vec<_>) {
            let mut seen = loading.seen.recognize(&Vec::from_iter(&entries), classes).into_iter();
            entries.into_iter().partition(|_| seen.next() == Some(true))
        };
        let (train, (mut seen, mut unseen)) =
            if held.is_empty() { (None, by_sight(train)) } else { (Some(train), by_sight(held)) };
        let is_training_accuracy = unseen.is_empty();
        if is_training_accuracy {
            std::mem::swap(&mut seen, &mut unseen);
        }
        let left_out = seen.len();
        let (calibration, scoring) = match train {
            Some(train) => (train, unseen),
            None if left_out > 0 => (seen, unseen),
            None => {
                split = "held-out";
                hold_out(unseen, loading.seed)
            }
        };
        ensure!(
            !calibration.is_empty() && !scoring.is_empty(),
            "quantising needs readable images: some to calibrate on, and others to score on"
        );
        let [calibration, mut scoring] = [calibration, scoring]
            .map(|entries| Images::new(entries, classes, preprocessing).under(root.as_deref()));
        if !has_labels {
            scoring = scoring.without_labels();
        }
        let (calibration, scope) =
            (calibration.without_labels(), Scope { split, left_out, is_training_accuracy });
        Ok(QuantizingData { calibration, scoring, scope, findings })
    }
}

/// Four fifths of `entries`, and the rest.
fn hold_out(mut entries: Vec<Entry>, seed: u64) -> (Vec<Entry>, Vec<Entry>) {
    entries.sort_by_key(|entry| mix_seed(seed, entry.hash));
    let held = entries.split_off(entries.len() - entries.len().div_ceil(5));
    (entries, held)
}
