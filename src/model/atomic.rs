use std::fs::File;
use std::io::{Error, Write};
use std::path::Path;

use crate::error::{InFile, Result};

/// Replaces the file at `path` with `bytes`. After a crash or a failure it holds either all of them
/// or what it held before.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, File::sync_all).in_file(path)
}

/// As [`write_atomically`], without waiting for the disk: for a file that can be made again.
pub(crate) fn write_unsynced(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, |_| Ok(())).in_file(path)
}

fn replace(path: &Path, bytes: &[u8], sync: fn(&File) -> Result<(), Error>) -> Result<(), Error> {
    // Renaming over a link, a pipe or a device would destroy it, where a write goes through it.
    let previous = path.metadata().ok();
    if previous.as_ref().is_some_and(|previous| !previous.is_file()) {
        return Err(Error::other("is a folder, pipe or device: give the name of a file"));
    }
    let path = &path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(path);
    // Opened as any new file is, because a temporary one is private to its owner.
    let mut file = tempfile::Builder::new()
        .prefix(&format!(".{}.", path.file_name().unwrap_or_default().display()))
        .suffix(".tmp")
        .make_in(folder, |path| File::create_new(path))?;
    if let Some(previous) = previous {
        file.as_file().set_permissions(previous.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    sync(file.as_file())?;
    file.persist(path)?;
    // Not every system can sync a folder, and the file is in place either way.
    let _ = File::open(folder).and_then(|folder| sync(&folder));
    Ok(())
}
