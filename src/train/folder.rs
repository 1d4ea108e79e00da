use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use same_file::Handle;

use super::EpochMetrics;
use crate::Ranks;
use crate::data::Fingerprints;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::model::Replacement;

pub(super) const CHECKPOINT: &str = "checkpoint.safetensors";
/// That of a run which is to replace the folder's, and has no validated model yet.
pub(super) const NEXT_CHECKPOINT: &str = "next-checkpoint.safetensors";
pub(super) const MODEL: &str = "model.safetensors";
pub(super) const METRICS: &str = "metrics.jsonl";
pub(super) const RECORD: &str = "record.json";
pub(super) const PAGE: &str = "report.html";
const LOCK: &str = ".lock";
/// A run writes its checkpoint first, and needs none of the others to go on.
const FILES: [&str; 7] =
    [NEXT_CHECKPOINT, CHECKPOINT, MODEL, METRICS, RECORD, PAGE, Fingerprints::FILE];

/// What to do with a run that a folder already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Go on from its checkpoint. In an empty folder, start.
    Resume,
    /// Replace it, once the new run has a validated model.
    Overwrite,
}

/// The folder of one run, locked against others for as long as this value lives.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
    existing: Existing,
    /// Only rank 0 has them.
    lock: Option<(File, Claim)>,
    /// Whether the files are still those of the run that is to be replaced.
    is_replacing: AtomicBool,
}

/// The right to write in a folder. It ends if the folder is removed, or another run takes it.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    folder: PathBuf,
    lock: Arc<Handle>,
}

impl Claim {
    pub fn write(&self, name: &str, bytes: &[u8], is_synced: bool) -> Result<()> {
        Replacement { is_synced, is_allowed: &|| self.check() }
            .write(&self.folder.join(name), bytes)
    }

    fn check(&self) -> io::Result<()> {
        if Handle::from_path(self.folder.join(LOCK)).is_ok_and(|lock| lock == *self.lock) {
            return Ok(());
        }
        Err(io::Error::other("was not written: this run's folder has been removed or replaced"))
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.folder.join(name);
        match self.check().and_then(|()| fs::remove_file(&path)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::in_file(path, cause))
            }
            _ => Ok(()),
        }
    }
}

impl RunFolder {
    /// Makes the folder if need be, and locks it. Under `mpirun` only rank 0 touches it.
    pub fn open(path: impl AsRef<Path>, existing: Existing) -> Result<Self> {
        let path = path.as_ref();
        let mut folder =
            Self { path: path.to_owned(), existing, lock: None, is_replacing: false.into() };
        if !Ranks::current()?.is_first() {
            return Ok(folder);
        }
        fs::create_dir_all(path).in_file(path)?;
        let lock_path = path.join(LOCK);
        // Windows locks no file that is open only to append.
        let open =
            || File::options().read(true).write(true).create(true).truncate(false).open(&lock_path);
        let mut lock = open().in_file(&lock_path)?;
        let has_lock = match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::file(path, "another run is using this folder")
                    .of_kind(ErrorKind::Conflict));
            }
            result => result.is_ok(),
        };
        folder.check_existing()?;
        if !has_lock {
            // Some network file systems have no locks. A new file at least ends an earlier run's claim.
            drop(lock);
            lock = fs::remove_file(&lock_path).and_then(|()| open()).in_file(&lock_path)?;
        }
        let handle = Handle::from_path(&lock_path).in_file(&lock_path)?;
        folder.lock = Some((lock, Claim { folder: path.to_owned(), lock: Arc::new(handle) }));
        Ok(folder)
    }

    fn check_existing(&self) -> Result<()> {
        let refusal = match (self.first_file(), self.existing) {
            (None, _) | (_, Existing::Overwrite) => return Ok(()),
            (Some(NEXT_CHECKPOINT | CHECKPOINT), Existing::Resume) => return Ok(()),
            (Some(NEXT_CHECKPOINT | CHECKPOINT), _) => {
                "holds a run: pass `Existing::Resume` to go on with it,".to_owned()
            }
            (Some(name), _) => format!("holds {name}, and no checkpoint to resume from: pass"),
        };
        Err(Error::file(
            &self.path,
            format!("{refusal} `Existing::Overwrite` to replace it, or another `Job::out`"),
        )
        .of_kind(ErrorKind::Conflict))
    }

    fn first_file(&self) -> Option<&'static str> {
        FILES.into_iter().find(|name| self.path.join(name).exists())
    }

    /// The checkpoint of the latest run in the folder at `path`.
    pub(super) fn checkpoint_in(path: &Path) -> Option<PathBuf> {
        [NEXT_CHECKPOINT, CHECKPOINT].into_iter().map(|name| path.join(name)).find(|it| it.exists())
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn existing(&self) -> Existing {
        self.existing
    }

    /// Where the best model so far is.
    pub fn model_path(&self) -> PathBuf {
        self.path.join(MODEL)
    }

    /// Where the checkpoint is, once an epoch is done.
    pub fn checkpoint_path(&self) -> PathBuf {
        self.path.join(CHECKPOINT)
    }

    pub(super) fn claim(&self) -> Result<&Claim> {
        let cause = "is rank 0's to write: only a `Trainer` shares a run between ranks";
        self.lock.as_ref().map(|(_, claim)| claim).ok_or_else(|| Error::file(&self.path, cause))
    }

    /// Clears away what killed writes left, and returns the checkpoint to go on from.
    pub(super) fn prepare(&self) -> Result<Option<PathBuf>> {
        let claim = self.claim()?;
        for entry in self.path.read_dir().in_file(&self.path)? {
            let name = entry.in_file(&self.path)?.file_name().to_string_lossy().into_owned();
            if name.ends_with(".tmp")
                && FILES.iter().any(|file| name.starts_with(&format!(".{file}.")))
            {
                claim.remove(&name)?;
            }
        }
        let (first, checkpoint) = (self.first_file(), Self::checkpoint_in(&self.path));
        let overwrites = self.existing == Existing::Overwrite;
        self.is_replacing
            .store(first.is_some_and(|name| overwrites || name == NEXT_CHECKPOINT), Relaxed);
        if checkpoint.is_some() && self.existing == Existing::Refuse {
            return Err(Error::file(
                &self.path,
                "holds a run: open it again to resume or overwrite it",
            )
            .of_kind(ErrorKind::Conflict));
        }
        Ok(checkpoint.filter(|_| !overwrites))
    }

    pub(super) fn write_checkpoint(&self, bytes: &[u8]) -> Result<()> {
        let name = if self.is_replacing.load(Relaxed) { NEXT_CHECKPOINT } else { CHECKPOINT };
        self.claim()?.write(name, bytes, true)
    }

    /// Writes the model of the checkpoint, and its `fingerprints` if they are new. The first one ends
    /// a run that is being replaced. After a kill at any point, resuming does the rest.
    pub(super) fn write_model(&self, model: &[u8], fingerprints: Option<&[u8]>) -> Result<()> {
        let claim = self.claim()?;
        // What an earlier run's link leads to is not this run's to replace.
        if self.is_replacing.load(Relaxed) && self.model_path().is_symlink() {
            claim.remove(MODEL)?;
        }
        claim.write(MODEL, model, true)?;
        fingerprints.map(|bytes| claim.write(Fingerprints::FILE, bytes, true)).transpose()?;
        if self.is_replacing.swap(false, Relaxed) {
            [PAGE, RECORD, METRICS].into_iter().try_for_each(|name| claim.remove(name))?;
            fs::rename(self.path.join(NEXT_CHECKPOINT), self.checkpoint_path())
                .in_file(self.checkpoint_path())?;
        }
        Ok(())
    }

    /// Ends a run that is being replaced by one with no checkpoints. Its model stays.
    pub(super) fn take_over(&self) -> Result<()> {
        let names = [PAGE, RECORD, NEXT_CHECKPOINT, CHECKPOINT];
        let names = names.into_iter().filter(|_| self.is_replacing.load(Relaxed));
        for name in names {
            self.claim()?.remove(name)?;
        }
        self.is_replacing.store(false, Relaxed);
        Ok(())
    }

    pub(super) fn write_metrics(&self, history: &[EpochMetrics]) -> Result<()> {
        let lines =
            history.iter().map(|metrics| serde_json::to_string(metrics).map(|line| line + "\n"));
        let text = lines.collect::<Result<String, _>>().in_file(self.path.join(METRICS))?;
        self.claim()?.write(METRICS, text.as_bytes(), true)
    }
}
