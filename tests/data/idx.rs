use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use mobigrad::data::{Dataset, Loading, Source};
use mobigrad::model::Preprocessing;
use proptest::prelude::*;

use crate::assert_fails;

const IMAGES: &str = "train-images-idx3-ubyte";
const LABELS: &str = "train-labels-idx1-ubyte";

fn idx(shape: &[u32], body: &[u8]) -> Vec<u8> {
    let header = [0x800 + shape.len() as u32].into_iter().chain(shape.iter().copied());
    header.flat_map(u32::to_be_bytes).chain(body.iter().copied()).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn images() -> Vec<u8> {
    idx(&[2, 2, 3], &[0, 51, 102, 153, 204, 255, 1, 2, 3, 4, 5, 6])
}

/// Opens a sound data set in which these files are replaced.
fn open(replaced: &[(&str, Vec<u8>)]) -> mobigrad::Result<Source> {
    let folder = tempfile::tempdir().unwrap();
    let sound = [
        (IMAGES, images()),
        (LABELS, idx(&[2], &[1, 0])),
        (
            "t10k-images-idx3-ubyte.gz",
            gzip(&idx(&[2, 2, 3], &[255, 204, 153, 102, 51, 0, 9, 8, 7, 6, 5, 4])),
        ),
        ("t10k-labels-idx1-ubyte.gz", gzip(&idx(&[2], &[0, 1]))),
    ];
    for (name, bytes) in sound.iter().chain(replaced) {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    Source::open(folder.path())
}

#[test]
fn plain_and_gzipped_files_are_read_in_order() {
    let preprocessing = Preprocessing::plain([2, 3], 1);
    let data = open(&[]).unwrap().load(&preprocessing, &Loading::default(), |_, _| Ok(())).unwrap();
    assert_eq!((data.train.labels(), data.validation.labels()), (&[1, 0][..], &[0, 1][..]));
    for (split, first) in [(&data.train, 0f32), (&data.validation, 1.0)] {
        let batch = split.batches(1).get(0).unwrap();
        assert_eq!(batch.images.shape(), [1, 2, 3, 1]);
        let mut pairs = batch.images.as_slice().iter().zip([0.0, 0.2, 0.4, 0.6, 0.8, 1.0]);
        assert!(pairs.all(|(value, expected)| ((value - first).abs() - expected).abs() < 1e-6));
    }
}

#[test]
fn a_damaged_file_is_named_with_its_fault() {
    let packed = "t10k-images-idx3-ubyte.gz";
    let mut flipped = gzip(&images());
    *flipped.iter_mut().nth_back(5).unwrap() ^= 1;
    let cases = [
        (IMAGES, Vec::new(), "cut short"),
        (IMAGES, images()[..20].to_vec(), "4 of its 12 bytes"),
        (IMAGES, [images(), vec![0]].concat(), "more than the 12 bytes"),
        (IMAGES, idx(&[2], &[0, 1]), "0x00000803"),
        (IMAGES, idx(&[u32::MAX; 3], &[]), "2 GiB"),
        (IMAGES, idx(&[2, 0, 3], &[]), "[2, 0, 3]"),
        (LABELS, idx(&[3], &[0, 1, 0]), "3 labels"),
        (packed, gzip(&images())[..15].to_vec(), "cut short"),
        (packed, flipped, "damaged"),
    ];
    for (name, bytes, fault) in cases {
        assert_fails(open(&[(name, bytes)]), &[name, fault]);
    }
    assert_fails(open(&[("t10k-labels-idx1-ubyte.gz", gzip(&idx(&[2], &[0, 7])))]), &["label 7"]);
    assert_fails(Source::open(Path::new("no/such/folder")), &["no/such/folder"]);
}

#[test]
fn the_bundled_data_is_the_start_of_fashion_mnist() {
    let source = Source::fashion_mnist().unwrap();
    let preprocessing = source.preprocessing().unwrap();
    // The full set's published mean and deviation.
    assert!(
        (preprocessing.mean[0] - 0.286).abs() < 0.003
            && (preprocessing.std[0] - 0.353).abs() < 0.003
    );
    let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(())).unwrap();
    assert_eq!((data.train.labels().len(), data.validation.labels().len()), (6000, 1000));
    assert_eq!(data.train.labels()[..6], [9, 0, 0, 3, 0, 2]);
    assert_eq!(data.validation.labels()[..6], [9, 2, 1, 1, 6, 1]);
}

#[test]
fn numbered_labels_match_a_model_s_classes_only_where_that_has_a_meaning() {
    let labels = |source: Source, classes: &str| {
        let classes: Vec<_> = classes.split(' ').map(String::from).collect();
        let (input, loading) = (Preprocessing::plain([28, 28], 1), Loading::default());
        let (images, _) = source.load_for_scoring(&classes, &input, &loading, |_, _| Ok(()))?;
        Ok(images.labels()[..2].to_vec())
    };
    let bundled = || Source::fashion_mnist().unwrap();
    assert_eq!(labels(bundled(), "9 8 7 6 5 4 3 2 1 0").unwrap(), [0, 7]);
    assert_fails(labels(bundled(), "a b c d e f g h i j"), &["no class \"Ankle boot\""]);
    assert_fails(labels(open(&[]).unwrap(), "1 2"), &["no class \"0\""]);
    #[cfg(feature = "images")]
    assert_eq!(labels(open(&[]).unwrap(), "cat dog").unwrap(), [0, 1]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn any_change_to_a_header_is_refused(at in 0..16usize, change in 1..=255u8) {
        let mut bytes = images();
        bytes[at] ^= change;
        prop_assert!(open(&[(IMAGES, bytes)]).is_err());
    }
}
