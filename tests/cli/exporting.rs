//! `export` to TFLite, and in int8.

use crate::workspace::{CLASSES, Workspace};

const INT8: &str = "export run/model.safetensors --tflite int8.tflite --int8 --data";

#[test]
fn int8_is_scored_beside_eval_and_cost_foresees_its_needs() {
    let workspace = Workspace::trained();
    let exported = workspace.json(&format!("{INT8} photos --onnx int8.onnx --c-array int8.h"));
    let scores = workspace.json("eval run/model.safetensors --data photos");
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    assert!((number(&exported["float_accuracy"]) - number(&scores["accuracy"])).abs() < 1e-6);
    assert_eq!([&exported["images"], &exported["split"]], [&scores["images"], &scores["split"]]);
    assert!(number(&exported["agreement"]) > 0.9);
    for file in exported["files"].as_array().unwrap() {
        assert_eq!(file["bytes"], workspace.read(file["path"].as_str().unwrap()).len());
    }
    assert_eq!(exported["file_bytes"], workspace.read("int8.tflite").len());
    assert!(String::from_utf8_lossy(&workspace.read("int8.onnx")).contains("DequantizeLinear"));

    let float = workspace.json("export run/model.safetensors --tflite float.tflite");
    let cost = workspace.json("cost --model run/model.safetensors --gflops 1 --gbps 1");
    for (kind, exported) in [("float", float), ("int8", exported)] {
        assert_eq!(cost[kind]["peak_activation_bytes"], exported["peak_activation_bytes"]);
        assert!(
            (number(&cost[kind]["file_bytes"]) - number(&exported["file_bytes"])).abs() < 200.0
        );
    }
}

#[test]
fn it_needs_no_labels() {
    let workspace = Workspace::trained();
    let flat = workspace.json(&format!("{INT8} photos/val/sky"));
    assert!(flat["int8_accuracy"].is_null() && flat["agreement"].is_number());
    assert_eq!((&flat["images"], &flat["split"]), (&2.into(), &"held-out".into()));

    std::fs::rename(workspace.path("photos/train/sky"), workspace.path("photos/train/sea"))
        .unwrap();
    let [out, notes] = workspace.run(&format!("{INT8} photos/train"), 0);
    assert!(!out.contains("int8 accuracy") && notes.contains("no class \"sea\""), "{out}{notes}");
}

#[test]
fn unsplit_data_is_scored_on_what_training_held_out() {
    let workspace = Workspace::new();
    workspace.succeed("train --data photos/train --model tiny.toml --epochs 1");
    let exported = workspace.json(&format!("{INT8} photos/train"));
    let held_out = 5 * CLASSES.len();
    assert_eq!([&exported["images"], &exported["left_out"]], [held_out, 72 - held_out]);
}

#[test]
fn mistakes_are_named_before_any_work() {
    let workspace = Workspace::trained();
    let fail = |flags: &str| workspace.fail(&format!("export run/model.safetensors {flags}"));
    assert!(fail("--tflite run/model.safetensors --int8 --data nowhere").contains("would be lost"));
    assert!(fail("--tflite no/m.tflite --int8 --data nowhere").contains("no/m.tflite"));
    assert!(fail("--tflite m.tflite --int8 --data nowhere").contains("nowhere"));
    assert!(fail("--tflite m --onnx m").contains("two formats"));
    assert!(
        workspace.run("export run/model.safetensors --tflite m.tflite --int8", 2)[1]
            .contains("--data")
    );
    assert!(!workspace.path("m.tflite").exists());
}
