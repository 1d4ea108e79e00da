//! Noticing a launcher without starting MPI, which takes time and which this build may lack.

/// The number of ranks in this process's job, if there are several.
pub(super) fn ranks() -> Option<usize> {
    let variable = |name| std::env::var(name).ok();
    if variable("MOBIGRAD_MPI").is_some_and(|value| value == "off") {
        return None;
    }
    // Open MPI's launcher; MPICH's and `srun --mpi=pmi2`; `srun --mpi=pmix`.
    let count = variable("OMPI_COMM_WORLD_SIZE")
        .or_else(|| variable("PMI_SIZE"))
        .or_else(|| variable("PMIX_RANK").and(variable("SLURM_STEP_NUM_TASKS")))?;
    count.parse().ok().filter(|&count| count > 1)
}
