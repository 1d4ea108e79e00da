use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};
use mobigrad::data::{Augmentation, Dataset, Loading, Picture, Source};
use mobigrad::model::{Interpolation, Preprocessing};
use mobigrad::ndarray::{Array3, Array4};
use proptest::prelude::*;

use crate::files::{encoded, write};

#[test]
fn an_image_is_resized_and_cropped_as_timm_does_it() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/images");
    let pattern = Picture::open(fixtures.join("pattern.png")).unwrap();
    let cases = [
        ([24, 24], Interpolation::Bicubic),
        ([16, 32], Interpolation::Bilinear),
        ([70, 70], Interpolation::Bicubic),
    ];
    for (size @ [rows, columns], interpolation) in cases {
        let preprocessing =
            Preprocessing { crop_fraction: 0.875, interpolation, ..Preprocessing::plain(size, 3) };
        let ours = pattern.fitted(&preprocessing).unwrap();
        let timm = Picture::open(fixtures.join(format!("pattern_{rows}_{columns}.png"))).unwrap();
        assert_eq!(ours.view().dim(), timm.view().dim());
        let worst = ours.view().iter().zip(timm.view()).map(|(a, b)| a.abs_diff(*b)).max();
        assert!(worst <= Some(2), "{size:?}: {worst:?}");
    }
}

#[test]
fn a_large_jpeg_that_is_decoded_smaller_looks_the_same() {
    let photo = RgbImage::from_fn(400, 301, |x, y| Rgb([(x / 2) as u8, (y * 2 / 3) as u8, 90]));
    let (folder, bytes) = (tempfile::tempdir().unwrap(), encoded(photo, ImageFormat::Jpeg));
    write(folder.path().join("a/1.jpg"), &bytes);
    let (preprocessing, loading) = (Preprocessing::plain([16, 16], 3), Loading::default());
    let score = || {
        Source::open(folder.path())?.load_for_scoring(
            &["a".into()],
            &preprocessing,
            &loading,
            |_, _| Ok(()),
        )
    };
    let small = score().unwrap().0.batches(1).get(0).unwrap().images;
    let whole = Picture::decode(&bytes).unwrap().fitted(&preprocessing).unwrap();
    assert!(
        small
            .as_slice()
            .iter()
            .zip(whole.view())
            .all(|(a, &b)| (255.0 * a - f32::from(b)).abs() < 5.0)
    );

    write(folder.path().join("a/1.jpg"), &bytes[..bytes.len() * 3 / 4]);
    crate::assert_fails(score(), &["1.jpg", "cut short"]);
}

#[test]
fn grey_and_colour_are_converted_to_the_channels_of_the_model() {
    let fitted = |pixel: &[u8], channels| {
        let pixels = Array3::from_shape_fn((2, 2, pixel.len()), |(.., channel)| pixel[channel]);
        let picture =
            Picture::new(pixels.view()).unwrap().fitted(&Preprocessing::plain([1, 1], channels));
        picture.unwrap().view().iter().copied().collect::<Vec<_>>()
    };
    assert_eq!(fitted(&[77], 3), [77, 77, 77]);
    // 0.299 R + 0.587 G + 0.114 B.
    assert_eq!(fitted(&[200, 100, 50], 1), [124]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn one_colour_stays_that_colour_at_any_size_and_crop(
        (rows, columns) in (1..70usize, 1..70usize),
        size in [1..40usize, 1..40usize],
        crop_fraction in prop_oneof![Just(1.0), 0.5..1.0],
        crop: bool,
        seed: u64,
    ) {
        let pixels = Array4::from_shape_fn((1, rows, columns, 3), |(.., channel)| [51, 102, 255][channel]);
        let (mean, std) = (vec![0.1, 0.2, 0.5], vec![0.5, 0.25, 2.0]);
        let preprocessing = Preprocessing { crop_fraction, mean, std, ..Preprocessing::plain(size, 3) };
        let source = Source::from_pixels(pixels.view(), &[0], ["a"]).unwrap();
        let data = source.load_for_scoring(&["a".into()], &preprocessing, &Loading::default(), |_, _| Ok(())).unwrap().0;
        let augmentation = Augmentation { crop, ..Augmentation::default() };
        let images = data.batches(1).augmented(augmentation, seed).get(0).unwrap().images;
        prop_assert_eq!(images.shape(), [1, size[0], size[1], 3]);
        let mut pairs = images.as_slice().iter().zip([0.2, 0.8, 0.25].iter().cycle());
        prop_assert!(pairs.all(|(value, expected)| (value - expected).abs() < 1e-5));
    }
}
