use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::facts::fields;
use super::progress::Progress;
use super::{Trainer, Trial};
use crate::Ranks;
use crate::data::{Augmentation, Dataset};
use crate::error::{Result, ensure, invalid};
use crate::model::{Description, Preprocessing};
use crate::tape::mix_seed;
use crate::task::Task;
use crate::task::classify::PLAIN;

/// What a resumed run must share with its checkpoint, in words that can be shown when they differ.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Identity(BTreeMap<String, String>);

impl Identity {
    pub fn of(
        trainer: &Trainer,
        task: &dyn Task,
        description: &Description,
        [train, validation]: [&dyn Dataset; 2],
    ) -> Result<Self> {
        let fingerprints = [train.fingerprint()?, validation.fingerprint()?];
        let mut identity = Self::outline(trainer, task, [train, validation], fingerprints)?;
        identity.add_fields(&description.preprocessing)?;
        let Preprocessing { fit, background, bits, .. } = &description.preprocessing;
        identity.add_fields(&json!({ "fit": fit, "background": background, "bits": bits }))?;
        let model = description.architecture.as_ref().map(|architecture| {
            // The input and the classes are compared by themselves.
            let plain = architecture.clone().with_size(1).with_classes(1);
            let definition = serde_json::to_vec(&plain).unwrap_or_default();
            format!("{} with checksum {:016x}", architecture.name(), xxh3_64(&definition))
        });
        identity.0.insert("model".to_owned(), model.unwrap_or("hand-written".to_owned()));
        Ok(identity)
    }

    /// Fails unless this rank is about to do what rank 0 is. It reads no input.
    pub fn check_among(
        ranks: Ranks,
        trainer: &Trainer,
        task: &dyn Task,
        data: [&dyn Dataset; 2],
    ) -> Result<()> {
        if ranks.count() == 1 {
            return Ok(());
        }
        let mut own = Self::outline(trainer, task, data, [0; 2])?;
        own.0.insert("input".to_owned(), format!("{:?}", data[0].shape()));
        own.add_data("test images", trainer.test, 0);
        let first = ranks.broadcast(0, serde_json::to_vec(&own).unwrap_or_default())?;
        let first = serde_json::from_slice(&first).map_err(|cause| invalid!("{cause}"))?;
        let differences = own.differences(&first, ["rank 0 has", "this rank"]);
        ensure!(differences.is_empty(), "the ranks must all do the same, and differ:{differences}");
        Ok(())
    }

    fn outline(
        trainer: &Trainer,
        task: &dyn Task,
        data: [&dyn Dataset; 2],
        fingerprints: [u64; 2],
    ) -> Result<Self> {
        let mut identity = Self::default();
        identity.add_fields(&trainer.settings)?;
        identity.add_data("training images", Some(data[0]), fingerprints[0]);
        identity.add_data("validation images", Some(data[1]), fingerprints[1]);
        for (name, only_frozen) in [("model tensors", false), ("frozen tensors", true)] {
            let mut parameters = trainer.model.parameters();
            parameters.retain(|parameter| parameter.is_frozen() || !only_frozen);
            identity.add_set(name, parameters.len(), xxh3_64(format!("{parameters:?}").as_bytes()));
        }
        let others = [
            ("classes", format!("{:?}", data[0].classes())),
            ("task", task.name()),
            ("classifier stage", trainer.classifier.is_some().to_string()),
        ];
        identity.0.extend(others.map(|(name, value)| (name.to_owned(), value)));
        Ok(identity)
    }

    fn add_data(&mut self, name: &str, data: Option<&dyn Dataset>, fingerprint: u64) {
        let labels = data.map_or(&[][..], Dataset::labels);
        let hash = labels.iter().fold(fingerprint, |hash, &label| mix_seed(hash, label as u64));
        self.add_set(name, data.map_or(0, Dataset::len), hash);
    }

    fn add_fields(&mut self, value: &impl Serialize) -> Result<()> {
        self.0.extend(fields(value)?.into_iter().map(|(name, value)| (name, value.to_string())));
        Ok(())
    }

    fn add_set(&mut self, name: &str, count: usize, hash: u64) {
        self.0.insert(name.to_owned(), format!("{count} with checksum {hash:016x}"));
    }

    /// Its fields as a `T`, such as the settings.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let field = |(name, text): (&String, &String)| {
            Some((name.replace(' ', "_"), serde_json::from_str(text).ok()?))
        };
        serde_json::from_value(Value::Object(self.0.iter().filter_map(field).collect())).ok()
    }

    /// The name of its architecture.
    pub fn model(&self) -> Option<&str> {
        Some(self.0.get("model")?.rsplit_once(" with checksum ")?.0)
    }

    /// Takes on the length of the run that is `now` asked for, if it can: a finished run any that
    /// holds its epochs, and another a longer one. Returns whether the length has changed.
    pub fn allow_length(&mut self, now: &Self, progress: &Progress) -> bool {
        #[derive(Deserialize, PartialEq)]
        struct Length {
            epochs: usize,
            trial: Option<Trial>,
            time_budget: Option<Duration>,
        }

        let (Some(old), Some(new)) = (self.read::<Length>(), now.read::<Length>()) else {
            return false;
        };
        let [old_time, new_time] = [&old, &new].map(|it| it.time_budget.unwrap_or(Duration::MAX));
        let is_allowed = match progress.stop {
            Some(_) => new.epochs >= progress.history.len(),
            None => new.epochs >= old.epochs && new_time >= old_time,
        };
        let is_changed =
            is_allowed && old != new && (old.trial == new.trial || new.trial.is_none());
        if is_changed {
            self.0.retain(|name, _| !["epochs", "trial", "time budget"].contains(&&**name));
        }
        is_changed
    }

    /// Fails, naming each difference. What `earlier` does not record is not compared.
    pub fn check_against(&self, mut earlier: Self) -> Result<()> {
        // Version 1 had no other.
        earlier.0.entry("task".to_owned()).or_insert(PLAIN.to_owned());
        let changes = self.differences(&earlier, ["was", "is now"]);
        ensure!(changes.is_empty(), "the run cannot go on, because these have changed:{changes}");
        Ok(())
    }

    /// A line for each, with these words before the value of `other` and before this one's.
    fn differences(&self, other: &Self, [before_other, before_own]: [&str; 2]) -> String {
        let line = |(name, own): (&String, &String)| {
            // As a list of names, it is the same whichever kinds a release knew of.
            let shown = |text: &String| match serde_json::from_str::<Augmentation>(text) {
                Ok(augmentation) if name == "augmentation" => augmentation.to_string(),
                _ => text.clone(),
            };
            let (other, own) = (shown(other.0.get(name)?), shown(own));
            (other != own)
                .then(|| format!("\n  {name}: {before_other} {other}, {before_own} {own}"))
        };
        self.0.iter().filter_map(line).collect()
    }
}
