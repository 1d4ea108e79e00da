//! Makes image files, and loads folders of them.

use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageFormat, RgbImage};
use mobigrad::data::{Loading, Source, Splits};
use mobigrad::model::Preprocessing;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub fn noise(seed: u64, side: u32) -> RgbImage {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    RgbImage::from_fn(side, side, |_, _| image::Rgb(rng.random()))
}

pub fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

pub fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

/// A folder with a different PNG under each of the names.
pub fn folder_of(names: impl IntoIterator<Item: AsRef<Path>>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, seed) in names.into_iter().zip(0..) {
        write(folder.path().join(name), encoded(noise(seed, 12), ImageFormat::Png));
    }
    folder
}

pub fn load(path: impl AsRef<Path>, loading: &Loading) -> mobigrad::Result<Splits> {
    Source::open(path)?.load(&Preprocessing::plain([8, 8], 3), loading, |_, _| Ok(()))
}
