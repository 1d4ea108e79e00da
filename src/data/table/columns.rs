//! Which column holds the paths, which the splits and which the labels. Where more than one reading
//! is possible, the error lists the columns and names the flag.

use std::collections::HashSet;
use std::path::Path;

use csv::StringRecord;

use super::files::Finder;
use super::sheet::{Sheet, cell};
use crate::data::TableLayout;
use crate::data::decode::has_extension;
use crate::data::listing::EXTENSIONS;
use crate::data::source::{Rules, Split};
use crate::data::split_names::{self, Purpose};
use crate::error::{Error, Result, ensure, invalid};
use crate::text::composed;

/// Headings in order of preference, without case, spaces or underscores.
const PATH_HEADINGS: [&str; 9] = [
    "path",
    "file",
    "filename",
    "filepath",
    "image",
    "imagepath",
    "filepaths",
    "filenames",
    "imagename",
];
const LABEL_HEADINGS: [&str; 7] =
    ["label", "class", "category", "labels", "classname", "target", "choice"];
const SPLIT_HEADINGS: [&str; 3] = ["split", "subset", "partition"];
/// How data frames and spreadsheets write that there is no value.
const MISSING: [&str; 8] = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"];
/// The rows from which a column of paths is recognised.
const SAMPLE: usize = 50;

fn simplified(heading: &str) -> String {
    composed(heading).to_lowercase().replace(|c: char| c.is_whitespace() || "_-".contains(c), "")
}

/// How many of the path's and the label's headings `row` has.
pub fn known_headings(row: &StringRecord, layout: &TableLayout) -> usize {
    let has = |given: &Option<String>, usual: &[&str]| {
        let mut cells = row.iter().map(simplified);
        cells.any(|cell| usual.contains(&&*cell) || given.as_deref().map(simplified) == Some(cell))
    };
    usize::from(has(&layout.path_column, &PATH_HEADINGS))
        + usize::from(has(&layout.label_column, &LABEL_HEADINGS))
}

fn headed(sheet: &Sheet, names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| sheet.headings.iter().position(|it| simplified(it) == *name))
}

fn named(sheet: &Sheet, name: &str) -> Result<usize> {
    let exact = sheet.headings.iter().position(|heading| heading == name);
    exact.or_else(|| headed(sheet, &[&simplified(name)])).ok_or_else(|| {
        invalid!("it has no column {name:?}: its columns are {}", sheet.headings.join(", "))
    })
}

fn unclear(sheet: &Sheet, what: &str, flags: &str) -> Error {
    let columns = sheet.headings.join(", ");
    invalid!("it is unclear which column has the {what}: pass {flags}. The columns are {columns}")
}

/// All but a data frame's index, which has no heading.
fn headed_columns(sheet: &Sheet) -> impl Iterator<Item = usize> {
    let is_index = |heading: &str| heading.is_empty() || heading.starts_with("Unnamed: ");
    (0..sheet.headings.len()).filter(move |&column| !is_index(&sheet.headings[column]))
}

/// The column of labels, if a flag or its heading says so.
fn stated_label(sheet: &Sheet, layout: &TableLayout) -> Option<usize> {
    let given = layout.label_column.as_ref().and_then(|name| named(sheet, name).ok());
    given.or_else(|| headed(sheet, &LABEL_HEADINGS))
}

pub fn path(sheet: &Sheet, layout: &TableLayout, finder: &Finder) -> Result<usize> {
    if let Some(name) = &layout.path_column {
        return named(sheet, name);
    }
    if let Some(column) = headed(sheet, &PATH_HEADINGS) {
        return Ok(column);
    }
    let candidates =
        || headed_columns(sheet).filter(|&column| Some(column) != stated_label(sheet, layout));
    let sample = |column| sheet.column(column).step_by(sheet.rows.len().div_ceil(SAMPLE));
    let most = |column, holds: &dyn Fn(&str) -> bool| {
        2 * sample(column).filter(|cell| holds(cell)).count() >= sample(column).count()
    };
    let mut fitting: Vec<_> =
        candidates().filter(|&it| most(it, &|cell| finder.is_at_hand(cell))).collect();
    if fitting.is_empty() {
        fitting = candidates().filter(|&it| most(it, &|cell| finder.finds(cell))).collect();
    }
    // A label such as 3 finds 3.jpg too, but it repeats. So does a row's number, but it has no ending.
    let distinct = |&column: &usize| sheet.column(column).collect::<HashSet<_>>().len();
    let merit = |column: &usize| {
        let has_ending = most(*column, &|cell| has_extension(Path::new(cell), EXTENSIONS));
        let is_flag = sheet.column(*column).all(|cell| truth_of(cell).is_some());
        (has_ending, distinct(column), !is_flag)
    };
    let best = fitting.iter().map(merit).max();
    fitting.retain(|column| Some(merit(column)) == best);
    match fitting[..] {
        [column] => Ok(column),
        [] => Err(unclear(
            sheet,
            "images",
            "`TableLayout::images` with their folder, or `TableLayout::path_column`",
        )),
        _ => Err(unclear(sheet, "images", "`TableLayout::path_column`")),
    }
}

pub struct SplitColumn {
    pub column: usize,
    /// For a column of yes and no, such as `is_valid`, the split that it asks about.
    flagged: Option<Split>,
}

pub fn split(
    sheet: &Sheet,
    layout: &TableLayout,
    path: usize,
    rules: Rules,
) -> Result<Option<SplitColumn>> {
    let filled = |column: usize| sheet.column(column).filter(|cell| !cell.is_empty());
    let flagged = |column: usize| {
        let heading = simplified(&sheet.headings[column]);
        let word = heading.strip_prefix("is").unwrap_or(&heading);
        let split = split_of(word.strip_suffix("flag").unwrap_or(word));
        split.filter(|_| filled(column).all(|cell| truth_of(cell).is_some()))
    };
    let column = match (&layout.split_column, headed(sheet, &SPLIT_HEADINGS[..1])) {
        (Some(none), _) if none == "none" => None,
        (Some(name), _) => Some(named(sheet, name)?),
        (None, found) if found.is_some() || rules == Rules::Version1 => found,
        (None, _) => {
            let taken = [Some(path), stated_label(sheet, layout)];
            let has_names = |column| {
                let named = filled(column).filter(|cell| split_of(cell).is_some());
                2 * named.count() > filled(column).count()
            };
            // Among one-hot columns, `train` is a class.
            let is_flag = |column: usize| {
                flagged(column).is_some()
                    && (taken[1].is_some()
                        || sheet.headings.len() == 3
                        || simplified(&sheet.headings[column]).starts_with("is"))
            };
            let fitting = headed_columns(sheet).filter(|&it| !taken.contains(&Some(it)));
            match Vec::from_iter(fitting.filter(|&it| has_names(it) || is_flag(it)))[..] {
                [] => headed(sheet, &SPLIT_HEADINGS).filter(|&it| !taken.contains(&Some(it))),
                [column] => Some(column),
                _ => return Err(unclear(sheet, "split", "`TableLayout::split_column`")),
            }
        }
    };
    Ok(column.map(|column| SplitColumn { column, flagged: flagged(column) }))
}

impl SplitColumn {
    pub fn of(&self, row: &StringRecord) -> Result<Split> {
        let split =
            cell(row, self.column, "split").and_then(|text| match (self.flagged, truth_of(text)) {
                (Some(split), Some(true)) => Ok(split),
                (Some(Split::Train), _) => Ok(Split::Test),
                (Some(_), _) => Ok(Split::Train),
                (None, _) => split_of(text).ok_or_else(|| {
                    invalid!("the split is {text:?}, and must be train, val or test")
                }),
            });
        split.map_err(|error| {
            error.advising("To ignore that column, pass `TableLayout::split_column` none")
        })
    }
}

fn split_of(name: &str) -> Option<Split> {
    match split_names::plain(name)? {
        Purpose::Split(split) => Some(split),
        Purpose::Prediction => None,
    }
}

fn truth_of(cell: &str) -> Option<bool> {
    match &*crate::data::names::tidy(cell).to_lowercase() {
        "1" | "true" | "yes" => Some(true),
        "0" | "false" | "no" => Some(false),
        _ => None,
    }
}

pub enum Labels {
    Column(usize),
    OneHot(Vec<usize>),
}

impl Labels {
    pub fn find(
        sheet: &Sheet,
        layout: &TableLayout,
        path: usize,
        split: Option<usize>,
    ) -> Result<Self> {
        if let Some(names) = &layout.label_column {
            return match named(sheet, names) {
                Err(_) if names.contains(',') => names
                    .split(',')
                    .map(|name| named(sheet, name))
                    .collect::<Result<_>>()
                    .map(Self::OneHot),
                column => column.map(Self::Column),
            };
        }
        if let Some(column) = headed(sheet, &LABEL_HEADINGS).filter(|&column| column != path) {
            return Ok(Self::Column(column));
        }
        let rest: Vec<_> =
            headed_columns(sheet).filter(|&it| it != path && Some(it) != split).collect();
        let is_flag = |&column: &usize| sheet.column(column).all(|cell| truth_of(cell).is_some());
        match rest[..] {
            [] => Err(invalid!("it has no column of labels, only {}", sheet.headings.join(", "))),
            [column] => Ok(Self::Column(column)),
            _ if rest.iter().all(is_flag) => Ok(Self::OneHot(rest)),
            _ => Err(unclear(sheet, "labels", "`TableLayout::label_column`")),
        }
    }

    pub fn of<'a>(&self, sheet: &'a Sheet, row: &'a StringRecord, rules: Rules) -> Result<&'a str> {
        match self {
            &Self::Column(column) => {
                let label = cell(row, column, "label")?;
                let is_missing = rules == Rules::Current && MISSING.contains(&label);
                ensure!(!is_missing, "the label is {label:?}, which stands for a missing one");
                Ok(label)
            }
            Self::OneHot(columns) => {
                let mut set = Vec::new();
                for &column in columns {
                    let (heading, text) =
                        (&*sheet.headings[column], row.get(column).unwrap_or_default());
                    let truth = truth_of(text)
                        .ok_or_else(|| invalid!("{heading} is {text:?}, and must be 0 or 1"))?;
                    set.extend(truth.then_some(heading));
                }
                match set[..] {
                    [label] => Ok(label),
                    _ => Err(invalid!(
                        "{} of its label columns are set, and a classifier needs one: multi-label \
                         training is not supported. To train on one column, pass `TableLayout::label_column` \
                         with one of {}",
                        set.len(),
                        sheet.headings.join(", ")
                    )),
                }
            }
        }
    }
}
