//! `mpirun mobigrad train`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::launch::mpirun;
use crate::workspace::{Workspace, json_lines};

const TRAIN: &str = "train --data photos --model tiny.toml --batch 8 --json";

/// Each rank leaves its process id in `pid.RANK`.
fn train(workspace: &Workspace, count: usize, arguments: &str) -> Command {
    let script = format!("echo $$ > pid.$OMPI_COMM_WORLD_RANK; exec \"$0\" {TRAIN} {arguments}");
    let mut command = mpirun(count);
    command.args(["sh", "-c", &script, env!("CARGO_BIN_EXE_mobigrad")]);
    command.current_dir(workspace.path(""));
    command
}

/// Its standard output and standard error.
#[track_caller]
fn run(mut command: Command, succeeds: bool) -> [String; 2] {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.success(), succeeds, "{texts:?}");
    texts
}

#[test]
fn rank_zero_alone_prints_and_one_process_can_go_on_from_its_folder() {
    let workspace = Workspace::new();
    let [lines, text] = run(train(&workspace, 2, "--epochs 3"), true);
    let epochs = json_lines(lines);
    assert_eq!(epochs, json_lines(workspace.read("run/metrics.jsonl")));
    assert!(epochs.len() == 3 && epochs.iter().all(|epoch| epoch["ranks"] == 2));
    assert_eq!(text.matches("The model is in").count(), 1, "{text}");
    assert!(!text.contains('\x1b'), "{text:?}");
    // The checkpoint has a checksum of the pixels, so the ranks decoded what one process does.
    let model = workspace.read("run/model.safetensors");
    workspace.succeed(&format!("{TRAIN} --epochs 3 --resume"));
    // With no cache, each rank decodes its share of every batch, to the same effect.
    run(train(&workspace, 2, "--epochs 3 --cache 0 --disk-cache 0 --overwrite"), true);
    assert!(workspace.read("run/model.safetensors") == model);
}

#[test]
fn a_bad_file_ends_the_job_with_one_message_whichever_rank_meets_it() {
    let workspace = Workspace::new();
    // Neighbours in the list go to different ranks.
    for name in ["10.png", "11.jpg"] {
        std::fs::write(workspace.path(&format!("photos/train/sky/{name}")), "not an image")
            .unwrap();
    }
    let [_, text] = run(train(&workspace, 2, "--epochs 1"), false);
    for words in ["2 of the images cannot be read", "sky/10.png", "sky/11.jpg"] {
        assert_eq!(text.matches(words).count(), 1, "{text}");
    }
    run(train(&workspace, 2, "--epochs 1 --skip-unreadable"), true);
    let [_, text] = run(train(&workspace, 2, "--epochs 1"), false);
    assert_eq!(text.matches("holds a run").count(), 1, "{text}");
}

#[test]
fn a_killed_rank_ends_the_job_and_resuming_gives_the_same_bits() {
    let (workspace, arguments) = (Workspace::new(), "--epochs 40 --resume --out");
    for rank in [1, 0] {
        let mut command = train(&workspace, 2, &format!("{arguments} cut"));
        let mut job = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        let mut kill = Command::new("sh");
        kill.args(["-c", &format!("kill -s KILL $(cat pid.{rank})")]);
        assert!(kill.current_dir(workspace.path("")).status().unwrap().success());
        lines.for_each(drop);
        let output = job.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains(&format!("rank {rank}")), "{text}");
    }
    let [cut, whole] = ["cut", "whole"].map(|out| {
        run(train(&workspace, 2, &format!("{arguments} {out}")), true);
        let epochs = json_lines(workspace.read(&format!("{out}/metrics.jsonl")));
        let losses: Vec<_> = epochs.iter().map(|epoch| epoch["val_loss"].clone()).collect();
        (losses, workspace.read(&format!("{out}/model.safetensors")))
    });
    assert!(cut.0.len() == 40 && cut == whole);
}
