//! The files that 0.1.0 wrote, which every release must open, and files of a later version.

use std::collections::HashMap;
use std::fs;

use mobigrad::model::{Architecture, Classifier, Interpolation, Preprocessing, load_weights};
use mobigrad::ndarray::Array4;
use safetensors::SafeTensors;
use serde_json::Value;

use crate::workspace::{Workspace, json_lines};

fn expected(workspace: &Workspace, key: &str) -> Value {
    json_lines(workspace.read("expected.json"))[0][key].clone()
}

fn resume(workspace: &Workspace) -> String {
    format!("train --resume {}", expected(workspace, "recipe").as_str().unwrap())
}

#[test]
fn a_saved_model_and_its_model_file_give_the_logits_of_their_day() -> mobigrad::Result<()> {
    let workspace = Workspace::stored();
    let saved = Classifier::open(workspace.path("saved.safetensors"))?;
    let description = saved.description().clone();
    let preprocessing = Preprocessing {
        size: [12, 16],
        crop_fraction: 0.875,
        interpolation: Interpolation::Bilinear,
        mean: vec![0.5, 0.4, 0.3],
        std: vec![0.25; 3],
        ..Preprocessing::plain([1, 1], 3)
    };
    assert_eq!(description.classes, ["blue", "green", "red"]);
    assert_eq!(description.preprocessing, preprocessing);

    let architecture = Architecture::open(workspace.path("network.toml"))?;
    assert_eq!(Some(&architecture), description.architecture.as_ref());
    let network = architecture.build()?;
    load_weights(&network, workspace.path("saved.safetensors"))?;

    let ramp = (0..2 * 12 * 16 * 3).map(|at| (at * 7 % 251) as u8).collect();
    let ramp = Array4::from_shape_vec([2, 12, 16, 3], ramp).unwrap();
    let right: [f32; 6] =
        serde_json::from_value(expected(&workspace, "onnx_runtime_logits")).unwrap();
    for classifier in [saved, Classifier::new(network, description)?] {
        let logits = classifier.logits(ramp.view())?;
        assert!(logits.iter().zip(right).all(|(a, b)| (a - b).abs() < 1e-4), "{logits}");
    }
    Ok(())
}

#[test]
fn a_stopped_run_goes_on_as_its_own_release_did() {
    let workspace = Workspace::stored();
    let (earlier, best) =
        (workspace.read("run/metrics.jsonl"), workspace.read("run/model.safetensors"));
    // The checkpoint alone must hold the history and the best weights.
    for name in ["run/metrics.jsonl", "run/model.safetensors"] {
        fs::remove_file(workspace.path(name)).unwrap();
    }
    workspace.succeed(&resume(&workspace));

    let lines = json_lines(workspace.read("run/metrics.jsonl"));
    for (then, now) in json_lines(earlier).iter().zip(&lines) {
        then.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&now[key], value));
    }
    // These depend on the optimizer's moments, the average and the place in the schedule.
    let right: Vec<[f64; 2]> =
        serde_json::from_value(expected(&workspace, "uninterrupted_losses")).unwrap();
    assert_eq!(lines.len(), right.len());
    for (line, right) in lines.iter().zip(right) {
        let losses = ["train_loss", "val_loss"].map(|key| line[key].as_f64().unwrap());
        assert!(losses.iter().zip(right).all(|(a, b)| (a - b).abs() < 1e-3), "{line}: {right:?}");
    }
    let kept = workspace.read("run/model.safetensors");
    let [best, kept] = [&best, &kept].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    assert!(best.iter().all(|(name, tensor)| kept.tensor(name).unwrap() == tensor));
}

#[test]
fn a_file_of_a_later_version_says_so_and_is_left_alone() {
    let workspace = Workspace::stored();
    let refuse = |name: &str, later: Vec<u8>, arguments: &str| {
        fs::write(workspace.path(name), &later).unwrap();
        let message = workspace.fail(arguments);
        let words = [name, "version 900, newer than", "update mobigrad"];
        assert!(words.iter().all(|words| message.contains(words)), "{message}");
        assert_eq!(workspace.read(name), later);
    };
    // Nothing but the version is as we know it.
    let metadata = r#"{"format_version": 900, "model": 1, "progress": 1}"#;
    let metadata = HashMap::from([("mobigrad".to_owned(), metadata.to_owned())]);
    let tensors: [(&str, safetensors::tensor::TensorView); 0] = [];
    let later = safetensors::serialize(tensors, Some(metadata)).unwrap();
    refuse("run/checkpoint.safetensors", later.clone(), &resume(&workspace));
    for command in ["predict saved.safetensors photos", "train --weights saved.safetensors"] {
        refuse("saved.safetensors", later.clone(), command);
    }
    refuse("network.toml", b"version = 900\nstem = 1".into(), "train --model network.toml");
}

#[test]
fn a_checkpoint_whose_counts_would_overflow_is_damaged() {
    let workspace = Workspace::stored();
    let whole = workspace.read("run/checkpoint.safetensors");
    let (_, header) = SafeTensors::read_metadata(&whole).unwrap();
    for count in ["/updates/conv_stem.weight", "/progress/steps"] {
        let mut metadata = header.metadata().clone().unwrap();
        let mut ours = json_lines(&metadata["mobigrad"]).remove(0);
        *ours.pointer_mut(count).unwrap() = u64::MAX.into();
        metadata.insert("mobigrad".to_owned(), ours.to_string());
        let tensors = SafeTensors::deserialize(&whole).unwrap().tensors();
        let changed = safetensors::serialize(tensors, Some(metadata)).unwrap();
        std::fs::write(workspace.path("run/checkpoint.safetensors"), changed).unwrap();
        assert!(workspace.fail(&resume(&workspace)).contains("damaged"), "{count}");
    }
}
