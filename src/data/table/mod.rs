//! Data sets given as a CSV file: its rows, which column is which, its labels and its files.

mod columns;
mod files;
mod labels;
mod sheet;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use columns::Labels;
use files::Finder;
use sheet::Sheet;

use super::decode::has_extension;
use super::listing::Labelled;
use super::names::label_key;
use super::source::{Rules, Split};
use super::{Findings, Source, TableLayout};
use crate::error::{Error, InFile, Result, ensure};

const ARCHIVES: &str = "zip tar tgz gz bz2 xz zst 7z rar";
const WORKBOOKS: &str = "xlsx xls ods numbers";

pub(super) fn is_table(path: &Path) -> bool {
    has_extension(path, "csv tsv")
}

pub(super) fn open(path: &Path, layout: &TableLayout, rules: Rules) -> Result<Source> {
    if has_extension(path, ARCHIVES) {
        return Err(Error::file(
            path,
            "is an archive: unpack it, and give the folder or its table",
        ));
    }
    if has_extension(path, WORKBOOKS) {
        return Err(Error::file(path, "is a workbook: save its sheet as a CSV file"));
    }
    let (mut findings, finder) = (Findings::default(), Finder::new(path, layout)?);
    let sheet = Sheet::read(path, layout, &finder).in_file(path)?;
    let mut splits = read(&sheet, &finder, layout, rules).in_file(path)?;
    if rules == Rules::Current {
        findings.objection = labels::check_kind(&splits, &mut findings).in_file(path).err();
    }
    unify_labels(&mut splits, rules, &mut findings);
    Source::from_files(splits, finder.root(), findings, rules)
}

/// The labelled files of the table in a split's folder. Only training must have labels.
pub(super) fn of_split(
    path: &Path,
    layout: &TableLayout,
    is_training: bool,
    findings: &mut Findings,
) -> Result<Vec<(PathBuf, String)>> {
    let finder = Finder::new(path, layout)?;
    let sheet = Sheet::read(path, layout, &finder).in_file(path)?;
    if !is_training && sheet.headings.len() < 2 {
        return Ok(Vec::new());
    }
    let splits = read(&sheet, &finder, layout, Rules::Current).in_file(path)?;
    if splits.iter().filter(|split| !split.is_empty()).count() > 1 {
        return Err(Error::file(
            path,
            "lies in one split's folder, and has splits of its own: give it as the data",
        ));
    }
    if is_training {
        findings.objection = labels::check_kind(&splits, findings).in_file(path).err();
    }
    Ok(splits.concat())
}

/// The files that a table lists, whatever else it has.
pub(super) fn files_in(path: &Path, layout: &TableLayout) -> Result<Vec<PathBuf>> {
    let finder = Finder::new(path, layout)?;
    let list = || {
        let sheet = Sheet::read(path, layout, &finder)?;
        let column = columns::path(&sheet, layout, &finder)?;
        let cells = sheet.map_rows(|row| Ok((sheet::cell(row, column, "path")?, None)))?;
        finder.locate(&cells)
    };
    list().in_file(path)
}

pub(super) use labels::unify as unify_labels;

fn read(sheet: &Sheet, finder: &Finder, layout: &TableLayout, rules: Rules) -> Result<Labelled> {
    let path = columns::path(sheet, layout, finder)?;
    let split = columns::split(sheet, layout, path, rules)?;
    let labels = Labels::find(sheet, layout, path, split.as_ref().map(|split| split.column))?;
    let rows = sheet.map_rows(|row| {
        let split = split.as_ref().map(|split| split.of(row)).transpose()?;
        Ok(((sheet::cell(row, path, "path")?, split), labels.of(sheet, row, rules)?))
    })?;
    let (cells, labels): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let files = finder.locate(&cells)?;

    let (mut splits, mut earlier) = (Labelled::default(), HashMap::new());
    for (index, (file, label)) in files.iter().zip(labels).enumerate() {
        let (earlier, (cell, split)) = (*earlier.entry(file).or_insert(label), cells[index]);
        ensure!(
            earlier == label || label_key(earlier) == label_key(label),
            "{}: {cell} is {label:?} here, and {earlier:?} further up",
            sheet.line_of(&sheet.rows[index])
        );
        splits[split.unwrap_or(Split::Train) as usize].push((file.clone(), label.to_owned()));
    }
    Ok(splits)
}
