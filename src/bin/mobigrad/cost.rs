use std::time::Duration;

use mobigrad::cost::Device;
use mobigrad::kernels::Machine;
use mobigrad::report::Estimate;
use mobigrad::{Precision, Result};

use crate::options::{Numbers, Threads, Workload, print_report};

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
    numbers: Numbers,
    #[command(flatten)]
    threads: Threads,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let (network, input) = self.workload.build()?;
        let precision = self.numbers.precision;
        let (device, operands) = match self.gflops.zip(self.gbps) {
            Some((gflops_per_s, gb_per_s)) => (Device { gflops_per_s, gb_per_s }, Precision::F32),
            None => {
                let measure = || Machine::measure_in(precision, Duration::from_millis(60));
                let operands =
                    if precision == Precision::F32 { precision } else { Precision::auto() };
                (self.threads.install(measure)?.device(), operands)
            }
        };
        let estimate = Estimate::in_precision(&network, input, device, [precision, operands])?;
        print_report(&estimate.with_footprints(network.architecture())?, self.json)
    }
}
