//! Cutting a model short, and teaching it.

use crate::workspace::{MODEL, Workspace, under_way};

#[test]
fn a_model_is_cut_short_from_its_trained_weights() {
    let workspace = Workspace::new();
    workspace.write("tiny.toml", format!("{MODEL}head = {{ channels = 32 }}"));
    workspace.succeed("train --data photos --model tiny.toml --epochs 3 --batch 8");
    let cut = "--weights run/model.safetensors --cut-after blocks.0";
    let text = workspace.succeed(&format!("train --data photos {cut} --epochs 2 --out cut"));
    assert!(text.contains("cut after blocks.0.0"), "{text}");
    let parameters = |model: &str| {
        workspace.json(&format!("cost --gflops 1 --gbps 1 --model {model}"))["parameters"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        parameters("cut/model.safetensors"),
        parameters("run/model.safetensors --cut-after blocks.0.0")
    );
    assert!(parameters("cut/model.safetensors") < parameters("run/model.safetensors"));
    assert!(
        workspace.json("eval cut/model.safetensors --data photos")["accuracy"].as_f64().unwrap()
            > 0.9
    );
    assert!(workspace.fail("cost --model tiny.toml --cut-after head").contains("only blocks.0.0"));
}

#[test]
fn a_taught_run_that_is_killed_resumes_to_the_same_bits() {
    let workspace = Workspace::trained();
    let plain = "train --data photos --model tiny.toml --size 24 --epochs 40 --batch 8 --seed 1";
    let taught = format!("{plain} --teacher run/model.safetensors");
    assert!(workspace.succeed(&format!("{taught} --out alone")).contains("taught by tiny"));
    let mut child = under_way(workspace.command(&format!("{taught} --out killed --json")));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(
        workspace
            .fail(&format!("{plain} --out killed --resume"))
            .contains("task: was cross-entropy, taught by")
    );
    workspace.succeed(&format!("{taught} --out killed --resume"));
    assert!(
        workspace.read("alone/model.safetensors") == workspace.read("killed/model.safetensors")
    );
}

#[test]
fn what_a_teacher_was_trained_on_is_not_scored() {
    let workspace = Workspace::new();
    let train = "train --data photos/train --model tiny.toml --epochs 1";
    workspace.succeed(train);
    workspace.succeed(&format!("{train} --teacher run/model.safetensors --seed 5 --out student"));
    let [teachers, students] = ["run", "student"].map(|run| {
        workspace.json(&format!("eval {run}/model.safetensors --data photos/train"))["images"]
            .clone()
    });
    assert_eq!(teachers, students);
    let both = workspace.read("student/fingerprints.safetensors");
    assert!(both == workspace.read("run/fingerprints.safetensors"));
}
