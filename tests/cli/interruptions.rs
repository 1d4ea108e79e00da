use std::process::{Child, Command};
use std::time::Duration;

use crate::workspace::{self, SMALL_RUN, Workspace, json_lines};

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
    workspace::under_way(workspace.command(&train("cut")))
}

fn send(child: &Child, signals: &[&str]) {
    let kills: Vec<_> = signals.iter().map(|it| format!("kill -s {it} {}", child.id())).collect();
    assert!(Command::new("sh").args(["-c", &kills.join("; ")]).status().unwrap().success());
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
        send(&child, &[signal]);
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

#[test]
fn only_a_second_ctrl_c_skips_the_checkpoint() {
    let workspace = Workspace::trained();
    for signals in [&["TERM", "TERM"][..], &["TERM", "HUP", "INT"]] {
        let child = under_way(&workspace);
        // While it is stopped they queue up, so all arrive before it can write anything.
        send(&child, &[&["STOP"], signals, &["CONT"], &signals[..1]].concat());
        let output = child.wait_with_output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("Stopped."), "{signals:?}");
    }
}

#[test]
fn under_nohup_a_logout_stops_nothing() {
    let workspace = Workspace::trained();
    let mut child = workspace::under_way(workspace.after("trap '' HUP", &train("cut")));
    send(&child, &["HUP"]);
    assert!(child.wait().unwrap().success());
}

#[test]
fn an_overwriting_run_that_is_killed_at_any_moment_leaves_a_model_and_resumes() {
    let (workspace, mut resumed) = (Workspace::trained(), 0);
    let arguments = format!("{SMALL_RUN} --epochs 4 --seed 1");
    let start = std::time::Instant::now();
    workspace.succeed(&format!("{arguments} --out whole"));
    let (time, names) = (start.elapsed(), ["model.safetensors", "checkpoint.safetensors"]);
    let old = names.map(|name| workspace.read(&format!("run/{name}")));
    for moment in 0..20 {
        let _ = std::fs::remove_dir_all(workspace.path("cut"));
        names
            .iter()
            .zip(&old)
            .for_each(|(name, bytes)| workspace.write(&format!("cut/{name}"), bytes));
        let mut command = workspace.command(&format!("{arguments} --out cut --overwrite"));
        let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(time * moment / 16);
        child.kill().and(child.wait()).unwrap();
        workspace.succeed("eval cut/model.safetensors --data photos");
        if workspace.path("cut/next-checkpoint.safetensors").exists()
            || workspace.read("cut/checkpoint.safetensors") != old[1]
        {
            workspace.succeed(&format!("{arguments} --out cut --resume"));
            assert!(
                workspace.read("cut/model.safetensors")
                    == workspace.read("whole/model.safetensors")
            );
            resumed += 1;
        } else {
            assert!(workspace.read("cut/model.safetensors") == old[0]);
        }
    }
    println!("{resumed} of the 20 had a checkpoint");
}

#[test]
fn a_run_whose_folder_was_removed_leaves_the_next_one_there_alone() {
    let workspace = Workspace::new();
    let old =
        workspace::under_way(workspace.command(&format!("{SMALL_RUN} --epochs 100000 --json")));
    send(&old, &["STOP"]);
    std::thread::sleep(Duration::from_millis(50));
    std::fs::remove_dir_all(workspace.path("run")).unwrap();
    workspace.succeed(&format!("{SMALL_RUN} --epochs 1 --seed 1"));
    let files = || {
        let files = workspace.path("run").read_dir().unwrap().map(|entry| entry.unwrap().path());
        files
            .map(|path| (path.clone(), std::fs::read(path).unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = files();
    send(&old, &["CONT"]);
    let output = old.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("removed or replaced"), "{output:?}");
    assert!(files() == before);
}
