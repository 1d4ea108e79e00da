//! No score counts an image that the model was trained on.

use image::imageops::{FilterType, resize};
use image::{Rgb, RgbImage};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::workspace::Workspace;

/// `scenes/` has 25 smooth images in each of two arbitrary classes, and `run/` a model of 40 of them.
fn trained() -> Workspace {
    let (workspace, mut rng) = (Workspace::new(), Xoshiro256PlusPlus::seed_from_u64(0));
    for index in 0..50 {
        let scene = resize(
            &RgbImage::from_fn(5, 5, |_, _| Rgb(rng.random())),
            64,
            64,
            FilterType::CatmullRom,
        );
        let name = format!("{}/{index}", ["a", "b"][index % 2]);
        workspace
            .save(&format!("smaller/{name}.jpg"), resize(&scene, 48, 48, FilterType::Triangle));
        workspace.save(&format!("scenes/{name}.png"), scene);
    }
    workspace.succeed("train --data scenes --model tiny.toml --size 32 --epochs 2");
    workspace
}

fn counts(workspace: &Workspace, arguments: &str) -> [u64; 2] {
    let scores = workspace.json(&format!("eval {arguments}"));
    ["images", "left_out"].map(|key| scores[key].as_u64().unwrap())
}

#[test]
fn eval_leaves_out_training_images_and_their_copies() {
    let workspace = trained();
    assert_eq!(counts(&workspace, "run/model.safetensors --data scenes"), [10, 40]);
    assert_eq!(counts(&workspace, "run/model.safetensors --data smaller"), [10, 40]);
    assert_eq!(counts(&workspace, "run/model.safetensors --data scenes --all"), [50, 0]);
    let text = workspace.succeed("eval run/model.safetensors --data scenes");
    assert!(text.contains("left out 40 images") && !text.contains("top-5"), "{text}");
}

#[test]
fn a_score_of_training_images_alone_is_called_so() {
    let workspace = Workspace::trained();
    assert!(
        workspace
            .succeed("eval run/model.safetensors --data photos/train")
            .contains("training accuracy")
    );
    assert_eq!(counts(&workspace, "run/model.safetensors --data photos/train"), [72, 0]);
    assert!(
        workspace
            .succeed("eval run/model.safetensors --data photos")
            .contains("the validation split")
    );
}

#[test]
fn another_model_s_fingerprints_do_not_count() {
    let workspace = trained();
    workspace.succeed("train --data scenes --model tiny.toml --epochs 1 --seed 1 --out other");
    workspace.write("run/model.safetensors", workspace.read("other/model.safetensors"));
    assert!(
        workspace.succeed("eval run/model.safetensors --data scenes").contains("no fingerprints")
    );
}

#[test]
fn a_run_from_saved_weights_inherits_what_they_saw() {
    let workspace = trained();
    let further = "train --data scenes --weights run/model.safetensors --epochs 1 --seed 1 --size 24 --out more";
    workspace.succeed(further);
    // Had it validated on old training images, it would have trained on some of these ten.
    assert_eq!(counts(&workspace, "more/model.safetensors --data scenes"), [10, 40]);
    workspace
        .succeed("train --data photos --weights more/model.safetensors --epochs 1 --out third");
    workspace.succeed(
        "train --data scenes --weights third/model.safetensors --epochs 1 --seed 2 --out fourth",
    );
    assert_eq!(counts(&workspace, "fourth/model.safetensors --data scenes"), [10, 40]);
}

#[test]
fn a_run_that_ends_at_chance_says_so() {
    let workspace = trained();
    let says_so = |data: &str| {
        let train = format!(
            "train --data {data} --model tiny.toml --epochs 3 --batch 8 --overwrite --val-share 0.5"
        );
        workspace.succeed(&train).contains("at chance")
    };
    assert_eq!(["scenes", "photos"].map(says_so), [true, false]);
}
