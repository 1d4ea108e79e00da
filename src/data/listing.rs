//! The files in folders, and the labelled files that become a [`Source`].

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::decode::{RAW_EXTENSIONS, has_extension};
use super::source::{Example, Item, Rules};
use super::{Findings, Source, TableLayout};
use crate::error::{Error, InFile, Result};
use crate::text::composed;

/// What systems and notebooks leave in folders, besides names that start with a dot.
const LITTER: [&str; 5] = ["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "$RECYCLE.BIN"];

/// A file with one of these is meant as an image, whether or not it can be decoded.
pub(super) const EXTENSIONS: &str = "jpg jpeg jpe jfif png webp bmp gif tif tiff heic heif avif jxl jp2 cr3 ppm pgm pbm pnm pam psd svg";

/// The files of the training, validation and test splits, each with its class's name.
pub(super) type Labelled = [Vec<(PathBuf, String)>; 3];

impl Source {
    pub(super) fn from_files(
        mut splits: Labelled,
        root: &Path,
        mut findings: Findings,
        rules: Rules,
    ) -> Result<Self> {
        if rules == Rules::Current {
            let unusual = splits.iter_mut().flatten().filter(|(_, class)| !class.is_ascii());
            unusual.for_each(|(_, class)| *class = composed(class));
        }
        let naming = if splits[0].is_empty() { &splits[..] } else { &splits[..1] };
        let names: BTreeSet<_> = naming.iter().flatten().map(|(_, class)| class).collect();
        let mut classes: Vec<_> = names.into_iter().cloned().collect();
        if rules == Rules::Current {
            classes
                .sort_by(|a, b| alphanumeric_sort::compare_str(a.to_lowercase(), b.to_lowercase()));
            let alike = classes.chunk_by(|a, b| a.to_lowercase() == b.to_lowercase());
            let alike: Vec<_> = alike.filter(|names| names.len() > 1).collect();
            findings.notes.extend(alike.first().map(|names| {
                let others = if alike.len() > 1 { ", as others do" } else { "" };
                format!("the classes {names:?} differ only in case{others}, and are kept apart")
            }));
        }
        let labels: HashMap<_, _> = classes.iter().zip(0..).collect();
        let [train, validation, test] = splits.map(|files| {
            let examples = files.into_iter().map(|(path, class)| match labels.get(&class) {
                Some(&label) => Ok(Example { item: Item::File(path), label }),
                None => Err(format!("its class {class:?} has no training images")).in_file(path),
            });
            examples.collect::<Result<_>>()
        });
        let (train, validation, test, root) = (train?, validation?, test?, Some(root.to_owned()));
        Ok(Self { classes, train, validation, test, is_numbered: false, findings, root, rules })
    }
}

/// The images under a folder, those in a table, or else the file itself.
pub(super) fn images_in(
    path: &Path,
    layout: &TableLayout,
    findings: &mut Findings,
) -> Result<Vec<PathBuf>> {
    let files = match path {
        _ if path.is_dir() => images_under(path, findings),
        _ if super::table::is_table(path) => super::table::files_in(path, layout)?,
        _ => vec![path.to_owned()],
    };
    if files.is_empty() { Err(Error::file(path, "holds no images")) } else { Ok(files) }
}

/// The images at any depth, in the order of their names.
pub(super) fn images_under(folder: &Path, findings: &mut Findings) -> Vec<PathBuf> {
    let files = entries(folder, usize::MAX, findings).into_iter();
    let (images, others): (Vec<_>, Vec<_>) =
        files.filter(|file| !file.file_type().is_dir()).partition(is_image);
    findings.ignored.extend(others.into_iter().map(DirEntry::into_path));
    images.into_iter().map(DirEntry::into_path).collect()
}

pub(super) fn is_image(file: &DirEntry) -> bool {
    let starts_as_one = || {
        let mut start = [0; 16];
        let read =
            std::fs::File::open(file.path()).and_then(|mut file| file.read_exact(&mut start));
        // To the guess, any text that starts with "BM" is a bitmap.
        let is_text =
            start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        read.is_ok()
            && !is_text
            && image::guess_format(&start).is_ok_and(|format| format.reading_enabled())
    };
    file.file_type().is_file()
        && ([EXTENSIONS, RAW_EXTENSIONS].iter().any(|known| has_extension(file.path(), known))
            || starts_as_one())
}

pub(super) fn entries(folder: &Path, depth: usize, findings: &mut Findings) -> Vec<DirEntry> {
    let is_litter = |name: &OsStr| {
        name.as_encoded_bytes().starts_with(b".")
            || LITTER.iter().any(|litter| name.eq_ignore_ascii_case(litter))
    };
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true);
    let mut entries = Vec::new();
    for entry in
        walk.sort_by_file_name().into_iter().filter_entry(|entry| !is_litter(entry.file_name()))
    {
        match entry {
            Ok(entry) => entries.push(entry),
            // The filter sees no broken link, such as the one with which Emacs locks a file.
            Err(error)
                if error.depth() > 0
                    && error.path().and_then(Path::file_name).is_some_and(is_litter) => {}
            Err(error) => {
                let cause = error
                    .io_error()
                    .map_or("links to a folder above it".into(), ToString::to_string);
                findings.unreadable.push(Error::file(error.path().unwrap_or(folder), cause));
            }
        }
    }
    entries
}
