use std::io::Write;
use std::path::Path;

use crate::error::{InFile, Result};

/// Replaces the file at `path` with `bytes`. After a crash or a failure it holds either all of them
/// or what it held before.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes).in_file(path)
}

fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    // Opened as any new file is, because a temporary one is private to its owner.
    let mut file = tempfile::Builder::new()
        .prefix(&format!(".{}.", path.file_name().unwrap_or_default().display()))
        .suffix(".tmp")
        .make_in(folder, |path| std::fs::File::create_new(path))?;
    if let Ok(previous) = path.metadata() {
        file.as_file().set_permissions(previous.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    // Not every system can sync a folder, and the file is in place either way.
    let _ = std::fs::File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
