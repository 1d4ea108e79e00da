use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use image::{Rgb, RgbImage};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

pub const CLASSES: [&str; 3] = ["=1+1", "green, \"leafy\"", "sky"];

pub const MODEL: &str = r#"
version = 1
classes = 3
activation = "relu"
stem = { channels = 8, stride = 2 }
stages = [{ block = "separable", channels = 16 }]
input = { channels = 3, size = 16, crop_fraction = 0.875 }
"#;

/// A folder with `tiny.toml`, and `photos/` in which each class has a colour.
pub struct Workspace(tempfile::TempDir);

impl Workspace {
    pub fn new() -> Self {
        let (workspace, mut rng) =
            (Self(tempfile::tempdir().unwrap()), Xoshiro256PlusPlus::seed_from_u64(0));
        std::fs::write(workspace.path("tiny.toml"), MODEL).unwrap();
        for (split, count) in [("train", 24), ("val", 6)] {
            for (class, name) in CLASSES.iter().enumerate() {
                let folder = workspace.path(&format!("photos/{split}/{name}"));
                std::fs::create_dir_all(&folder).unwrap();
                for index in 0..count {
                    let photo = RgbImage::from_fn(20 + 7 * index, 90 - index, |_, _| {
                        Rgb([0, 1, 2].map(|channel| {
                            rng.random_range(0..180) + 70 * u8::from(channel == class)
                        }))
                    });
                    photo
                        .save(
                            folder.join(format!("{index}.{}", ["png", "jpg"][index as usize % 2])),
                        )
                        .unwrap();
                }
            }
        }
        workspace
    }

    /// As [`Self::new`], with a model in `run/`.
    pub fn trained() -> Self {
        let workspace = Self::new();
        workspace.succeed("train --data photos --model tiny.toml --epochs 3 --batch 8");
        workspace
    }

    /// A copy of the files that 0.1.0 wrote, in place of the usual ones.
    pub fn stored() -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version1");
        for entry in walkdir::WalkDir::new(&from).into_iter().map(Result::unwrap) {
            let to = workspace.0.path().join(entry.path().strip_prefix(&from).unwrap());
            if entry.file_type().is_file() {
                std::fs::create_dir_all(to.parent().unwrap()).unwrap();
                std::fs::copy(entry.path(), to).unwrap();
            }
        }
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn save(&self, name: &str, image: impl Into<image::DynamicImage>) {
        self.write(name, "");
        image.into().save(self.path(name)).unwrap();
    }

    /// The one object that a command prints with `--json`, or the last of them.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        json_lines(self.succeed(&format!("{arguments} --json"))).pop().unwrap()
    }

    /// The binary with `arguments`, after the shell has run `prelude`.
    pub fn after(&self, prelude: &str, arguments: &str) -> Command {
        let mut command = self.program("sh");
        command.args([
            "-c",
            &format!("{prelude}; exec \"$0\" {arguments}"),
            env!("CARGO_BIN_EXE_mobigrad"),
        ]);
        command
    }

    /// A program to run here, with `hub/` as the hub's cache and no downloads.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.0.path());
        command.env("HF_HUB_CACHE", self.path("hub")).env("HF_HUB_OFFLINE", "1");
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_mobigrad"));
        command.args(arguments.split_whitespace());
        command
    }

    /// Its standard output and standard error, once it has ended with `code`.
    #[track_caller]
    pub fn run(&self, arguments: &str, code: i32) -> [String; 2] {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let texts = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "{arguments}: {texts:?}");
        texts
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> String {
        let [stdout, _] = self.run(arguments, 0);
        stdout
    }

    /// The message of a command that fails.
    #[track_caller]
    pub fn fail(&self, arguments: &str) -> String {
        let [_, stderr] = self.run(arguments, 1);
        stderr
    }
}

pub fn json_lines(text: impl AsRef<[u8]>) -> Vec<Value> {
    std::str::from_utf8(text.as_ref())
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A run of `tiny.toml` on `photos/`, as in [`Workspace::trained`].
pub const SMALL_RUN: &str = "train --data photos --model tiny.toml --batch 8";

/// Starts `command`, and returns once it has printed a line.
pub fn under_way(mut command: Command) -> std::process::Child {
    use std::io::BufRead;
    use std::process::Stdio;

    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::io::BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

/// Noise round a mid grey.
pub fn noise(rng: &mut Xoshiro256PlusPlus, width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |_, _| Rgb([(); 3].map(|()| rng.random_range(90..130))))
}
