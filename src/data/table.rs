//! Data sets given as a CSV file of paths and labels.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use csv::{ReaderBuilder, StringRecord, Trim};

use super::source::split_named;
use super::{Findings, Source};
use crate::error::{InFile, Result, ensure, invalid};
use crate::text;

const PATH_HEADINGS: [&str; 7] =
    ["path", "file", "filename", "file_name", "filepath", "image", "image_path"];
const LABEL_HEADINGS: [&str; 3] = ["label", "class", "category"];
const DELIMITERS: [u8; 3] = *b",;\t";
/// The heading is among this many rows. Those above it are a title, or Excel's `sep=;`.
const HEADING_ROWS: usize = 20;
const BYTE_LIMIT: u64 = 1 << 30;

struct Columns {
    path: usize,
    label: usize,
    split: Option<usize>,
    count: usize,
}

pub(super) fn open(path: &Path) -> Result<Source> {
    let splits = read(path).in_file(path)?;
    Source::from_files(splits, Findings::default())
}

fn read(path: &Path) -> Result<[Vec<(PathBuf, String)>; 3]> {
    let file = File::open(path).map_err(|cause| invalid!("{cause}"))?;
    let text = text::read(file, BYTE_LIMIT)
        .map_err(|error| error.advising("The data is a folder, or a CSV file saved as UTF-8"))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let table = DELIMITERS.iter().find_map(|&delimiter| {
        let mut rows = rows_of(&text, delimiter).peekable();
        let columns = match Columns::from_row(rows.peek()?, folder) {
            Some(columns) => columns,
            None => rows.by_ref().take(HEADING_ROWS).find_map(|row| Columns::from_heading(&row))?,
        };
        Some((columns, rows))
    });
    let (columns, rows) = table.ok_or_else(|| {
        invalid!(
            "a heading must name the columns `path` and `label`, unless the first line is the path \
             and label of an image that exists"
        )
    })?;

    let (mut splits, mut labels) = ([const { Vec::new() }; 3], HashMap::new());
    for row in rows {
        let line = || line_of(&text, &row);
        let (split, file, label) = columns.of(&row).map_err(|error| error.within(&line()))?;
        let found = locate(folder, file);
        let earlier = labels.entry(found.clone()).or_insert_with(|| label.to_owned());
        ensure!(
            earlier == label,
            "{}: {file} is {label:?} here, and {earlier:?} further up",
            line()
        );
        splits[split].push((found, label.to_owned()));
    }
    ensure!(!labels.is_empty(), "lists no images");
    ensure!(
        labels.keys().any(|file| file.exists()),
        "none of its images exists, such as {}: its paths start from its own folder",
        labels.keys().min().expect("not empty").display()
    );
    Ok(splits)
}

/// The rows that are not blank.
fn rows_of(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    // Text that is already UTF-8, with rows of any length, cannot fail to parse.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    records.filter(|row| row.iter().any(|cell| !cell.is_empty()))
}

/// A list that was made on Windows has backslashes between its folders.
fn locate(folder: &Path, file: &str) -> PathBuf {
    let path = folder.join(file);
    if file.contains('\\') && !path.exists() { folder.join(file.replace('\\', "/")) } else { path }
}

/// A row's own position is where the one before it ended, which may be several line ends earlier.
fn line_of(text: &str, row: &StringRecord) -> String {
    let (text, position) = (text.as_bytes(), row.position().map_or(0, |at| at.byte() as usize));
    let gap = text[position..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
    text::line_at(text, position + gap)
}

impl Columns {
    fn from_heading(row: &StringRecord) -> Option<Self> {
        let find = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| row.iter().position(|cell| cell.eq_ignore_ascii_case(name)))
        };
        let (path, label) = (find(&PATH_HEADINGS)?, find(&LABEL_HEADINGS)?);
        Some(Self { path, label, split: find(&["split"]), count: row.len() })
    }

    fn from_row(row: &StringRecord, folder: &Path) -> Option<Self> {
        let is_example = row.len() == 2 && locate(folder, &row[0]).is_file();
        is_example.then_some(Self { path: 0, label: 1, split: None, count: 2 })
    }

    /// The split, path and label of a row.
    fn of<'a>(&self, row: &'a StringRecord) -> Result<(usize, &'a str, &'a str)> {
        ensure!(
            row.iter().skip(self.count).all(str::is_empty),
            "it has {} cells for {} columns: put quotes round a cell that holds the separator",
            row.len(),
            self.count
        );
        let cell = |column: usize, name: &str| {
            let cell = row.get(column).unwrap_or_default();
            ensure!(!cell.is_empty(), "the {name} is missing");
            ensure!(
                !cell.contains(['\n', '\r']),
                "the {name} runs over a line end: a quote is open"
            );
            Ok(cell)
        };
        let split = self.split.map_or(Ok("train"), |column| cell(column, "split"))?;
        let split = split_named(split)
            .ok_or_else(|| invalid!("the split is {split:?}, and must be train, val or test"))?;
        Ok((split, cell(self.path, "path")?, cell(self.label, "label")?))
    }
}
