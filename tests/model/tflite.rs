//! The TFLite file's structure. `tools/parity/run export ops` runs it in the interpreters.

use std::io::{Cursor, read_to_string};

use mobigrad::model::{Description, Footprint, Preprocessing, Tflite};
use mobigrad::nn::{Conv2d, Flatten, Gelu, Module, Sequential};
use mobigrad::{Result, Runtime};

use crate::export::Function;
use crate::{assert_fails, small};

fn two_layers() -> Result<(Sequential, Description)> {
    let model =
        Sequential::new().then(Conv2d::new(3, 20, 1)).then(Conv2d::new(20, 7, 1)).then(Flatten);
    Runtime::new(0).initialize(&model)?;
    Ok((model, Description::hand_written(Vec::new(), Preprocessing::plain([6, 5], 3))))
}

#[test]
fn labels_and_preprocessing_are_in_a_zip_at_its_end() -> Result<()> {
    let (network, description) = small(3, 0)?;
    let tflite = Tflite::new(&network, &description)?;
    assert_eq!(&tflite.bytes()[4..8], b"TFL3");
    let mut files = zip::ZipArchive::new(Cursor::new(tflite.bytes())).unwrap();
    let mut read = |name| read_to_string(files.by_name(name).unwrap()).unwrap();
    assert_eq!(read("labels.txt"), "=\"class\" 0 é\n=\"class\" 1 é\n=\"class\" 2 é\n");
    let steps: serde_json::Value = serde_json::from_str(&read("preprocessing.json")).unwrap();
    assert_eq!((&steps["size"], &steps["layout"]), (&serde_json::json!([12, 10]), &"NHWC".into()));
    Ok(())
}

#[test]
fn filters_are_transposed_and_start_on_a_multiple_of_16() -> Result<()> {
    let (model, description) = two_layers()?;
    let tflite = Tflite::new(&model, &description)?;
    for filter in model.parameters() {
        let filter = filter.value()?;
        let expected = Vec::from_iter(filter.view().t().iter().flat_map(|it| it.to_le_bytes()));
        let start = tflite.bytes().windows(expected.len()).position(|bytes| bytes == expected);
        assert_eq!(start.map(|start| start % 16), Some(0));
    }
    Ok(())
}

#[test]
fn the_peak_is_the_largest_input_and_output_together() -> Result<()> {
    let (model, description) = two_layers()?;
    let [float, int8] = Footprint::of(&model, &description)?;
    let values = 6 * 5 * (20 + 7);
    assert_eq!([float, int8].map(|it| it.peak_activation_bytes), [4 * values, values]);
    assert_eq!(float.file_bytes, Tflite::new(&model, &description)?.bytes().len());
    Ok(())
}

#[test]
fn the_c_array_has_the_model_its_ops_and_labels_that_stay_text() -> Result<()> {
    let ((network, description), folder) = (small(3, 0)?, tempfile::tempdir().unwrap());
    let (tflite, path) = (Tflite::new(&network, &description)?, folder.path().join("2 leaves.h"));
    tflite.save_c_array(&path)?;
    let source = std::fs::read_to_string(path).unwrap();
    for part in [
        "MODEL_2_LEAVES_ARENA_BYTES",
        "(resolver).AddHardSwish();",
        r#""\075\042class\042\0120 \303\251","#,
    ] {
        assert!(source.contains(part), "{part}");
    }
    let numbers = source.rsplit('{').next().unwrap().split(',');
    let bytes: Vec<u8> = numbers.filter_map(|number| number.trim().parse().ok()).collect();
    assert!(tflite.bytes().starts_with(&bytes) && tflite.bytes()[bytes.len()..].starts_with(b"PK"));
    Ok(())
}

#[test]
fn what_it_cannot_hold_is_refused_by_name() -> Result<()> {
    let description = Description::hand_written(Vec::new(), Preprocessing::plain([2, 2], 1));
    let export = |function| Tflite::new(&Function(function), &description);
    assert_fails(export(|x| &x * x.clone().mean_squared_error(&x)?), &["mean_squared_error"]);
    assert_fails(
        export(|x| x.clone().reshape(&[x.shape()[0], 1, 1, 1, 1, 1])),
        &["reshape", "5 axes"],
    );
    assert_fails(export(|x| x.slice(0, 1..2)), &["slice", "a batch of 1"]);

    let (gelu, folder) = (Tflite::new(&Gelu, &description)?, tempfile::tempdir().unwrap());
    assert_fails(gelu.save_c_array(folder.path().join("model.h")), &["TFLite Micro", "Gelu"]);
    assert_fails(gelu.save(folder.path().join("model.onnx")), &[".tflite"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    Ok(())
}
