//! Choosing the images of a [`Source`] on which a saved model is scored.

use std::collections::HashMap;

use serde::Serialize;

use super::loading::decode;
use super::names::label_key;
use super::source::{Example, Split};
use super::{Findings, Images, Loading, Source};
use crate::Ranks;
use crate::error::{Result, ensure, invalid};
use crate::model::{Preprocessing, imagenet_classes};
use crate::text::composed;

/// Which images a score is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Scope {
    /// `test`, `validation`, or `all` for data with no such split. It is `held-out` for a part that
    /// quantising kept from calibration.
    pub split: &'static str,
    /// The images that were left out because the model was trained on them.
    pub left_out: usize,
    /// Whether it was trained on every image, so that none was left out.
    pub is_training_accuracy: bool,
}

impl Source {
    /// As [`Self::load`], for scoring a model that has these `classes`. It takes the test split if
    /// there is one, or else the validation split, or else every image. Those that are
    /// [seen](Loading::seen) are left out, unless all are.
    pub fn load_for_scoring(
        self,
        classes: &[String],
        preprocessing: &Preprocessing,
        loading: &Loading,
        progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<(Images, Findings)> {
        let loaded = self.load_in_scope(classes, preprocessing, loading, progress);
        loaded.map(|(images, findings, _)| (images, findings))
    }

    /// As [`Self::load_for_scoring`], and says which images it took.
    pub fn load_in_scope(
        self,
        classes: &[String],
        preprocessing: &Preprocessing,
        loading: &Loading,
        progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<(Images, Findings, Scope)> {
        let places = self.places_among(classes);
        let Self { classes: names, train, validation, test, mut findings, root, .. } = self;
        let (split, mut examples) = [(Split::Test, test), (Split::Validation, validation)]
            .into_iter()
            .find(|(_, examples)| !examples.is_empty())
            .map_or(("all", train), |(split, examples)| (split.name(), examples));
        for Example { label, .. } in &mut examples {
            *label = places[*label].ok_or_else(|| {
                let (name, some) = (&names[*label], &classes[..classes.len().min(10)]);
                invalid!(
                    "the model has no class {name:?}: its {} start with {some:?}",
                    classes.len()
                )
            })?;
        }
        let [mut entries] =
            decode(([examples], Ranks::ALONE), preprocessing, loading, &mut findings, progress)?;
        ensure!(!entries.is_empty(), "there is no readable image to score");
        let (listed, seen) =
            (entries.len(), loading.seen.recognize(&Vec::from_iter(&entries), classes));
        let is_training_accuracy = !seen.contains(&false);
        let mut seen = seen.into_iter();
        entries.retain(|_| is_training_accuracy || seen.next() == Some(false));
        let scope = Scope { split, left_out: listed - entries.len(), is_training_accuracy };
        Ok((Images::new(entries, classes, preprocessing).under(root.as_deref()), findings, scope))
    }

    /// Makes one split of them all.
    #[must_use]
    pub fn unsplit(mut self) -> Self {
        self.train.append(&mut self.validation);
        self.train.append(&mut self.test);
        self
    }

    /// The place of each of its classes among a model's.
    pub(super) fn places_among(&self, classes: &[String]) -> Vec<Option<usize>> {
        let index = |key: fn(&str) -> String| {
            let mut places = HashMap::new();
            for (name, place) in classes.iter().zip(0..) {
                // A spelling that fits two classes fits neither.
                places.entry(key(name)).and_modify(|known| *known = None).or_insert(Some(place));
            }
            move |name: &str| places.get(&key(name)).copied().flatten()
        };
        let (exact, loose) = (index(composed), index(label_key));
        let by_name = |name: &str| exact(name).or_else(|| loose(name));
        let are_numbers = |names: &[String]| names.iter().all(|name| name.parse::<u32>().is_ok());
        let is_imagenet = classes == imagenet_classes();
        let place = |(label, name): (usize, &String)| match () {
            // A label that is a number finds the model's class of that name, or else of that place.
            _ if self.is_numbered && are_numbers(classes) => by_name(&label.to_string()),
            _ if is_imagenet || self.is_numbered => by_name(name)
                .or_else(|| name.parse().ok().filter(|&place| place < classes.len()))
                .or_else(|| SYNSETS.lines().position(|id| id == name).filter(|_| is_imagenet)),
            _ => by_name(name),
        };
        self.classes.iter().enumerate().map(place).collect()
    }
}

/// The WordNet id of each of ImageNet's classes, which its folders are named by.
const SYNSETS: &str = include_str!("../../models/imagenet-synsets.txt");
