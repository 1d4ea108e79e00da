//! What a [`Job`](super::Job) chose when its run began. The checkpoint keeps it, so that resuming
//! needs neither the starting weights nor the defaults of that day.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::{CHECKPOINT, MODEL};
use super::identity::Identity;
use super::state::required;
use super::{RunFolder, Settings};
use crate::Ranks;
use crate::data::{Fingerprints, Rules};
use crate::error::{Result, invalid};
use crate::model::{Architecture, Description, Preprocessing, TensorReader, TensorWriter};

const KEY: &str = "setup";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Setup {
    /// A run of version 1 may have none, and then the command says what it was.
    pub architecture: Option<Architecture>,
    /// Such a run has its input and its model's name all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outline: Option<(Preprocessing, String)>,
    pub rules: Rules,
    /// The settings before the caller adjusted them.
    pub recipe: Option<Settings>,
    /// Where trained starting weights came from, in words.
    pub start: Option<String>,
    /// How many classes had a row in those weights.
    pub kept_classes: usize,
    /// What those weights were trained on.
    #[serde(skip)]
    pub seen: Fingerprints,
}

impl Setup {
    /// That of the latest run in `folder`, if it has a checkpoint.
    pub fn stored_in(folder: &Path) -> Result<Option<Self>> {
        let Some(path) = RunFolder::checkpoint_in(folder) else { return Ok(None) };
        let mut reader = TensorReader::open(&path)?;
        let mut setup = match reader.metadata(KEY)? {
            Some(setup) => setup,
            None => Self::from_identity(&reader, &path)?,
        };
        setup.seen = Fingerprints::stored_in(&mut reader)?.unwrap_or_default();
        Ok(Some(setup))
    }

    /// For a checkpoint of version 1, or one that a `Trainer` wrote by itself.
    fn from_identity(reader: &TensorReader, path: &Path) -> Result<Self> {
        let identity: Identity = required(reader, "identity")?;
        let model =
            path.ends_with(CHECKPOINT).then(|| Description::read(path.with_file_name(MODEL)));
        let is_first_version = reader.metadata("format_version")? == Some(1);
        Ok(Self {
            architecture: model.and_then(|model| model.ok()??.architecture),
            outline: identity.read().zip(identity.model().map(String::from)),
            rules: if is_first_version { Rules::Version1 } else { Rules::Current },
            recipe: identity.read(),
            ..Self::default()
        })
    }

    pub fn store_in(&self, writer: &mut TensorWriter) -> Result<()> {
        writer.metadata(KEY, self)?;
        self.seen.store_in(writer)
    }

    /// What `make` gives on rank 0, which alone needs the files.
    pub fn of_first(
        ranks: Ranks,
        make: impl FnOnce() -> Result<Option<Self>>,
    ) -> Result<Option<Self>> {
        let own = if ranks.is_first() { make()? } else { None };
        if ranks.count() == 1 {
            return Ok(own);
        }
        let text =
            ranks.broadcast(0, serde_json::to_vec(&own).map_err(|cause| invalid!("{cause}"))?)?;
        let seen = ranks.broadcast(0, own.unwrap_or_default().seen.to_bytes())?;
        let setup: Option<Self> =
            serde_json::from_slice(&text).map_err(|cause| invalid!("{cause}"))?;
        let seen = Fingerprints::from_bytes(&seen)?;
        Ok(setup.map(|setup| Self { seen, ..setup }))
    }
}
