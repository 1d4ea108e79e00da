//! The commands and files that the README and `docs/` show. Their Rust runs as doc tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use mobigrad::Runtime;
use mobigrad::model::{Architecture, save_weights};
use serde_json::Value;

use crate::workspace::Workspace;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A command that takes one of these flags gets this value for it, so that it ends quickly.
const SCALED_DOWN: [(&str, &str); 4] =
    [("--size", "32"), ("--epochs", "1"), ("--time", "1s"), ("--seconds", "0.01")];

/// Each page's path from the root, and its text.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut names: Vec<_> = docs.filter(|name| name.ends_with(".md")).collect();
    names.extend(["README.md", "CHANGELOG.md"].map(String::from));
    names.sort();
    let read = |name: String| {
        let text = fs::read_to_string(Path::new(ROOT).join(&name)).unwrap();
        (name, text)
    };
    names.into_iter().map(read).collect()
}

/// The code blocks in `language`.
fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = text.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(move |block| block.0.split(',').next() == Some(language)).map(|block| block.1)
}

/// The shell commands, without their comments and the brackets round what is optional.
fn commands(text: &str) -> Vec<Vec<String>> {
    let text = text.replace("\\\n", " ");
    let typed = blocks(&text, "console").flat_map(str::lines).filter_map(|x| x.strip_prefix("$ "));
    let words = |line: &str| {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        words.map(|word| word.trim_matches(['[', ']']).to_owned()).collect::<Vec<_>>()
    };
    let lines = blocks(&text, "sh").flat_map(str::lines).chain(typed);
    lines.map(words).filter(|words| !words.is_empty()).collect()
}

/// A folder with the files that the manual supposes. The hub's cache has random weights.
fn readers_folder() -> Workspace {
    let workspace = Workspace::trained();
    for name in ["more-photos", "a-folder", "flowers"] {
        symlink("photos", workspace.path(name)).unwrap();
    }
    symlink("photos/val/sky/1.jpg", workspace.path("new.jpg")).unwrap();
    for architecture in Architecture::built_in() {
        let Some(name) = architecture.pretrained() else { continue };
        let folder = workspace.path(&format!("hub/models--{}", name.replace('/', "--")));
        ["refs", "snapshots/0"]
            .iter()
            .try_for_each(|x| fs::create_dir_all(folder.join(x)))
            .unwrap();
        fs::write(folder.join("refs/main"), "0").unwrap();
        let network = architecture.build().unwrap();
        Runtime::new(0).initialize(&network).unwrap();
        save_weights(&network, folder.join("snapshots/0/model.safetensors")).unwrap();
    }
    workspace
}

/// `words`, which start with `mobigrad`, with the flags that make them quick.
fn scaled_down(mut words: Vec<String>, help: &str) -> Vec<String> {
    let is_float_export = words[1] == "export" && !words.iter().any(|word| word == "--int8");
    let takes = |flag: &str| help.contains(&format!("  {flag} ")) && !is_float_export;
    let mut added = Vec::new();
    for (flag, value) in SCALED_DOWN.into_iter().filter(|(flag, _)| takes(flag)) {
        if let Some(at) = words.iter().position(|word| word == flag) {
            words.drain(at..at + 2);
        }
        added.extend([flag, value]);
    }
    if takes("--shapes") && !words.iter().any(|word| word == "--op" || word == "--shapes") {
        added.extend(["--shapes", "stem"]);
    }
    if words[1] == "train" {
        words.retain(|word| word != "--resume" && word != "--overwrite");
        added.push("--overwrite");
    }
    let end = arguments_end(&words);
    words.splice(end..end, added.into_iter().map(String::from));
    words
}

fn arguments_end(words: &[String]) -> usize {
    words.iter().position(|word| word.starts_with(['>', '|', '&', ';'])).unwrap_or(words.len())
}

/// Commands under a launcher such as `mpirun` are parsed, and the others are run too.
#[test]
fn mobigrad_s_commands_work() {
    let (workspace, mut count) = (readers_folder(), 0);
    for (page, text) in pages() {
        for mut words in commands(&text).into_iter().filter(|words| words[0] != "cargo") {
            let is_ours = |word: &String| word.rsplit(['/', '(']).next() == Some("mobigrad");
            // Where a flag follows the binary's path, that is another program's argument.
            let is_command = |pair: &[String]| is_ours(&pair[0]) && !pair[1].starts_with('-');
            let Some(start) = words.windows(2).position(is_command) else { continue };
            if words[0] != "source" {
                let arguments = words[start + 1..arguments_end(&words)].join(" ");
                let help = workspace.succeed(&format!("{arguments} --help"));
                if start > 0 {
                    continue;
                }
                words = scaled_down(words, &help);
            }
            let script = format!("mobigrad() {{ \"$0\" \"$@\"; }}; {}", words.join(" "));
            let arguments = ["-o", "pipefail", "-c", &script, env!("CARGO_BIN_EXE_mobigrad")];
            let output = workspace.program("bash").args(arguments).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{page}: {}: {stderr}", words.join(" "));
            count += 1;
        }
    }
    assert!(count > 10, "only {count} commands were found");
}

/// Builds, benchmarks and Python are too slow to run here, or need more than Rust.
#[test]
fn other_commands_name_scripts_targets_and_features_that_exist() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(ROOT);
    let metadata: Value = serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "mobigrad")
        .unwrap();
    let has_target = |kind: &str, name: &str| {
        let mut targets = package["targets"].as_array().unwrap().iter();
        targets.any(|target| target["kind"][0] == kind && target["name"] == name)
    };
    for (page, text) in pages() {
        for words in commands(&text) {
            let is_our_cargo = words.iter().any(|word| word == "cargo")
                && !words.iter().any(|word| word == "--manifest-path");
            for (word, next) in words.iter().zip(words.iter().skip(1).map(Some).chain([None])) {
                let exists = match (word.split('/').next().unwrap(), next) {
                    ("--example" | "--test" | "--bench" | "--bin", Some(name)) if is_our_cargo => {
                        has_target(&word[2..], name)
                    }
                    ("--features", Some(names)) if is_our_cargo => {
                        names.split(',').all(|name| package["features"].get(name).is_some())
                    }
                    ("benches" | "examples" | "tests" | "tools" | ".ci", _) => {
                        Path::new(ROOT).join(word).exists()
                    }
                    _ => true,
                };
                assert!(exists, "{page}: {word} in {}", words.join(" "));
            }
        }
    }
}

#[test]
fn the_model_files_and_tables_train() {
    let workspace = Workspace::new();
    for (_, text) in pages() {
        for model in blocks(&text, "toml").filter(|block| block.contains("stages")) {
            fs::write(workspace.path("shown.toml"), model).unwrap();
            workspace.succeed("train --data photos --model shown.toml --epochs 1 --overwrite");
        }
        for table in blocks(&text, "csv") {
            for (row, index) in csv::Reader::from_reader(table.as_bytes()).into_records().zip(0..) {
                let path = workspace.path(&row.unwrap()[0]);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::copy(workspace.path(&format!("photos/train/sky/{}.jpg", 2 * index + 1)), path)
                    .unwrap();
            }
            fs::write(workspace.path("shown.csv"), table).unwrap();
            workspace.succeed("train --data shown.csv --model tiny.toml --epochs 1 --overwrite");
        }
    }
}

#[test]
fn every_page_with_rust_is_a_doc_test() {
    for (page, text) in pages() {
        let is_tested = include_str!("../../src/lib.rs").contains(&format!("\"../{page}\""));
        assert!(is_tested || blocks(&text, "rust").next().is_none(), "add {page} to src/lib.rs");
    }
}

#[test]
fn links_lead_to_files() {
    for (page, text) in pages() {
        let prose: String = text.split("\n```").step_by(2).collect();
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let path = Path::new(ROOT).join(&page).parent().unwrap().join(link);
            assert!(link.contains("://") || path.exists(), "{page}: {link}");
        }
    }
}
