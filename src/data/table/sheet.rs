//! A table's cells, with its separator and its heading found.

use std::fs::File;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

use super::columns;
use super::files::Finder;
use crate::data::TableLayout;
use crate::error::{Result, ensure, invalid};
use crate::text;

const DELIMITERS: [u8; 3] = *b",;\t";
/// The heading is among this many rows. Those above it are a title, or Excel's `sep=;`.
const HEADING_ROWS: usize = 20;
const BYTE_LIMIT: u64 = 1 << 30;

/// Finds the first row of data among the top rows, of which a heading has at least so many cells.
type Sign<'a> = &'a dyn Fn(&[StringRecord], usize) -> Option<usize>;

pub struct Sheet {
    text: String,
    /// The columns' numbers, from 1, where the table has no heading.
    pub headings: Vec<String>,
    pub rows: Vec<StringRecord>,
}

impl Sheet {
    pub fn read(path: &Path, layout: &TableLayout, finder: &Finder) -> Result<Self> {
        let file = File::open(path).map_err(|cause| invalid!("{cause}"))?;
        let text = text::read(file, BYTE_LIMIT).map_err(|error| {
            error.advising("The data is a folder, or a CSV file saved as UTF-8")
        })?;
        let tops =
            DELIMITERS.map(|it| (it, Vec::from_iter(rows_of(&text, it).take(HEADING_ROWS + 1))));
        let filled = |row: &StringRecord| row.iter().filter(|cell| !cell.is_empty()).count();
        // From the surest to the least sure.
        let signs: [Sign; 4] = [
            &|top, _| (top.first()?.len() == 2 && finder.is_at_hand(&top[0][0])).then_some(0),
            &|top, _| {
                Some(1 + top.iter().position(|row| columns::known_headings(row, layout) >= 2)?)
            },
            &|top, least| {
                let is_heading = |row: &StringRecord| {
                    filled(row) >= least && columns::known_headings(row, layout) > 0
                };
                // A label can be spelt as a heading is, but no heading follows an image.
                let mut above =
                    top.iter().take_while(|row| !row.iter().any(|cell| finder.finds(cell)));
                Some(1 + above.position(is_heading)?)
            },
            &|top, least| {
                let (first, column) = top.iter().enumerate().find_map(|(place, row)| {
                    Some((
                        place,
                        row.iter()
                            .position(|it| finder.finds(it))
                            .filter(|_| filled(row) >= least)?,
                    ))
                })?;
                // The rows above it whose files are missing are data too.
                let is_id = |cell: &str| cell.contains(|c: char| c.is_ascii_digit() || c == '.');
                let is_data =
                    |row: &&StringRecord| row.len() == top[first].len() && is_id(&row[column]);
                Some(first - top[..first].iter().rev().take_while(is_data).count())
            },
        ];
        // A list of files alone has one column under any separator.
        let found = [2, 1].iter().flat_map(|&least| signs.map(|sign| (sign, least))).find_map(
            |(sign, least)| {
                tops.iter()
                    .find_map(|(delimiter, top)| Some((*delimiter, top, sign(top, least)?, least)))
            },
        );
        let (delimiter, top, first, least) = found.ok_or_else(|| {
            invalid!(
                "no heading names a column such as `path`, and its first lines name no image under {}: \
                 pass `TableLayout::path_column` or `TableLayout::images`",
                finder.root().display()
            )
        })?;
        let headings = match top[..first].last().filter(|heading| filled(heading) >= least) {
            Some(heading) => heading.iter().map(String::from).collect(),
            None => (1..=top[first].len()).map(|number| number.to_string()).collect(),
        };
        let rows: Vec<_> = rows_of(&text, delimiter).skip(first).collect();
        ensure!(!rows.is_empty(), "lists no images");
        Ok(Self { text, headings, rows })
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.get(column).unwrap_or_default())
    }

    /// What `read` makes of each row. An error gets its line.
    pub fn map_rows<'a, T>(
        &'a self,
        read: impl Fn(&'a StringRecord) -> Result<T>,
    ) -> Result<Vec<T>> {
        let checked = |row: &'a StringRecord| {
            ensure!(
                row.iter().skip(self.headings.len()).all(str::is_empty),
                "it has {} cells for {} columns: put quotes round a cell that holds the separator",
                row.len(),
                self.headings.len()
            );
            read(row)
        };
        self.rows
            .iter()
            .map(|row| checked(row).map_err(|it| it.within(&self.line_of(row))))
            .collect()
    }

    /// A row's own position is where the one before it ended, which may be several line ends earlier.
    pub fn line_of(&self, row: &StringRecord) -> String {
        let (text, position) =
            (self.text.as_bytes(), row.position().map_or(0, |at| at.byte() as usize));
        let gap = text[position..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        text::line_at(text, position + gap)
    }
}

/// The cell that holds a row's `name`, such as its label.
pub fn cell<'a>(row: &'a StringRecord, column: usize, name: &str) -> Result<&'a str> {
    let cell = row.get(column).unwrap_or_default();
    ensure!(!cell.is_empty(), "the {name} is missing");
    ensure!(!cell.contains(['\n', '\r']), "the {name} runs over a line end: a quote is open");
    Ok(cell)
}

/// The rows that are not blank.
fn rows_of(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    // Text that is already UTF-8, with rows of any length, cannot fail to parse.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    records.filter(|row| row.iter().any(|cell| !cell.is_empty()))
}
