use std::path::{Path, PathBuf};

use ndarray::Axis;
use rayon::prelude::*;

use super::allowance::Allowance;
use super::decode::read_reduced;
use super::listing::images_in;
use super::{Findings, Picture, TableLayout};
use crate::error::{InFile, Result};
use crate::model::{Classifier, Prediction};

/// Images are decoded ahead of the model, up to about this many of its input pixels.
const PIXELS_WAITING: usize = 1 << 23;

impl Classifier {
    /// The `top` likeliest classes of each image file in `paths`, and of each image under the
    /// folders and in the tables there, in order. A file that cannot be read is an error among the results, and the
    /// rest go on. The work is done a batch at a time, as the results are taken.
    pub fn predict_files(
        &self,
        paths: &[impl AsRef<Path>],
        top: usize,
    ) -> impl Iterator<Item = Result<(PathBuf, Vec<Prediction>)>> {
        self.predict_listed(paths, &TableLayout::default(), top)
    }

    /// As [`Self::predict_files`], for tables that need a `layout`.
    pub fn predict_listed<P: AsRef<Path>>(
        &self,
        paths: &[P],
        layout: &TableLayout,
        top: usize,
    ) -> impl Iterator<Item = Result<(PathBuf, Vec<Prediction>)>> + use<'_, P> {
        let (mut files, mut findings) = (Vec::new(), Findings::default());
        for path in paths.iter().map(AsRef::as_ref) {
            match images_in(path, layout, &mut findings) {
                Ok(found) => files.extend(found),
                Err(error) => findings.unreadable.push(error),
            }
        }
        let [rows, columns] = self.description().preprocessing.size;
        let batch =
            (16 * rayon::current_num_threads()).min(PIXELS_WAITING.div_ceil(rows * columns));
        let (mut files, allowance) = (files.into_iter(), Allowance::new());
        let batches = std::iter::from_fn(move || {
            (files.len() > 0)
                .then(|| self.predict_batch(files.by_ref().take(batch).collect(), &allowance, top))
        });
        findings.unreadable.into_iter().map(Err).chain(batches.flatten())
    }

    fn predict_batch(
        &self,
        files: Vec<PathBuf>,
        allowance: &Allowance,
        top: usize,
    ) -> Vec<Result<(PathBuf, Vec<Prediction>)>> {
        let preprocessing = &self.description().preprocessing;
        let read = |file: &PathBuf| {
            read_reduced(file, preprocessing, allowance)?.fitted(preprocessing).in_file(file)
        };
        let pictures: Vec<_> = files.par_iter().with_max_len(1).map(read).collect();
        let readable: Vec<_> = pictures.iter().flatten().map(Picture::view).collect();
        let predict = |views| {
            let images = ndarray::stack(Axis(0), views).expect("they were fitted to one shape");
            self.predict(images.view(), top)
        };
        let parts: Result<Vec<_>> = readable.chunks(self.batch()).map(predict).collect();
        let mut predictions = parts.map(|parts| parts.into_iter().flatten());
        let result = |(file, picture): (PathBuf, Result<Picture>)| {
            picture?;
            let top = predictions
                .as_mut()
                .map_err(|error| error.clone())
                .in_file(&file)?
                .next()
                .unwrap_or_default();
            Ok((file, top))
        };
        files.into_iter().zip(pictures).map(result).collect()
    }
}
