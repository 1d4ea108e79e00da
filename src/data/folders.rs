//! Data sets with a folder for each class.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::decode::{RAW_EXTENSIONS, has_extension};
use super::source::split_named;
use super::{Findings, Source};
use crate::error::{Error, Result};

/// What systems and notebooks leave in folders, besides names that start with a dot.
const LITTER: [&str; 5] = ["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "$RECYCLE.BIN"];

/// A file with one of these is meant as an image, whether or not it can be decoded.
const EXTENSIONS: &str =
    "jpg jpeg jpe jfif png webp bmp gif tif tiff heic heif avif jxl jp2 cr3 ppm pgm psd svg";

pub(super) fn open(root: &Path) -> Result<Source> {
    let (mut findings, mut splits) = (Findings::default(), [const { Vec::new() }; 3]);
    let children = entries(root, 1, &mut findings);
    if is_split_up(&children)? {
        for child in children {
            let Some(split) = split_of(&child) else {
                findings.ignored.push(child.into_path());
                continue;
            };
            if !splits[split].is_empty() {
                return Err(Error::file(
                    child.path(),
                    "another folder beside it is the same split",
                ));
            }
            splits[split] = labelled(entries(child.path(), 1, &mut findings), &mut findings);
            if split == 0 && splits[0].is_empty() {
                return Err(no_classes(child.path()));
            }
        }
    } else {
        splits[0] = labelled(children, &mut findings);
    }
    if splits.iter().all(Vec::is_empty) {
        return Err(no_classes(root));
    }
    Source::from_files(splits, findings)
}

fn split_of(child: &DirEntry) -> Option<usize> {
    split_named(child.file_name().to_str()?).filter(|_| child.file_type().is_dir())
}

/// Whether the folders among `children` are splits and not classes. A class can be called `train`.
fn is_split_up(children: &[DirEntry]) -> Result<bool> {
    let is_folder = |entry: &&DirEntry| entry.file_type().is_dir();
    let (splits, others): (Vec<_>, Vec<_>) =
        children.iter().filter(is_folder).partition(|child| split_of(child).is_some());
    let folders_in = |split: &DirEntry| -> HashSet<_> {
        let entries = entries(split.path(), 1, &mut Findings::default());
        entries.iter().filter(is_folder).map(|folder| folder.file_name().to_owned()).collect()
    };
    if let Some(train) = splits.iter().find(|split| split_of(split) == Some(0))
        && (others.len() < 2 || !folders_in(train).is_empty())
    {
        return Ok(true);
    }
    for split in splits {
        let classes = folders_in(split);
        if let Some(class) = others.iter().find(|other| classes.contains(other.file_name())) {
            let (class, advice) = (class.path().display(), "move those into train/");
            let cause = format!("is a split, and lies beside classes such as {class}: {advice}");
            return Err(Error::file(split.path(), cause));
        }
    }
    Ok(others.is_empty())
}

fn no_classes(folder: &Path) -> Error {
    Error::file(folder, "has no folders of images: it needs one for each class, as in cat/1.jpg")
}

/// The images in class folders, each with its folder's name.
fn labelled(folders: Vec<DirEntry>, findings: &mut Findings) -> Vec<(PathBuf, String)> {
    let mut labelled = Vec::new();
    for folder in folders {
        let (is_folder, earlier) = (folder.file_type().is_dir(), findings.ignored.len());
        let files = if is_folder { images_under(folder.path(), findings) } else { Vec::new() };
        if files.is_empty() {
            // The folder stands for all that is in it.
            findings.ignored.truncate(earlier);
            findings.ignored.push(folder.path().to_owned());
        }
        let class = class_name(folder.file_name());
        labelled.extend(files.into_iter().map(|file| (file, class.clone())));
    }
    labelled
}

/// Bytes that are not UTF-8 are escaped, so that two such names stay two classes.
fn class_name(name: &OsStr) -> String {
    name.to_str().map_or_else(|| name.as_encoded_bytes().escape_ascii().to_string(), String::from)
}

/// The images at any depth, in the order of their names.
pub(super) fn images_under(folder: &Path, findings: &mut Findings) -> Vec<PathBuf> {
    let files = entries(folder, usize::MAX, findings).into_iter();
    let (images, others): (Vec<_>, Vec<_>) =
        files.filter(|file| !file.file_type().is_dir()).partition(is_image);
    findings.ignored.extend(others.into_iter().map(DirEntry::into_path));
    images.into_iter().map(DirEntry::into_path).collect()
}

fn is_image(file: &DirEntry) -> bool {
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

fn entries(folder: &Path, depth: usize, findings: &mut Findings) -> Vec<DirEntry> {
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
