use std::path::{Path, PathBuf};

use ndarray::ArrayView4;

use super::dataset::check_labels;
#[cfg(feature = "images")]
pub(super) use super::decode::read_reduced;
use super::{Findings, Picture, idx};
use crate::error::{InFile, Result};
use crate::model::{Interpolation, Preprocessing};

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

impl Source {
    /// Lists class folders, a folder of idx files, or a CSV file of paths and labels.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_folder = path.metadata().in_file(path)?.is_dir();
        if is_folder && let Some(source) = idx::open(path)? {
            return Ok(source);
        }
        #[cfg(feature = "images")]
        return if is_folder { super::folders::open(path) } else { super::table::open(path) };
        #[cfg(not(feature = "images"))]
        Err(needs_feature(path))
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

    /// The names of the classes. Those of folders and CSV files are sorted.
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
        Some(Preprocessing {
            size,
            mean,
            std,
            crop_fraction: 1.0,
            interpolation: Interpolation::Bilinear,
        })
    }

    /// The files of the training, validation and test splits, each with its class's name.
    #[cfg(feature = "images")]
    pub(super) fn from_files(
        splits: [Vec<(PathBuf, String)>; 3],
        findings: Findings,
    ) -> Result<Self> {
        let naming = if splits[0].is_empty() { &splits[..] } else { &splits[..1] };
        let names: std::collections::BTreeSet<_> =
            naming.iter().flatten().map(|(_, class)| class).collect();
        let classes: Vec<_> = names.into_iter().cloned().collect();
        let [train, validation, test] = splits.map(|files| {
            let examples =
                files.into_iter().map(|(path, class)| match classes.binary_search(&class) {
                    Ok(label) => Ok(Example { item: Item::File(path), label }),
                    Err(_) => {
                        Err(format!("its class {class:?} has no training images")).in_file(path)
                    }
                });
            examples.collect::<Result<_>>()
        });
        let (train, validation, test) = (train?, validation?, test?);
        Ok(Self { classes, train, validation, test, is_numbered: false, findings })
    }
}

/// The place of a split's name among training, validation and test.
#[cfg(feature = "images")]
pub(super) fn split_named(name: &str) -> Option<usize> {
    match &*name.to_ascii_lowercase() {
        "train" | "training" => Some(0),
        "val" | "valid" | "validation" => Some(1),
        "test" | "testing" => Some(2),
        _ => None,
    }
}

#[cfg(not(feature = "images"))]
pub(super) fn read_reduced(path: &Path, _: &Preprocessing) -> Result<Picture> {
    Err(needs_feature(path))
}

#[cfg(not(feature = "images"))]
fn needs_feature(path: &Path) -> crate::Error {
    crate::Error::file(
        path,
        "is no folder of idx files, and anything else needs the `images` feature",
    )
}
