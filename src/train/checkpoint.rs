//! Keeps a run's checkpoint, model and metrics in its folder.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::RunFolder;
use super::folder::{MODEL, NEXT_CHECKPOINT};
use super::identity::Identity;
use super::progress::Progress;
use super::setup::Setup;
use super::state::{State, required};
use crate::data::Fingerprints;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Description, TensorReader, TensorWriter};

pub(super) struct Keeper<'a> {
    pub folder: &'a RunFolder,
    pub description: &'a Description,
    pub identity: Identity,
    pub setup: Option<&'a Setup>,
    /// What the model is trained on.
    pub fingerprints: Option<&'a Fingerprints>,
    pub checkpointed: Instant,
    /// The epoch whose model this process last wrote.
    pub published: Option<usize>,
}

/// A checkpoint of this very run.
pub(super) struct Found {
    pub path: PathBuf,
    pub reader: TensorReader<'static>,
    /// Whether the run now has another length.
    pub is_longer: bool,
}

impl Keeper<'_> {
    /// Readies the folder. It fails if the checkpoint there is another run's.
    pub fn find(&self) -> Result<Option<Found>> {
        let Some(path) = self.folder.prepare()? else { return Ok(None) };
        let reader = TensorReader::open(&path)?;
        let (mut earlier, progress): (Identity, Progress) =
            (required(&reader, "identity")?, required(&reader, "progress")?);
        let is_longer = earlier.allow_length(&self.identity, &progress);
        self.identity.check_against(earlier).map_err(|cause| refusal(&path, cause))?;
        Ok(Some(Found { path, reader, is_longer }))
    }

    /// Brings the metrics, and the model if it has changed, up to date with the checkpoint.
    pub fn publish(&mut self, state: &State) -> Result<()> {
        let best = Some(state.progress.best_epoch());
        if self.published != best {
            let mut model = state.best.applied(|| self.description.writer(state.model))?;
            let mut fingerprints = None;
            if let Some(seen) = self.fingerprints {
                model.metadata(Fingerprints::KEY, &seen.checksum())?;
                if self.published.is_none() {
                    let mut writer = TensorWriter::default();
                    fingerprints =
                        Some(seen.store_in(&mut writer).and_then(|()| writer.into_bytes())?);
                }
            }
            self.folder.write_model(&model.into_bytes()?, fingerprints.as_deref())?;
            self.published = best;
        }
        self.folder.write_metrics(&state.progress.history)
    }

    pub fn checkpoint(&mut self, state: &mut State) -> Result<()> {
        let mut writer = state.writer()?;
        self.setup.map(|setup| setup.store_in(&mut writer)).transpose()?;
        writer.metadata("identity", &self.identity)?;
        writer.check_metadata();
        self.folder.write_checkpoint(&writer.into_bytes()?)?;
        self.checkpointed = Instant::now();
        Ok(())
    }
}

fn refusal(path: &Path, cause: Error) -> Error {
    let (error, model) =
        (Error::file(path, cause).of_kind(ErrorKind::Conflict), path.with_file_name(MODEL));
    match path.ends_with(NEXT_CHECKPOINT) {
        true => {
            error.advising("To go on with the run that this one is to replace, remove this file")
        }
        false if model.exists() => error.advising(format_args!(
            "To train its model further, start a new run with `Start::Weights` {}",
            model.display()
        )),
        false => error,
    }
}
