use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::workspace::{Workspace, json_lines};

const EPOCHS: u64 = 60;

fn train(out: &str) -> String {
    let recipe =
        format!("--epochs {EPOCHS} --batch 4 --ema --augment crop,flip,jitter,mixup,cutmix");
    format!(
        "train --data photos --weights run/model.safetensors {recipe} --json --resume --out {out}"
    )
}

/// A run that has got through one more epoch, if it had one left.
fn under_way(workspace: &Workspace) -> Child {
    let mut child = workspace
        .command(&train("cut"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn assert_ends_undisturbed(workspace: &Workspace) {
    let [cut, whole] = ["cut", "whole"].map(|out| {
        workspace.succeed(&train(out));
        let lines = json_lines(workspace.read(&format!("{out}/metrics.jsonl")));
        assert!(lines.iter().map(|line| line["epoch"].as_u64().unwrap()).eq(1..=EPOCHS));
        let losses: Vec<_> = lines.iter().map(|line| line["val_loss"].clone()).collect();
        (losses, workspace.read(&format!("{out}/model.safetensors")))
    });
    assert!(cut == whole);
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_same_bits() {
    let workspace = Workspace::trained();
    for round in 0..8 {
        let mut child = under_way(&workspace);
        std::thread::sleep(Duration::from_micros(900 * round));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert_ends_undisturbed(&workspace);
}

#[test]
fn ctrl_c_and_sigterm_stop_at_a_checkpoint() {
    let workspace = Workspace::trained();
    for signal in ["INT", "TERM"] {
        let mut child = under_way(&workspace);
        let kill = format!("kill -s {signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }
    assert_ends_undisturbed(&workspace);
}

#[test]
fn a_write_that_finds_no_room_leaves_the_last_checkpoint_whole() {
    let workspace = Workspace::trained();
    let mut child = under_way(&workspace);
    child.kill().unwrap();
    child.wait().unwrap();
    let checkpoint = workspace.read("cut/checkpoint.safetensors");
    // A limit on a file's size fails a write part of the way, as a full disk does.
    let script = format!("trap '' XFSZ; ulimit -f 8; exec \"$0\" {}", train("cut"));
    let mut limited = Command::new("sh");
    limited.args(["-c", &script, env!("CARGO_BIN_EXE_mobigrad")]).current_dir(workspace.path(""));
    let output = limited.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("safetensors: File too large"));
    assert!(workspace.read("cut/checkpoint.safetensors") == checkpoint);
    assert_ends_undisturbed(&workspace);
}
