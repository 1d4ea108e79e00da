use mobigrad::data::{Arrays, Augmentation, Dataset, Source};
use mobigrad::ndarray::{Array4, Axis, s};
use proptest::prelude::*;

use crate::assert_fails;

/// Image `n` is filled with `n`, and is the only one of its class.
fn numbered(count: usize) -> Arrays {
    let images = Array4::from_shape_fn((count, 6, 8, 2), |(image, ..)| image as f32);
    Arrays::new(images, (0..count).collect(), 0..count).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn a_pass_has_each_image_once_with_its_label(count in 1..40usize, size in 1..50usize, seed: u64) {
        let (data, mut seen) = (numbered(count), Vec::new());
        for batch in data.batches(size).shuffled(seed).iter() {
            let batch = batch.unwrap();
            prop_assert_eq!(batch.labels.len(), size.min(count - seen.len()));
            for (image, &label) in batch.images.view().outer_iter().zip(&batch.labels) {
                prop_assert!(image.iter().all(|&value| value == label as f32));
            }
            seen.extend(batch.labels);
        }
        seen.sort_unstable();
        prop_assert_eq!(seen, (0..count).collect::<Vec<_>>());
    }

    #[test]
    fn mixed_targets_are_the_shares_of_the_pixels(count in 1..12usize, mixup: bool, seed: u64) {
        let data = numbered(count);
        let augmentation = Augmentation { mixup, cutmix: !mixup, ..Augmentation::default() };
        let batch = data.batches(count).augmented(augmentation, seed).get(0).unwrap();
        let targets = batch.targets.unwrap();
        for (image, target) in batch.images.view().outer_iter().zip(targets.view().outer_iter()) {
            let expected: f32 = target.iter().enumerate().map(|(class, share)| class as f32 * share).sum();
            prop_assert!((image.mean().unwrap() - expected).abs() < 1e-4);
            prop_assert!((target.sum() - 1.0).abs() < 1e-6);
        }
    }
}

#[test]
fn mixing_changes_some_targets() {
    for mixup in [false, true] {
        let (data, augmentation) =
            (numbered(40), Augmentation { mixup, cutmix: !mixup, ..Augmentation::default() });
        let targets = data.batches(40).augmented(augmentation, 0).get(0).unwrap().targets.unwrap();
        assert!(
            targets.as_slice().iter().filter(|share| (0.05..0.95).contains(*share)).count() >= 8
        );
    }
}

#[test]
fn about_half_of_the_images_are_mirrored() {
    for channels in 1..=4 {
        let images = Array4::from_shape_fn((100, 2, 5, channels), |(_, y, x, c)| {
            (100 * y + 10 * x + c) as f32
        });
        let data = Arrays::new(images.view(), vec![0; 100], ["only"]).unwrap();
        let augmentation = Augmentation { flip: true, ..Augmentation::default() };
        let batch = data.batches(100).augmented(augmentation, 1).get(0).unwrap();
        let count =
            |like| batch.images.view().axis_iter(Axis(0)).filter(|image| image == like).count();
        let (plain, mirrored) = (
            images.slice(s![0, .., .., ..]).into_dyn(),
            images.slice(s![0, .., ..;-1, ..]).into_dyn(),
        );
        assert!((35..=65).contains(&count(&mirrored)));
        assert_eq!(count(&mirrored) + count(&plain), 100);
    }
}

#[cfg(feature = "images")]
#[test]
fn an_image_is_augmented_by_its_seed_whatever_batch_it_is_in() {
    let pixels = Array4::from_shape_fn((20, 16, 16, 3), |(n, y, x, c)| {
        (n * 7 + y * 13 + x * x + c * 50) as u8
    });
    let labels: Vec<_> = (0..20).map(|image| image % 2).collect();
    let source = Source::from_pixels(pixels.view(), &labels, ["even", "odd"]).unwrap();
    let preprocessing = source.preprocessing().unwrap();
    let data = source.load(&preprocessing, &Default::default(), |_, _| Ok(())).unwrap().train;
    for [crop, jitter] in [[true, false], [false, true]] {
        let augmentation = Augmentation { crop, jitter, ..Augmentation::default() };
        let images = |size, order, seed| {
            let batches = data.batches(size).shuffled(order).augmented(augmentation, seed);
            let values: Vec<f32> = batches
                .iter()
                .flat_map(|batch| batch.unwrap().images.as_slice().to_vec())
                .collect();
            let mut images: Vec<_> = batches
                .order()
                .iter()
                .copied()
                .zip(values.chunks(768).map(<[f32]>::to_vec))
                .collect();
            images.sort_by_key(|image| image.0);
            images
        };
        assert_eq!(images(4, 0, 9), images(7, 1, 9));
        assert!(
            images(4, 0, 9).iter().zip(images(4, 0, 10)).filter(|(a, b)| **a != *b).count() >= 14
        );
    }
}

#[test]
fn arrays_that_cannot_work_are_refused() {
    let zeros = || Array4::<f32>::zeros((2, 3, 3, 1));
    assert_fails(Arrays::new(zeros(), vec![0, 2], 0..2), &["label 2", "input 1", "2 classes"]);
    assert_fails(Arrays::new(zeros(), vec![0], 0..2), &["[2, 3, 3, 1]", "1 labels"]);
    assert_fails(Arrays::new(zeros() / 0.0, vec![0, 1], 0..2), &["input 0", "NaN"]);
    assert_fails(
        Source::from_pixels(Array4::zeros((2, 3, 3, 4)).view(), &[0, 1], 0..2),
        &["[3, 3, 4]"],
    );
    let crop = Augmentation { crop: true, ..Augmentation::default() };
    assert_fails(numbered(2).batches(2).augmented(crop, 0).get(0), &["no random crop"]);
    assert_fails(numbered(2).batches(0).get(0), &["batch size is 0"]);
}

/// 40 draws of `augment` for an image of 16x24 whose channels are its row and its column, from 1.
fn warped(augment: &str) -> Array4<f32> {
    let images = Array4::from_shape_fn((40, 16, 24, 2), |(_, y, x, c)| (1 + [y, x][c]) as f32);
    let data = Arrays::new(images, vec![0; 40], ["only"]).unwrap();
    let batch = data.batches(40).augmented(augment.parse().unwrap(), 0).get(0).unwrap();
    batch.images.to_array().into_dimensionality().unwrap()
}

#[test]
fn a_shift_moves_whole_pixels_by_up_to_an_eighth() {
    let mut shifts = std::collections::BTreeSet::new();
    for image in warped("shift").outer_iter() {
        let shift = [0, 1].map(|axis| image[[8, 12, axis]] as i32 - [9, 13][axis]);
        for ((y, x, c), &value) in image.indexed_iter() {
            let from = [y as i32 + shift[0], x as i32 + shift[1]];
            let is_inside = (0..16).contains(&from[0]) && (0..24).contains(&from[1]);
            assert_eq!(value, if is_inside { (1 + from[c]) as f32 } else { 0.0 });
        }
        shifts.insert(shift[1]);
    }
    assert_eq!(Vec::from_iter(shifts), [-3, -2, -1, 0, 1, 2, 3]);
}

#[test]
fn a_zoom_keeps_every_edge_in_view() {
    let images = warped("zoom");
    for image in images.outer_iter() {
        for (axis, last) in [(0, 16.0), (1, 24.0)] {
            let seen = || image.slice(s![.., .., axis]).into_iter().filter(|&&value| value > 0.0);
            assert!(seen().any(|&value| value < 1.9) && seen().any(|&value| value > last - 0.9));
        }
    }
    assert!(images.iter().any(|&value| value == 0.0));
}

#[test]
fn a_rotation_keeps_distances_and_a_vertical_flip_reverses_rows() {
    let images = warped("rotate");
    let sines = images.outer_iter().map(|image| {
        let [down, across] = [0, 1].map(|axis| image[[8, 13, axis]] - image[[8, 12, axis]]);
        assert!((down.hypot(across) - 1.0).abs() < 1e-4);
        down.abs()
    });
    assert!((0.2..=15f32.to_radians().sin()).contains(&sines.fold(0.0, f32::max)));
    let firsts = warped("vflip").slice(s![.., 0, 0, ..]).to_owned();
    let flipped = firsts.outer_iter().filter(|pixel| pixel.to_vec() == [16.0, 1.0]).count();
    assert!((10..=30).contains(&flipped) && firsts.column(1).iter().all(|&column| column == 1.0));
}
