use std::fs::File;
use std::io::{Error, ErrorKind, Result, Write};
use std::path::Path;

use crate::error::InFile;

/// The replacing of a file, after which it holds either all of its new contents or its old ones.
#[derive(Clone, Copy)]
pub(crate) struct Replacement<'a> {
    /// Whether to wait for the disk. A file that can be made again need not.
    pub is_synced: bool,
    /// Asked once the new file is written, and before it takes the place of the old.
    pub is_allowed: &'a dyn Fn() -> Result<()>,
}

/// Replaces the file at `path` with `bytes`, in a way that survives a crash.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> crate::Result<()> {
    Replacement::SYNCED.write(path, bytes)
}

impl Replacement<'_> {
    pub const SYNCED: Self = Self { is_synced: true, is_allowed: &|| Ok(()) };

    pub fn write(self, path: &Path, bytes: &[u8]) -> crate::Result<()> {
        self.fill(path, |file| file.write_all(bytes)).in_file(path)
    }

    pub fn fill(self, path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        // Renaming over a link, a pipe or a device would destroy it, where a write goes through it.
        let previous = path.metadata().ok();
        if previous.as_ref().is_some_and(|previous| !previous.is_file()) {
            return Err(Error::other("is a folder, pipe or device: give the name of a file"));
        }
        let path = &path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(path);
        // Opened as any new file is, because a temporary one is private to its owner.
        let mut options = File::options();
        #[cfg(unix)]
        if let Some(previous) = &previous {
            use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
            options.mode(previous.mode());
        }
        let mut file = tempfile::Builder::new()
            .prefix(&format!(".{}.", path.file_name().unwrap_or_default().display()))
            .suffix(".tmp")
            .make_in(folder, |path| options.write(true).create_new(true).open(path))
            .or_else(|cause| (self.is_allowed)().and(Err(cause)))?;
        if let Some(previous) = previous {
            // This only gives back what the umask took, and some file systems have no permissions.
            let _ = file.as_file().set_permissions(previous.permissions());
        }
        fill(file.as_file_mut())?;
        if self.is_synced {
            sync(file.as_file())?;
        }
        (self.is_allowed)()?;
        file.persist(path)?;
        if self.is_synced {
            // Not every system can sync a folder, and the file is in place either way.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

/// A file system that cannot sync has still taken the bytes. One that is full or failing has not.
fn sync(file: &File) -> Result<()> {
    match file.sync_all() {
        Err(cause) if matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput) => {
            Ok(())
        }
        #[cfg(unix)]
        Err(cause) if cause.raw_os_error() == Some(libc::ENOTSUP) => Ok(()),
        result => result,
    }
}
