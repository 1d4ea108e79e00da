//! Which images are one picture, and what becomes of them.

use image::codecs::jpeg::JpegEncoder;
use image::imageops::{FilterType, resize};
use image::{ImageFormat, Rgb, RgbImage};
use mobigrad::data::{Dataset, Loading, Source, Splits};
use mobigrad::model::{Fit, Preprocessing};

use crate::assert_fails;
use crate::files::{encoded, folder_of, noise, write};

fn scene(seed: u64) -> RgbImage {
    resize(&noise(seed, 9), 128, 96, FilterType::CatmullRom)
}

fn jpeg(image: &RgbImage, quality: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, quality)).unwrap();
    bytes
}

fn load(folder: &tempfile::TempDir, seed: u64) -> mobigrad::Result<Splits> {
    let input = Preprocessing::plain([64, 64], 3).with_fit(Fit::Stretch);
    Source::open(folder.path())?.load(
        &input,
        &Loading { seed, ..Loading::default() },
        |_, _| Ok(()),
    )
}

#[test]
fn copies_that_were_saved_again_or_resized_stay_on_one_side() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..30 {
        let (scene, path) = (scene(number), folder.path().join(format!("{}/{number}", number % 2)));
        write(path.join("original.png"), encoded(scene.clone(), ImageFormat::Png));
        write(path.join("again.jpg"), jpeg(&scene, 70));
        write(path.join("smaller.jpg"), jpeg(&resize(&scene, 56, 56, FilterType::Triangle), 90));
    }
    for seed in 0..5 {
        let held = load(&folder, seed).unwrap().validation;
        let scenes: Vec<_> =
            (0..held.labels().len()).map(|it| held.path(it).unwrap().parent()).collect();
        assert_eq!(Vec::from_iter(scenes.chunk_by(PartialEq::eq).map(<[_]>::len)), [3; 6]);
    }
}

#[test]
fn copies_in_the_user_s_splits_are_left_out_of_the_score() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..8 {
        for (split, quality) in [("train", 95), ("val", 80)] {
            write(
                folder.path().join(format!("{split}/{}/{number}.jpg", number % 2)),
                jpeg(&scene(number), quality),
            );
        }
    }
    assert_fails(load(&folder, 0), &["no validation image is unseen"]);
    write(folder.path().join("val/0/fresh.jpg"), jpeg(&scene(99), 80));
    let data = load(&folder, 0).unwrap();
    assert_eq!((data.validation.labels().len(), data.findings.duplicates.len()), (1, 8));
}

#[test]
fn frames_of_a_fixed_camera_are_not_copies() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..24 {
        let (mut frame, grain) = (scene(0), noise(number.into(), 128));
        for (x, y, pixel) in frame.enumerate_pixels_mut() {
            let is_defect =
                number % 2 == 1 && x.abs_diff(10 + 4 * number) < 2 && y.abs_diff(40) < 2;
            let shift = if is_defect { 128 } else { 0 };
            *pixel =
                Rgb(pixel.0.map(|it| it.saturating_add(grain[(x, y)][0] / 64).wrapping_add(shift)));
        }
        let name =
            format!("{}/{}/{number}.jpg", if number < 16 { "train" } else { "val" }, number % 2);
        write(folder.path().join(name), jpeg(&frame, 95));
    }
    assert_eq!(load(&folder, 0).unwrap().validation.class_counts(), [4, 4]);
}

#[test]
fn two_frames_that_differ_by_a_small_defect_are_not_copies() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..10 {
        for (split, left) in [("train", 20), ("val", 90)] {
            let mut frame = scene(number);
            for (x, y) in (0..16).map(|at| (left + at % 4, 50 + at / 4)) {
                frame[(x, y)].0 = frame[(x, y)].0.map(|value| value.wrapping_add(128));
            }
            write(
                folder.path().join(format!("{split}/{}/{number}.jpg", number % 2)),
                jpeg(&frame, 95),
            );
        }
    }
    assert_eq!(load(&folder, 0).unwrap().validation.labels().len(), 10);
}

#[test]
fn the_same_pixels_under_two_labels_are_named_and_left_out() {
    let folder = folder_of((0..8).map(|index| format!("{}/{index}.png", index % 2)));
    let twins = ["0/0.png", "1/twin.png"].map(|name| folder.path().join(name));
    std::fs::copy(&twins[0], &twins[1]).unwrap();
    let data = load(&folder, 0).unwrap();
    assert_eq!(data.findings.conflicts, [twins]);
    assert_eq!(data.train.labels().len() + data.validation.labels().len(), 7);
}
