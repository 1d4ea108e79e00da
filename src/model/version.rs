use crate::error::{Error, Result, ensure};

/// Fails unless a file of `version` can be read by a release that writes `newest`.
pub(crate) fn check_version(version: u64, newest: u64) -> Result<()> {
    ensure!(version > 0, "it has format version 0, and versions start at 1");
    if version > newest {
        return Err(Error::NewerVersion(format!(
            "it has format version {version}, newer than the {newest} that this mobigrad reads: update mobigrad"
        )));
    }
    Ok(())
}
