//! Weights that bring a network of their own: hub names, and files beside a `config.json`.

use mobigrad::model::{Architecture, Classifier, Description, load_weights, save_weights};
use mobigrad::ndarray::Array4;
use mobigrad::nn::Layer;
use mobigrad::{Mode, Runtime};
use serde_json::json;

use crate::workspace::Workspace;

const SNAPSHOT: &str = "hub/models--timm--ported/snapshots/0";

/// The hub's cache has `timm/ported`, with random weights.
fn with_ported_model() -> Workspace {
    let workspace = Workspace::new();
    let input = json!({ "input_size": [3, 32, 32], "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5], "crop_pct": 0.9 });
    let config = json!({
        "architecture": "tf_mobilenetv3_small_050",
        "num_classes": 3,
        "label_names": ["x", "y", "z"],
        "pretrained_cfg": input,
    });
    workspace.write(&format!("{SNAPSHOT}/config.json"), config.to_string());
    workspace.write("hub/models--timm--ported/refs/main", "0");
    let network = Architecture::open("mobilenetv3_small_100")
        .unwrap()
        .with_width(0.5)
        .with_classes(3)
        .build()
        .unwrap();
    let runtime = Runtime::new(0);
    runtime.initialize(&network).unwrap();
    // Without statistics that fit them, random weights give every image the same logits.
    let images =
        Array4::from_shape_fn([8, 32, 32, 3], |(n, y, x, c)| ((n * y * x + c) as f32).sin());
    network.forward(runtime.tape(Mode::Calibrate(1.0)).input(images)).unwrap().finish().unwrap();
    save_weights(&network, workspace.path(&format!("{SNAPSHOT}/model.safetensors"))).unwrap();
    workspace
}

#[test]
fn a_config_gives_the_network_of_a_model_file_with_that_padding_and_epsilon() -> mobigrad::Result<()>
{
    let workspace = with_ported_model();
    let weights = workspace.path(&format!("{SNAPSHOT}/model.safetensors"));
    let ported = Classifier::open(&weights)?;
    let input = &ported.description().preprocessing;
    assert_eq!((input.size, &input.mean[..], input.crop_fraction), ([32, 32], &[0.5; 3][..], 0.9));
    let image = Array4::from_shape_fn([1, 32, 32, 3], |(_, y, x, c)| (y * x * (c + 1)) as u8);
    let logits = |keys: &str| {
        let text = format!("{keys}\n{}", include_str!("../../models/mobilenetv3_small_100.toml"));
        let architecture = Architecture::parse("own", &text)?
            .with_width(0.5)
            .with_classes(3)
            .with_preprocessing(input.clone());
        let network = architecture.build()?;
        load_weights(&network, &weights)?;
        Classifier::new(
            network,
            Description::new(&architecture, ported.description().classes.clone()),
        )?
        .logits(image.view())
    };
    let expected = ported.logits(image.view())?;
    assert_eq!(logits("padding = 'same'\nepsilon = 1e-3")?, expected);
    assert!(logits("padding = 'same'")? != expected && logits("epsilon = 1e-3")? != expected);

    let plain = Architecture::open("mobilenetv3_small_100")?.with_width(0.5).build()?;
    assert!(
        plain
            .start_from(&Runtime::new(0), &weights)
            .unwrap_err()
            .to_string()
            .contains("Same padding")
    );
    Ok(())
}

#[test]
fn every_command_takes_a_hub_name() {
    let workspace = with_ported_model();
    let top = workspace.json("predict timm/ported photos/val/sky/0.png --top 1");
    assert!(["x", "y", "z"].contains(&top["top"][0]["label"].as_str().unwrap()));
    std::fs::rename(workspace.path("photos/val/sky"), workspace.path("photos/val/x")).unwrap();
    workspace.write("only/y/0.png", workspace.read("photos/val/x/0.png"));
    assert_eq!(workspace.json("eval timm/ported --data only")["images"], 1);
    workspace.succeed("export timm/ported --onnx ported.onnx");
    let named = format!("--model mobilenetv3_small_100 --weights {SNAPSHOT}/model.safetensors");
    let models = ["--model timm/ported", "--weights timm/ported", &named].map(|start| {
        workspace.succeed(&format!("train --data photos/train {start} --epochs 1 --overwrite"));
        let saved = Description::read(workspace.path("run/model.safetensors")).unwrap().unwrap();
        assert_eq!(saved.preprocessing.std, [0.5; 3]);
        workspace.succeed("predict run/model.safetensors photos/val/x --csv")
    });
    assert!(models.iter().all(|predictions| *predictions == models[0]));
    let message =
        workspace.fail("train --data photos/train --model timm/ported --width 0.35 --out new");
    assert!(message.contains("for a width of 0.5") && !message.contains("shape"), "{message}");
}

#[test]
fn what_is_assumed_of_bare_weights_is_printed_and_an_unknown_architecture_is_refused() {
    let workspace = with_ported_model();
    workspace.write("bare.safetensors", workspace.read(&format!("{SNAPSHOT}/model.safetensors")));
    let train = "train --data photos --weights bare.safetensors --model mobilenetv3_small_100 --width 0.5 --size 32 --epochs 1";
    let [_, stderr] = workspace.run(train, 0);
    assert!(
        ["assumed", "Centered padding", "1e-5", "0.485"].iter().all(|it| stderr.contains(it)),
        "{stderr}"
    );
    let config = String::from_utf8(workspace.read(&format!("{SNAPSHOT}/config.json"))).unwrap();
    workspace.write("config.json", config.replace("small_050", "small_minimal_100"));
    assert!(workspace.fail("predict bare.safetensors photos").contains("small_minimal_100"));
}

#[test]
fn cost_and_profile_take_a_saved_model_a_width_and_classes() {
    let workspace = Workspace::trained();
    let parameters = |model: &str| {
        workspace.json(&format!("cost --gflops 1 --gbps 1 --model {model}"))["parameters"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(parameters("run/model.safetensors"), parameters("tiny.toml"));
    // A row of 16 weights and a bias for each class.
    assert_eq!(parameters("tiny.toml --classes 5"), parameters("tiny.toml") + 2 * 17);
    // timm's count for `mobilenetv2_050`.
    assert_eq!(parameters("mobilenetv2_100 --width 0.5"), 1_968_680);
    let profile =
        workspace.succeed("profile --model run/model.safetensors --width 2 --seconds 0.01");
    assert!(profile.contains("passes 100% where"));
}
