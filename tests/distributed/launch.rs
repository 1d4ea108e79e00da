use std::marker::PhantomData;
use std::path::Path;
use std::process::Command;

use mobigrad::Ranks;
use serde::Serialize;
use serde::de::DeserializeOwned;

const FOLDER: &str = "MOBIGRAD_TEST_FOLDER";
const CASE: &str = "MOBIGRAD_TEST_CASE";

/// `mpirun` for `count` ranks that talk over TCP on loopback. It ends a job that hangs.
pub fn mpirun(count: usize) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["-n", &count.to_string(), "--oversubscribe", "--bind-to", "none"]);
    command.args(["--timeout", "300", "--allow-run-as-root", "--stdin", "none"]);
    let loopback = if cfg!(target_os = "macos") { "lo0" } else { "lo" };
    command.envs([
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_btl_tcp_if_include", loopback),
        ("OMPI_MCA_oob_tcp_if_include", loopback),
    ]);
    command
}

/// The part of a test that ranks run. They are copies of this binary, which run that test alone.
pub struct Program<T> {
    folder: tempfile::TempDir,
    result: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Program<T> {
    /// In a rank, runs `work` and exits. It gets the case, and a folder that lasts between launches.
    pub fn new(work: impl FnOnce(Ranks, &str, &Path) -> T) -> Self {
        let (Ok(folder), Ok(case)) = (std::env::var(FOLDER), std::env::var(CASE)) else {
            return Self { folder: tempfile::tempdir().unwrap(), result: PhantomData };
        };
        let (ranks, folder) = (Ranks::current().unwrap(), Path::new(&folder));
        let result = serde_json::to_vec(&work(ranks, &case, folder)).unwrap();
        std::fs::write(folder.join(ranks.index().to_string()), result).unwrap();
        std::process::exit(0)
    }

    /// The result of each of `count` ranks.
    pub fn on(&self, count: usize, case: &str) -> Vec<T> {
        let mut command = mpirun(count);
        command.arg(std::env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
        let output = command.env(FOLDER, self.folder.path()).env(CASE, case).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let result = |rank: usize| {
            let path = self.folder.path().join(rank.to_string());
            let bytes = std::fs::read(&path).unwrap();
            std::fs::remove_file(path).unwrap();
            serde_json::from_slice(&bytes).unwrap()
        };
        (0..count).map(result).collect()
    }
}
