use std::time::Duration;

use mobigrad::kernels::Machine;
use mobigrad::report::Profile;
use mobigrad::{Result, Runtime};

use crate::options::{Threads, Workload, print_report, seconds};

const EXAMPLES: &str = "\
Examples:
  mobigrad profile --model mobilenetv2_100 --size 160
  mobigrad profile --model my-net.toml --unfused --json";

/// Times a few training steps, and holds each kernel and layer against this machine's roofline.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// Time each op and pass alone, which is slower
    #[arg(long)]
    unfused: bool,
    /// How long to run. It times seven steps at least
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    threads: Threads,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let (network, input) = self.workload.build()?;
        let runtime = if self.unfused { Runtime::new(0).unfused() } else { Runtime::new(0) };
        let profile = self.threads.install(|| {
            let device = Machine::measure(Duration::from_millis(100))?.device();
            runtime.initialize(&network)?;
            Profile::measure(&runtime, &network, input, device, self.seconds)
        })?;
        print_report(&profile, self.json)
    }
}
