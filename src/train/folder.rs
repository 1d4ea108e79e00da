use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::EpochMetrics;
use crate::Ranks;
use crate::error::{Error, InFile, Result};
use crate::model::write_atomically;

pub(super) const CHECKPOINT: &str = "checkpoint.safetensors";
const MODEL: &str = "model.safetensors";
pub(super) const METRICS: &str = "metrics.jsonl";
pub(super) const RECORD: &str = "record.json";
pub(super) const PAGE: &str = "report.html";
/// A run writes the checkpoint first, and needs none of the others to go on.
const FILES: [&str; 5] = [CHECKPOINT, MODEL, METRICS, RECORD, PAGE];

/// What to do with a run that a folder already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Go on from its checkpoint. In an empty folder, start.
    Resume,
    /// Remove its files, once the new run is ready to start.
    Overwrite,
}

/// The folder of one run, locked against others for as long as this value lives.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
    existing: Existing,
    /// Only rank 0 has it.
    lock: Option<File>,
}

impl RunFolder {
    /// Makes the folder if need be, and locks it. Under `mpirun` only rank 0 touches it.
    pub fn open(path: impl AsRef<Path>, existing: Existing) -> Result<Self> {
        let path = path.as_ref();
        if !Ranks::current()?.is_first() {
            return Ok(Self { path: path.to_owned(), existing, lock: None });
        }
        fs::create_dir_all(path).in_file(path)?;
        let lock_path = path.join(".lock");
        let lock =
            File::options().create(true).append(true).open(&lock_path).in_file(&lock_path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::file(path, "another run is using this folder"),
            TryLockError::Error(cause) => Error::file(&lock_path, cause),
        })?;
        let refusal = match (FILES.into_iter().find(|name| path.join(name).exists()), existing) {
            (None, _) | (_, Existing::Overwrite) | (Some(CHECKPOINT), Existing::Resume) => {
                return Ok(Self { path: path.to_owned(), existing, lock: Some(lock) });
            }
            (Some(CHECKPOINT), _) => "holds a run: pass --resume to go on with it,".to_owned(),
            (Some(name), _) => format!("holds {name}, and no checkpoint to resume from: pass"),
        };
        Err(Error::file(path, format!("{refusal} --overwrite to replace it, or another --out")))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Where the best model so far is.
    pub fn model_path(&self) -> PathBuf {
        self.path.join(MODEL)
    }

    /// Where the checkpoint is.
    pub fn checkpoint_path(&self) -> PathBuf {
        self.path.join(CHECKPOINT)
    }

    /// Clears away what killed writes left, and a run that is to be overwritten. Returns whether
    /// there is a checkpoint to go on from.
    pub(super) fn prepare(&self) -> Result<bool> {
        if self.lock.is_none() {
            let cause = "is rank 0's to write: only a `Trainer` shares a run between ranks";
            return Err(Error::file(&self.path, cause));
        }
        for entry in self.path.read_dir().in_file(&self.path)? {
            let path = entry.in_file(&self.path)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".tmp")
                && FILES.iter().any(|file| name.starts_with(&format!(".{file}.")))
            {
                fs::remove_file(&path).in_file(&path)?;
            }
        }
        if self.existing == Existing::Overwrite {
            let paths = FILES.into_iter().rev().map(|name| self.path.join(name));
            paths
                .filter(|path| path.exists())
                .try_for_each(|path| fs::remove_file(&path).in_file(&path))?;
        }
        let has_checkpoint = self.checkpoint_path().exists();
        if has_checkpoint && self.existing == Existing::Refuse {
            return Err(Error::file(
                &self.path,
                "holds a run: open it again to resume or overwrite it",
            ));
        }
        Ok(has_checkpoint)
    }

    pub(super) fn write_metrics(&self, history: &[EpochMetrics]) -> Result<()> {
        let path = self.path.join(METRICS);
        let lines =
            history.iter().map(|metrics| serde_json::to_string(metrics).map(|line| line + "\n"));
        write_atomically(&path, lines.collect::<Result<String, _>>().in_file(&path)?.as_bytes())
    }
}
