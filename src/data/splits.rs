//! Splitting a [`Source`] so that no score counts what was trained on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use super::copies::{self, Kinship};
use super::images::Entry;
use super::loading::decode;
use super::source::{Rules, Split};
use super::{Findings, Images, Loading, Source, sharing};
use crate::Ranks;
use crate::error::{Result, ensure, invalid};
use crate::model::Preprocessing;
use crate::tape::mix_seed;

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

/// A decoded image on its way to a split.
struct Member {
    entry: Entry,
    split: Split,
    /// Its place in the split that it came in.
    place: usize,
    kinship: Kinship,
    /// Whether the starting weights were trained on it.
    is_seen: bool,
}

impl Member {
    fn name(&self) -> PathBuf {
        let numbered = || format!("{} image {}", self.split.name(), self.place).into();
        self.entry.path.clone().unwrap_or_else(numbered)
    }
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
        let Self { classes, train, validation, test, mut findings, root, rules, .. } = self;
        findings.objection.take().map_or(Ok(()), Err)?;
        ensure!(!train.is_empty(), "the data has no training split");
        ensure!(classes.len() > 1, "the only class is {:?}, and training needs two", classes[0]);
        let share = loading.validation_share.unwrap_or((5000.0 / train.len() as f64).min(0.2));
        ensure!(
            share > 0.0 && share < 1.0,
            "the validation share is {share}, and must be between 0 and 1"
        );
        let listed: BTreeSet<_> = train.iter().map(|example| example.label).collect();
        let check_classes = |members: &[Member], what: &str| {
            let training = members.iter().filter(|member| member.split == Split::Train);
            let left: BTreeSet<_> = training.map(|member| member.entry.label).collect();
            let lost = listed.difference(&left).next();
            lost.map_or(Ok(()), |&lost| Err(invalid!("class {:?} has no {what}", classes[lost])))
        };

        let (ranks, splits) = (Ranks::current()?, [train, validation, test]);
        let decoded = ranks.together(|| {
            sharing::check_listing(&splits, ranks)?;
            decode((splits, ranks), preprocessing, loading, &mut findings, progress)
        })?;
        let entries: Vec<_> = decoded.iter().flatten().collect();
        let kinships = match rules {
            Rules::Version1 => copies::exact(&entries),
            Rules::Current => copies::find(&entries, preprocessing)?,
        };
        let seen = loading.seen.recognize(&entries, &classes);
        let placed = decoded.into_iter().zip(Split::ALL).flat_map(|(entries, split)| {
            entries.into_iter().enumerate().map(move |(place, entry)| (entry, split, place))
        });
        let mut members: Vec<_> = (placed.zip(kinships).zip(seen))
            .map(|(((entry, split, place), kinship), is_seen)| Member {
                entry,
                split,
                place,
                kinship,
                is_seen,
            })
            .collect();
        check_classes(&members, "readable training image")?;
        if rules == Rules::Current {
            findings.conflicts = remove_conflicts(&mut members);
            check_classes(&members, "training image whose pixels are not also in another class")?;
        }
        if members.iter().all(|member| member.split != Split::Validation) {
            hold_out(&mut members, classes.len(), share, loading.seed)?;
        }

        let mut trained = HashMap::new();
        for member in members.iter().filter(|member| member.split == Split::Train) {
            trained.entry(member.kinship.picture).or_insert_with(|| member.name());
        }
        let (mut splits, mut fingerprints) = ([const { Vec::new() }; 3], loading.seen.clone());
        for member in members {
            let original = trained.get(&member.kinship.picture);
            if original.is_some() {
                fingerprints.add(&member.entry, member.kinship, &classes);
            }
            match original {
                _ if member.split == Split::Train || rules == Rules::Version1 => {
                    splits[member.split as usize].push(member.entry)
                }
                Some(original) => findings.duplicates.push([member.name(), original.clone()]),
                None if member.is_seen => findings.seen += 1,
                None => splits[member.split as usize].push(member.entry),
            }
        }
        let [train, validation, test] = splits;
        ensure!(
            !validation.is_empty(),
            "no validation image is unseen: each is a copy of a training image, or one that the \
             starting weights were trained on. Give it other images, or remove that split"
        );
        let images = |entries| Images::new(entries, &classes, preprocessing).under(root.as_deref());
        let (mut train, test) = (images(train), (!test.is_empty()).then(|| images(test)));
        train.fingerprints = Some(fingerprints);
        Ok(Splits { train, validation: images(validation), test, findings })
    }
}

/// Leaves out, and returns, each set of images with the same pixels and more than one label.
fn remove_conflicts(members: &mut Vec<Member>) -> Vec<Vec<PathBuf>> {
    let (mut labels, mut conflicts) = (HashMap::new(), BTreeMap::new());
    for Member { entry, .. } in members.iter() {
        if *labels.entry(entry.hash).or_insert(entry.label) != entry.label {
            conflicts.insert(entry.hash, Vec::new());
        }
    }
    members.retain(|member| {
        conflicts.get_mut(&member.entry.hash).map(|names| names.push(member.name())).is_none()
    });
    let mut conflicts: Vec<_> = conflicts.into_values().collect();
    conflicts.sort();
    conflicts
}

/// Moves `share` of each class's pictures, with their copies, from training to validation.
fn hold_out(members: &mut [Member], classes: usize, share: f64, seed: u64) -> Result<()> {
    let rank = |member: &Member| mix_seed(seed, member.kinship.picture);
    let seen: HashSet<_> = members.iter().filter(|member| member.is_seen).map(rank).collect();
    let mut ranks = vec![BTreeSet::new(); classes];
    for member in members.iter().filter(|member| member.split == Split::Train) {
        ranks[member.entry.label].insert(rank(member));
    }
    ranks.retain(|ranks| ranks.len() > 1);
    ensure!(
        !ranks.is_empty(),
        "no class has two different images, so none can be held out for validation"
    );
    let held: HashSet<_> = (ranks.iter())
        .flat_map(|ranks| {
            let count = (share * ranks.len() as f64).round() as usize;
            ranks.iter().filter(|rank| !seen.contains(rank)).take(count.clamp(1, ranks.len() - 1))
        })
        .collect();
    ensure!(
        !held.is_empty(),
        "the starting weights were trained on every image, so none can validate them: add others, \
         such as the validation split of their run"
    );
    for member in members.iter_mut().filter(|member| member.split == Split::Train) {
        if held.contains(&rank(member)) {
            member.split = Split::Validation;
        }
    }
    Ok(())
}
