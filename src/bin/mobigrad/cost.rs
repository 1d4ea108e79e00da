use std::time::Duration;

use mobigrad::Result;
use mobigrad::cost::Device;
use mobigrad::kernels::Machine;
use mobigrad::report::Estimate;

use crate::options::{Threads, Workload, print_report};

const EXAMPLES: &str = "\
Examples:
  mobigrad cost --model mobilenetv2_100 --size 160 --batch 64
  mobigrad cost --model my-net.toml --gflops 50 --gbps 8 --json";

/// Counts a model's arithmetic and predicts a training step's time and memory, and a device's needs.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// Predict for a device with this FMA peak, in GFLOP/s [default: measure this machine]
    #[arg(long, requires = "gbps", conflicts_with = "threads")]
    gflops: Option<f64>,
    /// That device's memory bandwidth, in GB/s
    #[arg(long, requires = "gflops")]
    gbps: Option<f64>,
    #[command(flatten)]
    threads: Threads,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let (network, input) = self.workload.build()?;
        let device = match self.gflops.zip(self.gbps) {
            Some((gflops_per_s, gb_per_s)) => Device { gflops_per_s, gb_per_s },
            None => self.threads.install(|| Machine::measure(Duration::from_millis(60)))?.device(),
        };
        let estimate = Estimate::new(&network, input, device)?;
        print_report(&estimate.with_footprints(network.architecture())?, self.json)
    }
}
