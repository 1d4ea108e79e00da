//! What is made to be shared or shown holds nothing of the user's machine, and obeys no name.

use crate::workspace::{CLASSES, Workspace};

/// A validation image under the wrong class, which is then among the mistakes.
fn with_a_mistake() -> Workspace {
    let workspace = Workspace::trained();
    let from = workspace.path(&format!("photos/val/{}/0.png", CLASSES[0]));
    std::fs::rename(from, workspace.path("photos/val/sky/odd.png")).unwrap();
    workspace
}

fn shared(workspace: &Workspace) -> [String; 2] {
    ["new/report.html", "new/record.json"]
        .map(|name| String::from_utf8(workspace.read(name)).unwrap())
}

#[test]
fn the_report_has_paths_from_the_data_s_root() {
    let workspace = with_a_mistake();
    let [data, weights, home] =
        ["photos", "run/model.safetensors", ""].map(|it| workspace.path(it).display().to_string());
    workspace.succeed(&format!("train --data {data} --weights {weights} --epochs 1 --out new"));
    assert!(
        shared(&workspace)
            .iter()
            .all(|text| text.contains("val/sky/odd.png") && !text.contains(&home))
    );

    let [_, record] = shared(&workspace);
    let first_version = (record.replace("\"format_version\":2", "\"format_version\":1"))
        .replace("\"val/", &format!("\"{data}/val/"))
        .replace("\"photos\"", &format!("\"{data}\""));
    workspace.write("new/record.json", first_version);
    workspace.succeed("report new");
    let [page, _] = shared(&workspace);
    assert!(page.contains("val/sky/odd.png") && !page.contains(&home));
}

#[test]
fn thumbnails_can_be_left_out_or_taken_out() {
    let workspace = with_a_mistake();
    // How a JPEG file starts, in base 64.
    let pictured = || shared(&workspace).map(|text| text.contains("/9j/"));
    let train =
        "train --data photos --weights run/model.safetensors --epochs 1 --out new --overwrite";
    for (arguments, expected) in [
        (&*format!("{train} --no-thumbnails"), false),
        (train, true),
        ("report new --no-thumbnails", false),
    ] {
        workspace.succeed(arguments);
        assert_eq!(pictured(), [expected; 2], "{arguments}");
    }
}

#[test]
fn no_escape_code_in_a_name_reaches_the_terminal() {
    let (workspace, name) = (Workspace::stored(), "\x1b[2J\u{9b}31m");
    workspace.write(&format!("photos/red/{name}.png"), workspace.read("photos/red/0.png"));
    workspace.write(&format!("photos/red/{name}broken.png"), "");
    let predict = "predict saved.safetensors photos";
    let commands = [
        predict,
        &format!("{predict} --csv"),
        &format!("{predict} --json"),
        "eval saved.safetensors --data photos",
        &format!("{predict} --{name}"),
    ];
    for arguments in commands {
        let output = workspace.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("31m") && !text.contains(['\x1b', '\u{9b}']), "{text:?}");
    }
}

#[test]
fn a_name_with_semicolons_is_quoted_in_csv() {
    let workspace = Workspace::stored();
    workspace.write("a;=1+1;.png", workspace.read("photos/red/0.png"));
    assert!(
        workspace
            .succeed("predict saved.safetensors a;=1+1;.png --csv")
            .contains("\n\"a;=1+1;.png\",1,")
    );
}
