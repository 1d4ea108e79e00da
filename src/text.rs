//! The text files that users write.

use std::fs::File;
use std::io::Read;

use crate::error::{Result, ensure, invalid};

/// The UTF-8 in `file`, which may be a pipe, if it has at most `limit` bytes.
pub(crate) fn read(file: File, limit: u64) -> Result<String> {
    check_len(file.metadata().map_or(0, |metadata| metadata.len()), limit)?;
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes).map_err(|cause| invalid!("{cause}"))?;
    check_len(bytes.len() as u64, limit)?;
    String::from_utf8(bytes).map_err(|cause| {
        invalid!("{} is not UTF-8", line_at(cause.as_bytes(), cause.utf8_error().valid_up_to()))
    })
}

pub(crate) fn check_len(len: u64, limit: u64) -> Result<()> {
    ensure!(len <= limit, "is too large: it may have at most {limit} bytes");
    Ok(())
}

/// Names the line that byte `offset` is on.
pub(crate) fn line_at(text: &[u8], offset: usize) -> String {
    format!("line {}", 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count())
}
