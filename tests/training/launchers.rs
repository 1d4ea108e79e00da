//! A build that has no MPI, started as `mpirun` would start it.
#![cfg(all(feature = "cli", not(feature = "mpi")))]

use std::process::Command;

#[test]
fn one_of_several_ranks_says_so_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let train = |variables: &[(&str, &str)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mobigrad"));
        command.args(["train", "--data", "missing"]).envs(variables.iter().copied());
        let output = command.current_dir(folder.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let slurm = [("PMIX_RANK", "1"), ("SLURM_STEP_NUM_TASKS", "4")];
    for several in [&[("OMPI_COMM_WORLD_SIZE", "2")][..], &[("PMI_SIZE", "2")], &slurm] {
        assert!(train(several).contains("--features mpi"));
        assert!(train(&[several, &[("MOBIGRAD_MPI", "off")]].concat()).contains("missing"));
    }
    assert!(train(&[("OMPI_COMM_WORLD_SIZE", "1")]).contains("missing"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
