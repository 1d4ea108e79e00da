//! The text that users write: their files and their names for things.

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

/// A user's name for something, with whatever a terminal would obey spelt out.
pub(crate) fn printable(name: impl ToString) -> String {
    let spell =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    name.to_string().chars().map(spell).collect()
}

/// As [`printable`], for each line.
pub(crate) fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// `name` in Unicode's composed form, so that names which look alike compare alike.
pub(crate) fn composed(name: &str) -> String {
    unicode_normalization::UnicodeNormalization::nfc(name).collect()
}

/// The shape of one input. An image's is in the order of `--size`: width, height, and then channels.
pub(crate) fn input_size(shape: &[usize]) -> String {
    match shape {
        [rows, columns, channels] => format!("{columns}x{rows}x{channels}"),
        _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
    }
}

/// The name at the end of `path`. A report is made to be shared, and the rest shows a user's folders.
pub(crate) fn last_part(path: &std::path::Path) -> String {
    let whole = std::path::absolute(path).unwrap_or_default();
    let name = whole.file_name().or(path.file_name()).unwrap_or_default();
    name.to_string_lossy().into_owned()
}
