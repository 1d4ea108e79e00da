use std::path::{Path, PathBuf};

use ndarray::ArrayView4;
use serde::{Deserialize, Serialize};

use super::dataset::check_labels;
#[cfg(feature = "images")]
pub(super) use super::decode::read_reduced;
use super::{Findings, Picture, idx};
use crate::error::{InFile, Result};
use crate::model::{Fit, Interpolation, Preprocessing};

/// A list of labelled images, perhaps already split. Image files are not decoded yet.
#[derive(Default)]
pub struct Source {
    pub(super) classes: Vec<String>,
    pub(super) train: Vec<Example>,
    pub(super) validation: Vec<Example>,
    pub(super) test: Vec<Example>,
    /// Whether the labels came as numbers, which mean the same under any class names.
    pub(super) is_numbered: bool,
    pub(super) findings: Findings,
    /// The folder from which reports name its files.
    pub(super) root: Option<PathBuf>,
    pub(super) rules: Rules,
}

/// How data is read and split. A run keeps to the rules that it began with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rules {
    /// Those of format version 1: names as they are spelt and in the order of their bytes, splits by
    /// their exact names alone, and no image left out as a copy.
    Version1,
    #[default]
    #[serde(rename = "version2")]
    Current,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];

    pub fn name(self) -> &'static str {
        ["training", "validation", "test"][self as usize]
    }
}

/// Where a table has what. Whatever is `None` is worked out from the table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableLayout {
    /// The heading of the images' paths, file names or ids.
    pub path_column: Option<String>,
    /// The heading of the labels, or those of one-hot columns with commas between them.
    pub label_column: Option<String>,
    /// The heading of the splits, or `none`.
    pub split_column: Option<String>,
    /// The folder that holds the images.
    pub images: Option<PathBuf>,
}

pub(super) struct Example {
    pub item: Item,
    pub label: usize,
}

pub(super) enum Item {
    Pixels(Picture),
    #[cfg_attr(not(feature = "images"), expect(dead_code))]
    File(PathBuf),
}

impl Item {
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::File(path) => Some(path),
            Self::Pixels(_) => None,
        }
    }
}

impl Source {
    /// Lists class folders, a folder of idx files, or a CSV file of paths and labels.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &TableLayout::default())
    }

    /// As [`Self::open`], for tables that need a `layout`.
    pub fn open_with(path: impl AsRef<Path>, layout: &TableLayout) -> Result<Self> {
        Self::open_under(path.as_ref(), layout, Rules::Current)
    }

    pub(crate) fn open_under(path: &Path, layout: &TableLayout, rules: Rules) -> Result<Self> {
        let is_folder = path.metadata().in_file(path)?.is_dir();
        if is_folder && let Some(source) = idx::open(path)? {
            return Ok(source.under(rules));
        }
        #[cfg(feature = "images")]
        return if is_folder {
            super::folders::open(path, layout, rules)
        } else {
            super::table::open(path, layout, rules)
        };
        #[cfg(not(feature = "images"))]
        {
            let _ = layout;
            Err(needs_feature(path))
        }
    }

    pub(crate) fn under(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// A copy of `[images, rows, columns, 1 or 3]` pixels, with the class of each image.
    pub fn from_pixels(
        pixels: ArrayView4<u8>,
        labels: &[usize],
        classes: impl IntoIterator<Item: ToString>,
    ) -> Result<Self> {
        let classes: Vec<_> = classes.into_iter().map(|class| class.to_string()).collect();
        check_labels(pixels.shape(), labels, classes.len())?;
        let examples = pixels.outer_iter().zip(labels);
        let train = examples
            .map(|(image, &label)| Ok(Example { item: Item::Pixels(Picture::new(image)?), label }))
            .collect::<Result<_>>()?;
        Ok(Self { classes, train, ..Self::default() })
    }

    /// The names of the classes. Those of folders and tables are in natural order: 10 follows 9.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// For idx files and arrays, the preprocessing that leaves the images at their size and gives
    /// the training ones a mean of 0 and a deviation of 1. Image files have no one size.
    pub fn preprocessing(&self) -> Option<Preprocessing> {
        let pictures = || {
            self.train.iter().filter_map(|example| match &example.item {
                Item::Pixels(picture) => Some(picture),
                Item::File(_) => None,
            })
        };
        let &Picture { size, channels, .. } = pictures().next()?;
        let count = (self.train.len() * size[0] * size[1]) as f64;
        let statistics = (0..channels).map(|channel| {
            let values =
                pictures().flat_map(|picture| picture.bytes[channel..].iter().step_by(channels));
            let (sum, squares) = values
                .map(|&value| u64::from(value))
                .fold((0, 0), |(sum, squares), value| (sum + value, squares + value * value));
            let mean = sum as f64 / count;
            let deviation = (squares as f64 / count - mean * mean).max(1.0).sqrt();
            ((mean / 255.0) as f32, (deviation / 255.0) as f32)
        });
        let (mean, std) = statistics.unzip();
        let plain = Preprocessing::plain(size, channels).with_fit(Fit::Stretch);
        Some(Preprocessing { mean, std, interpolation: Interpolation::Bilinear, ..plain })
    }
}

#[cfg(not(feature = "images"))]
pub(super) fn read_reduced(
    path: &Path,
    _: &Preprocessing,
    _: &super::allowance::Allowance,
) -> Result<Picture> {
    Err(needs_feature(path))
}

#[cfg(not(feature = "images"))]
fn needs_feature(path: &Path) -> crate::Error {
    crate::Error::file(
        path,
        "is no folder of idx files, and anything else needs the `images` feature",
    )
}
