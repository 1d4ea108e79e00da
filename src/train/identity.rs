use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Trainer;
use super::facts::fields;
use crate::data::Dataset;
use crate::error::{Result, ensure};
use crate::model::Description;
use crate::tape::mix_seed;

/// What a resumed run must share with its checkpoint, in words that can be shown when they differ.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Identity(BTreeMap<String, String>);

impl Identity {
    pub fn of(
        trainer: &Trainer,
        description: &Description,
        [train, validation]: [&dyn Dataset; 2],
    ) -> Result<Self> {
        let mut identity = Self::default();
        identity.add_fields(&trainer.settings)?;
        identity.add_fields(&description.preprocessing)?;
        for (name, data) in [("training images", train), ("validation images", validation)] {
            let labels = data.labels().iter();
            let hash =
                labels.fold(data.fingerprint()?, |hash, &label| mix_seed(hash, label as u64));
            identity.add_set(name, data.labels().len(), hash);
        }
        for (name, only_frozen) in [("model tensors", false), ("frozen tensors", true)] {
            let mut parameters = trainer.model.parameters();
            parameters.retain(|parameter| parameter.is_frozen() || !only_frozen);
            identity.add_set(name, parameters.len(), xxh3_64(format!("{parameters:?}").as_bytes()));
        }
        let model = description.architecture.as_ref().map(|architecture| {
            // The input and the classes are compared by themselves.
            let plain = architecture.clone().with_size(1).with_classes(1);
            let definition = serde_json::to_vec(&plain).unwrap_or_default();
            format!("{} with checksum {:016x}", architecture.name(), xxh3_64(&definition))
        });
        let others = [
            ("model", model.unwrap_or("hand-written".to_owned())),
            ("classes", format!("{:?}", train.classes())),
            ("classifier stage", trainer.classifier.is_some().to_string()),
        ];
        identity.0.extend(others.map(|(name, value)| (name.to_owned(), value)));
        Ok(identity)
    }

    fn add_fields(&mut self, value: &impl Serialize) -> Result<()> {
        self.0.extend(fields(value)?.into_iter().map(|(name, value)| (name, value.to_string())));
        Ok(())
    }

    fn add_set(&mut self, name: &str, count: usize, hash: u64) {
        self.0.insert(name.to_owned(), format!("{count} with checksum {hash:016x}"));
    }

    /// Fails, naming each difference. What `earlier` does not record is not compared.
    pub fn check_against(&self, earlier: &Self) -> Result<()> {
        let change = |(name, now): (&String, &String)| {
            let then = earlier.0.get(name).filter(|&then| then != now)?;
            Some(format!("\n  {name}: was {then}, is now {now}"))
        };
        let changes: String = self.0.iter().filter_map(change).collect();
        ensure!(changes.is_empty(), "the run cannot go on, because these have changed:{changes}");
        Ok(())
    }
}
