//! The timings behind `mobigrad bench`. They run on the current rayon pool.

mod kernels;
mod shapes;
mod step;

use std::time::{Duration, Instant};

pub use kernels::{KernelTiming, Workload, time_kernel};
pub use shapes::{KernelOp, KernelShape};
pub use step::{Step, StepTiming};

use crate::error::Result;

/// The median seconds of `work`, after two runs to warm up, over at least five runs and `budget`.
fn median_seconds(budget: Duration, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    work()?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < 5 || start.elapsed() < budget {
        let before = Instant::now();
        work()?;
        times.push(before.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// Fills `values` with numbers from -1 to 1.
fn fill_with_noise(values: &mut [f32], seed: u64) {
    use rand::{RngExt, SeedableRng};
    let mut rng = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(seed);
    values.fill_with(|| 2.0 * rng.random::<f32>() - 1.0);
}

/// The most memory that this process has had resident, in units of 2^20 bytes. Outside Linux it is
/// the memory resident now, which is close because buffer pools never shrink.
pub fn peak_rss_mb() -> f64 {
    let peak = crate::budget::status_bytes("VmHWM:");
    let resident = || {
        let (mut system, id) = (sysinfo::System::new(), sysinfo::get_current_pid().ok()?);
        system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[id]), false);
        Some(system.process(id)?.memory())
    };
    peak.or_else(resident).unwrap_or(0) as f64 / f64::from(1 << 20)
}
