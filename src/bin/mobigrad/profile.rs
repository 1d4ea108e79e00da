use std::time::Duration;

use mobigrad::kernels::Machine;
use mobigrad::report::{Profile, Scaling};
use mobigrad::{Result, Runtime};

use crate::options::{Numbers, Threads, Workload, print_report, seconds};

const EXAMPLES: &str = "\
Examples:
  mobigrad profile --model mobilenetv2_100 --size 160
  mobigrad profile --model mobilenetv2_100 --cores 16 --gbps 80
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
    /// Predict a step on this many cores instead
    #[arg(long, value_name = "N")]
    cores: Option<usize>,
    /// The memory bandwidth that those cores share, in GB/s [default: this machine's]
    #[arg(long, requires = "cores")]
    gbps: Option<f64>,
    /// How long to run. It times seven steps at least
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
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
        let runtime = Runtime::new(0).precision(precision);
        let runtime = if self.unfused { runtime.unfused() } else { runtime };
        let device =
            || Machine::measure_in(precision, Duration::from_millis(100)).map(|it| it.device());
        self.threads.install(|| {
            runtime.initialize(&network)?;
            let Some(cores) = self.cores else {
                let profile = Profile::measure(&runtime, &network, input, device()?, self.seconds)?;
                return print_report(&profile, self.json);
            };
            let gbps = self.gbps.map_or_else(|| device().map(|device| device.gb_per_s), Ok)?;
            let scaling = Scaling::predict(&runtime, &network, input, (cores, gbps), self.seconds)?;
            print_report(&scaling, self.json)
        })
    }
}
