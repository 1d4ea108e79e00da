//! The wrong file in the right place.

use crate::workspace::Workspace;

#[test]
fn the_message_says_what_would_work() {
    let workspace = Workspace::stored();
    std::fs::write(workspace.path("empty"), "").unwrap();
    std::fs::write(workspace.path("cut"), &workspace.read("saved.safetensors")[..99]).unwrap();
    for (arguments, words) in [
        ("predict run photos", "run: is a folder: give a file, such as a run's model.safetensors"),
        ("predict run/checkpoint.safetensors photos", "saved model is its model.safetensors"),
        ("predict mobilenetv2_100 photos", "timm/mobilenetv2_100.ra_in1k"),
        ("predict empty photos", "only 0 bytes"),
        ("predict cut photos", "99 bytes, and ends within its header"),
        ("train --model saved.safetensors", "A model is a TOML file, or one of"),
        ("train --data photos/red/0.png", "a folder, or a CSV file"),
    ] {
        let message = workspace.fail(arguments);
        assert!(message.contains(words), "{arguments}: {message}");
    }
}

#[test]
fn export_never_replaces_weights_whatever_their_name() {
    let workspace = Workspace::stored();
    std::fs::copy(workspace.path("saved.safetensors"), workspace.path("model.bin")).unwrap();
    assert!(workspace.fail("export model.bin --onnx model.bin").contains("would be lost"));
    assert_eq!(workspace.read("model.bin"), workspace.read("saved.safetensors"));
}

#[cfg(unix)]
#[test]
fn export_replaces_neither_a_link_nor_a_pipe() {
    let workspace = Workspace::stored();
    std::fs::write(workspace.path("real.onnx"), "").unwrap();
    std::os::unix::fs::symlink("real.onnx", workspace.path("latest.onnx")).unwrap();
    workspace.succeed("export saved.safetensors --onnx latest.onnx");
    assert!(workspace.path("latest.onnx").is_symlink() && !workspace.read("real.onnx").is_empty());

    assert!(workspace.program("mkfifo").arg("pipe").status().unwrap().success());
    assert!(workspace.fail("export saved.safetensors --onnx pipe").contains("pipe or device"));
    assert!(!workspace.path("pipe").is_file());
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let workspace = Workspace::stored();
    for arguments in ["models", "predict saved.safetensors photos"] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = workspace.command(arguments).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
