use mobigrad::model::Description;

use crate::workspace::{CLASSES, Workspace, json_lines};

#[test]
fn train_prints_the_lines_of_its_metrics() {
    let workspace = Workspace::new();
    let stdout = workspace
        .succeed("train --data photos --model tiny.toml --epochs 3 --batch 8 --json --size 20x12");
    assert_eq!(stdout.as_bytes(), workspace.read("run/metrics.jsonl"));
    let lines = json_lines(stdout);
    assert_eq!(lines.len(), 3);
    for key in [
        "epoch",
        "train_loss",
        "flops",
        "seconds",
        "images_per_s",
        "gflops_per_s",
        "elapsed_seconds",
    ] {
        assert!(lines[2][key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert_eq!(lines[2]["val_accuracy"], 1.0);
    let saved = Description::read(workspace.path("run/model.safetensors")).unwrap().unwrap();
    assert_eq!(
        (saved.classes, saved.preprocessing.size),
        (CLASSES.map(String::from).to_vec(), [12, 20])
    );
}

#[test]
fn in_a_pipe_train_prints_plain_lines_that_fit() {
    let workspace = Workspace::new();
    std::fs::create_dir(workspace.path("photos/test")).unwrap();
    std::fs::rename(workspace.path("photos/val/sky"), workspace.path("photos/test/sky")).unwrap();
    std::fs::write(workspace.path("photos/train/sky/broken.png"), "").unwrap();
    let train = "train --data photos --model tiny.toml --epochs 2 --balance --optimizer sgd";
    assert!(workspace.run(train, 1)[1].contains("broken.png: is empty"));
    let [stdout, stderr] = workspace.run(&format!("{train} --skip-unreadable"), 0);
    assert_eq!(stderr, "warning: skipped photos/train/sky/broken.png: is empty\n");
    assert!(stdout.lines().all(|line| line.len() <= 100 && !line.contains(char::is_control)));
    assert!(
        stdout.lines().any(|line| line.split_whitespace().eq(["sky", "24", "0", "6"])),
        "{stdout}"
    );
    assert!(stdout.contains("Test: accuracy") && stdout.contains("recall"));
}

#[test]
fn with_no_arguments_but_a_time_it_trains_on_the_bundled_data() {
    let workspace = Workspace::new();
    assert!(workspace.succeed("train --time 0.5s --width 0.25").contains("Ankle boot"));
    assert_eq!(
        json_lines(workspace.succeed("eval run/model.safetensors --json"))[0]["images"],
        1000
    );
}

#[test]
fn eval_and_predict_give_what_training_validated() {
    let workspace = Workspace::trained();
    let best = json_lines(workspace.read("run/metrics.jsonl"))
        .into_iter()
        .rfind(|line| line["is_best"] == true)
        .unwrap();
    let loss = best["val_loss"].as_f64().unwrap();
    for data in ["photos", "photos/val"] {
        let scores = &json_lines(
            workspace.succeed(&format!("eval run/model.safetensors --data {data} --json")),
        )[0];
        assert_eq!([&scores["accuracy"], &scores["images"]], [&best["val_accuracy"], &18.into()]);
        assert_eq!(scores["classes"][2]["name"], "sky");
        assert!((scores["loss"].as_f64().unwrap() - loss).abs() < 1e-5);
    }
    let lines = json_lines(workspace.succeed("predict run/model.safetensors photos/val --json"));
    let losses = lines.iter().map(|line| {
        let is_right = |class: &&serde_json::Value| {
            line["path"].as_str().unwrap().contains(class["label"].as_str().unwrap())
        };
        -line["top"].as_array().unwrap().iter().find(is_right).unwrap()["probability"]
            .as_f64()
            .unwrap()
            .ln()
    });
    assert!((losses.sum::<f64>() / 18.0 - loss).abs() < 1e-5);
}

#[test]
fn predict_goes_on_past_a_bad_file_and_fails() {
    let workspace = Workspace::trained();
    let arguments =
        "predict run/model.safetensors gone.png tiny.toml photos/val/sky/0.png --top 2 --json";
    let [stdout, stderr] = workspace.run(arguments, 1);
    assert!(stderr.contains("gone.png") && stderr.contains("tiny.toml: is not a JPEG"), "{stderr}");
    let [line] = &json_lines(stdout)[..] else { panic!("one image was readable") };
    assert_eq!(line["path"], "photos/val/sky/0.png");
    assert_eq!((&line["top"][0]["index"], line["top"].as_array().unwrap().len()), (&2.into(), 2));
}

#[test]
fn names_stay_text_in_csv() {
    let workspace = Workspace::trained();
    std::fs::copy(workspace.path("photos/val/=1+1/0.png"), workspace.path("@a.png")).unwrap();
    let text = workspace.succeed("predict run/model.safetensors @a.png --csv");
    let rows: Vec<_> =
        csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows[0].iter().take(4).collect::<Vec<_>>(), ["'@a.png", "1", "0", "'=1+1"]);
    assert!(rows.iter().any(|row| &row[3] == CLASSES[1]));
}

#[test]
fn a_saved_model_is_fine_tuned_to_other_classes() {
    let workspace = Workspace::trained();
    for split in ["train", "val"] {
        std::fs::remove_dir_all(workspace.path(&format!("photos/{split}/sky"))).unwrap();
    }
    let tune = |freeze: &str| {
        let start = "train --data photos --weights run/model.safetensors --out tuned --overwrite";
        json_lines(workspace.succeed(&format!("{start} --epochs 2 --json --freeze {freeze}")))
    };
    let runs = ["backbone", "conv_stem,bn1", "auto", "none"].map(tune);
    assert_eq!(
        runs.each_ref().map(|run| run[0]["stage"] == "classifier"),
        [true, true, true, false]
    );
    assert_eq!(runs[2][0]["val_accuracy"], 1.0);
    assert!(runs.map(|run| run[1]["flops"].as_u64().unwrap()).is_sorted_by(|a, b| a < b));
}

#[test]
fn an_export_carries_its_labels() {
    let workspace = Workspace::trained();
    workspace.succeed("export run/model.safetensors --onnx model.onnx");
    let onnx = String::from_utf8_lossy(&workspace.read("model.onnx")).into_owned();
    assert!(onnx.contains(CLASSES[0]) && onnx.contains("0.875"));
}

#[test]
fn usage_errors_exit_with_2_and_failures_with_1() {
    let workspace = Workspace::trained();
    let usage = [
        "",
        "train --epochs 0",
        "train --size big",
        "train --lr nan",
        "train --time soon",
        "predict m",
    ];
    for arguments in usage.into_iter().chain(["train --resume --overwrite", "train --augment blur"])
    {
        workspace.run(arguments, 2);
    }
    let failures = [
        ("train --data gone", "gone"),
        ("train --model mobilenetv9", "mobilenetv2_100"),
        ("train --data photos --model tiny.toml", "holds a run"),
        (
            "train --data photos --model tiny.toml --resume --epochs 3 --batch 9",
            "batch: was 8, is now 9",
        ),
        ("train --data photos --model tiny.toml --out new --pretrained", "no pretrained weights"),
        ("train --data photos --model tiny.toml --out new --freeze backbone", "--pretrained"),
        (
            "train --data photos --weights run/model.safetensors --out new --freeze stem",
            "conv_stem",
        ),
        ("train --data photos --model tiny.toml --out new --size 16000 --width 16", "MB of memory"),
        ("eval tiny.toml", "tiny.toml"),
    ];
    for (arguments, words) in failures {
        let [_, stderr] = workspace.run(arguments, 1);
        assert!(stderr.contains(words), "{arguments}: {stderr}");
    }
}

#[test]
fn help_has_examples_and_completions_have_the_flags() {
    let workspace = Workspace::new();
    for command in ["", "train", "eval", "predict", "export"] {
        assert!(workspace.succeed(&format!("{command} --help")).contains("Examples:"));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(workspace.succeed(&format!("completions {shell}")).contains("skip-unreadable"));
    }
}
