//! Which ranks share a machine and its cores.

use sysinfo::System;
use xxhash_rust::xxh3::xxh3_64;

use super::Ranks;
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// The ranks on this machine.
    pub neighbours: usize,
    /// This rank's part of the cores that it may run on.
    pub threads: usize,
    pub idle_cores: usize,
    shares_cores: bool,
}

impl Placement {
    pub fn among(ranks: Ranks) -> Result<Self> {
        // Where this file is missing, so is binding, and all ranks of a machine share its cores.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:"));
        let key = |text: &str| (xxh3_64(text.as_bytes()) >> 12) as f64;
        // Machines that were set up from one image can have one name.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let own = [
            key(&boot.or_else(System::host_name).unwrap_or_default()),
            key(cores.unwrap_or_default()),
        ];
        let mut all = vec![[0.0; 2]; ranks.count()];
        all[ranks.index()] = own;
        ranks.add_up(all.as_flattened_mut())?;

        let neighbours = all.iter().filter(|[machine, _]| *machine == own[0]).count();
        let sharers = all.iter().filter(|&&place| place == own).count();
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (allowed / sharers).max(1);
        let is_bound = std::env::var_os("OMPI_MCA_orte_bound_at_launch").is_some();
        let cores = System::physical_core_count().filter(|_| is_bound).unwrap_or(0);
        let idle_cores = cores.saturating_sub(neighbours * threads);
        Ok(Self { neighbours, threads, idle_cores, shares_cores: sharers > 1 })
    }

    /// Keeps rayon from starting a thread for each core in every rank, unless the user has chosen.
    pub fn size_global_pool(self) {
        if self.shares_cores && std::env::var_os("RAYON_NUM_THREADS").is_none() {
            // It fails if the program has already made the pool, which then stands.
            let _ = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build_global();
        }
    }
}
