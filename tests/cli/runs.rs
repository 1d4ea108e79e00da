//! A good model is never replaced by nothing, or by a worse one.

use std::sync::atomic::AtomicBool;

use mobigrad::Error;
use mobigrad::model::Classifier;
use mobigrad::train::{Event, Existing, Job, Settings, Start};

use crate::workspace::{CLASSES, MODEL, SMALL_RUN, Workspace, json_lines};

const FILES: [&str; 5] =
    ["model.safetensors", "checkpoint.safetensors", "metrics.jsonl", "record.json", "report.html"];

fn files(workspace: &Workspace) -> [Vec<u8>; 5] {
    FILES.map(|name| workspace.read(&format!("run/{name}")))
}

#[test]
fn an_overwriting_run_that_fails_leaves_the_old_one_whole() {
    let workspace = Workspace::trained();
    let before = files(&workspace);
    workspace.fail(&format!("{SMALL_RUN} --overwrite --lr 1e30"));
    assert!(files(&workspace) == before);
}

#[test]
fn a_run_over_its_own_starting_weights_resumes_without_them() {
    let workspace = Workspace::trained();
    let further = "train --data photos --weights run/model.safetensors --epochs 3";
    workspace.succeed(&format!("{further} --out whole"));
    let job = Job {
        data: Some(workspace.path("photos")),
        start: Start::Weights(workspace.path("run/model.safetensors")),
        out: workspace.path("run"),
        existing: Existing::Overwrite,
        ..Job::default()
    };
    let (before, cancel) = (files(&workspace), AtomicBool::new(false));
    let stopped = job.run(
        |recipe| Settings { epochs: 3, ..recipe },
        &cancel,
        |event| {
            cancel.fetch_or(
                matches!(event, Event::Step { .. }),
                std::sync::atomic::Ordering::Relaxed,
            );
        },
    );
    assert!(matches!(stopped, Err(Error::Cancelled)) && files(&workspace) == before);

    for name in FILES.into_iter().chain(["fingerprints.safetensors"]) {
        std::fs::remove_file(workspace.path("run").join(name)).unwrap();
    }
    workspace.succeed(&format!("{further} --resume"));
    assert!(workspace.read("run/model.safetensors") == workspace.read("whole/model.safetensors"));
    assert!(!workspace.path("run/next-checkpoint.safetensors").exists());
}

#[test]
fn training_further_never_ends_below_its_start() {
    let workspace = Workspace::trained();
    let further = "train --data photos --weights run/model.safetensors --out more";
    let stdout =
        workspace.succeed(&format!("{further} --freeze none --epochs 1 --optimizer sgd --lr 300"));
    assert!(
        stdout.contains("0 is the starting model") && stdout.contains("No epoch beat"),
        "{stdout}"
    );
    let [start, end] = ["run", "more"]
        .map(|run| workspace.json(&format!("eval {run}/model.safetensors --data photos")));
    assert_eq!(start, end);
}

#[test]
fn the_rows_of_classes_that_match_by_name_are_kept() -> mobigrad::Result<()> {
    let workspace = Workspace::trained();
    let (path, names) =
        (workspace.path("run/model.safetensors"), [CLASSES[2], "new", CLASSES[0], "other"]);
    let saved = Classifier::open(&path)?;
    let network = saved.description().architecture.clone().unwrap().with_classes(4).build()?;
    network.start_from(&mobigrad::Runtime::new(0), &path)?;
    assert_eq!(network.keep_classes(&names.map(String::from), &path)?, 2);
    let description =
        mobigrad::model::Description::new(network.architecture(), names.map(String::from).into());
    let image =
        mobigrad::ndarray::Array4::from_shape_fn([1, 16, 16, 3], |(_, y, x, c)| (y * x * c) as u8);
    let (old, new) =
        (saved.logits(image.view())?, Classifier::new(network, description)?.logits(image.view())?);
    let expected = [old[[0, 2]], 0.0, old[[0, 0]], 0.0];
    assert!(new.iter().zip(expected).all(|(got, right)| (got - right).abs() < 1e-5), "{new}");
    Ok(())
}

#[test]
fn more_epochs_extend_a_finished_run_and_fewer_are_refused() {
    let workspace = Workspace::trained();
    let before = workspace.read("run/metrics.jsonl");
    assert!(
        workspace
            .fail(&format!("{SMALL_RUN} --resume --epochs 2"))
            .contains("epochs: was 3, is now 2")
    );
    std::fs::remove_file(workspace.path("tiny.toml")).unwrap();
    workspace.succeed(&format!("{SMALL_RUN} --resume --epochs 5"));
    let after = workspace.read("run/metrics.jsonl");
    let lines = json_lines(&after);
    assert!(after.starts_with(&before) && lines.len() == 5);
    // The added epochs have a schedule of their own, and not the spent end of the old one.
    assert!(lines[3]["learning_rate"].as_f64() > lines[2]["learning_rate"].as_f64());
}

#[test]
fn a_flipped_bit_is_refused_and_costs_no_model() {
    let workspace = Workspace::trained();
    let [model, checkpoint, ..] = files(&workspace);
    let in_metadata = checkpoint.windows(7).position(|bytes| bytes == b"steps\\\"").unwrap() + 8;
    for at in [checkpoint.len() - 9, checkpoint.len() / 2 + 2000, in_metadata] {
        let mut flipped = checkpoint.clone();
        flipped[at] ^= 1;
        workspace.write("run/checkpoint.safetensors", flipped);
        assert!(
            workspace.fail(&format!("{SMALL_RUN} --epochs 3 --resume")).contains("damaged"),
            "{at}"
        );
        assert!(workspace.read("run/model.safetensors") == model);
    }
    let mut flipped = model;
    *flipped.last_mut().unwrap() ^= 1;
    workspace.write("bad.safetensors", flipped);
    for command in [
        "predict bad.safetensors photos",
        "train --data photos --weights bad.safetensors --out new",
    ] {
        assert!(workspace.fail(command).contains("bad.safetensors: is damaged"));
    }
}

#[test]
fn resuming_in_the_wrong_folder_says_so() {
    let [_, stderr] =
        Workspace::new().run(&format!("{SMALL_RUN} --epochs 1 --resume --out rnu"), 0);
    assert!(stderr.contains("no checkpoint in rnu"), "{stderr}");
}

#[test]
fn a_batch_in_which_a_norm_sees_one_value_is_refused() {
    let workspace = Workspace::new();
    workspace.write("head.toml", format!("{MODEL}head = {{ channels = 8, after_pool = true }}"));
    let train = "train --data photos --model head.toml --epochs 1";
    let message = workspace.fail(&format!("{train} --batch 1 --accumulate 32"));
    assert!(message.contains("norm_head sees one value"), "{message}");
    // The 72nd image is a batch by itself.
    workspace.succeed(&format!("{train} --batch 71"));
    workspace.succeed(
        "train --data photos --weights run/model.safetensors --out frozen --epochs 2 --batch 1",
    );
}

#[test]
fn an_export_is_not_written_under_another_format_s_name() {
    let workspace = Workspace::stored();
    assert!(workspace.fail("export saved.safetensors --onnx x.tflite").contains(".onnx"));
    assert!(!workspace.path("x.tflite").exists());
}
