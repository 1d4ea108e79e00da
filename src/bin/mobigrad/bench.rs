use std::time::{Duration, Instant};

use clap::{Args, Subcommand, ValueEnum};
use mobigrad::bench::{KernelOp, KernelShape, Step, time_kernel};
use mobigrad::kernels::{Machine, Padding};
use mobigrad::{Error, Precision, Result, Runtime};

use crate::options::{Numbers, Threads, Workload, print, seconds};

/// Time this machine, the kernels or a whole step
#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    what: What,
}

#[derive(Args)]
struct Timing {
    #[command(flatten)]
    threads: Threads,
    /// How long each timing runs [default: 0.5 for a probe, 0.6 for a kernel, 3 for a step]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// Print JSON lines
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum What {
    /// Measure the FMA peak and the memory bandwidth, which are the roofline
    Machine {
        #[command(flatten)]
        numbers: Numbers,
        #[command(flatten)]
        timing: Timing,
    },
    /// Time the kernels on the standard shapes, or on one of yours
    #[command(
        after_help = "Example:\n  mobigrad bench kernels --op depthwise --input 32x28x28x120 --window 5 --stride 2"
    )]
    Kernels(Kernels),
    /// Time a training step: forward, loss, backward and SGD with momentum
    #[command(
        after_help = "Example:\n  mobigrad bench step --model mobilenetv2_100 --size 224 --batch 32"
    )]
    Step {
        #[command(flatten)]
        workload: Workload,
        /// Time inference instead: forward and loss
        #[arg(long)]
        infer: bool,
        #[command(flatten)]
        numbers: Numbers,
        #[command(flatten)]
        timing: Timing,
    },
}

#[derive(Args)]
struct Kernels {
    /// Only these standard shapes, such as conv1,stem
    #[arg(long, value_delimiter = ',', conflicts_with = "op")]
    shapes: Vec<String>,
    /// The kernels to time on a shape of your own
    #[arg(long, requires = "input")]
    op: Option<Op>,
    /// Batch x rows x columns x channels
    #[arg(long, requires = "op", value_name = "NxHxWxC", value_parser = parse_input)]
    input: Option<[usize; 4]>,
    /// The side of the window
    #[arg(long, requires = "op", default_value_t = 3)]
    window: usize,
    /// The stride along both axes
    #[arg(long, requires = "op", default_value_t = 1)]
    stride: usize,
    /// The padding
    #[arg(long, requires = "op", default_value = "same", ignore_case = true)]
    padding: Pad,
    /// A depthwise convolution's output channels for each input channel [default: 1]
    #[arg(long, requires = "op", conflicts_with = "out_channels")]
    multiplier: Option<usize>,
    /// A dense convolution's output channels
    #[arg(long, requires = "op", required_if_eq("op", "conv"))]
    out_channels: Option<usize>,
    #[command(flatten)]
    timing: Timing,
}

#[derive(Clone, Copy, ValueEnum)]
enum Op {
    Depthwise,
    Conv,
    MaxPool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Pad {
    Same,
    Valid,
}

fn parse_input(text: &str) -> Result<[usize; 4], &'static str> {
    let sizes: Option<Vec<usize>> = text.split(['x', 'X']).map(|size| size.parse().ok()).collect();
    sizes.and_then(|sizes| sizes.try_into().ok()).ok_or("give four sizes, such as 32x28x28x120")
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        match &self.what {
            What::Machine { numbers, timing } => {
                timing.threads.install(|| timing.machine(numbers.precision))
            }
            What::Kernels(kernels) => {
                kernels.timing.threads.install(|| kernels.timing.kernels(kernels.shapes()?))
            }
            What::Step { workload, infer, numbers, timing } => {
                timing.threads.install(|| timing.step(workload, *infer, numbers.precision, start))
            }
        }
    }
}

impl Timing {
    fn budget(&self, default_ms: u64) -> Duration {
        self.seconds.unwrap_or(Duration::from_millis(default_ms))
    }

    fn print(&self, json: &impl serde::Serialize, text: std::fmt::Arguments) -> Result<()> {
        let line = if self.json {
            serde_json::to_string(json).expect("plain figures")
        } else {
            text.to_string()
        };
        print(&format!("{line}\n"))
    }

    fn step(
        &self,
        workload: &Workload,
        infer: bool,
        precision: Precision,
        start: Instant,
    ) -> Result<()> {
        let ((network, input), runtime) = (workload.build()?, Runtime::new(0).precision(precision));
        runtime.initialize(&network)?;
        let mut step =
            if infer { Step::inference } else { Step::training }(&runtime, &network, input)?;
        let timing = step.measure(start, self.budget(3000))?;
        let (rate, ms, gflops, mb) =
            (timing.images_per_s, 1e3 * timing.step_s, timing.gflops_per_s, timing.peak_rss_mb);
        self.print(
            &timing,
            format_args!(
                "{rate:.1} images/s, {ms:.2} ms a step, {gflops:.0} GFLOP/s, peak memory {mb:.0} MB"
            ),
        )
    }

    fn machine(&self, precision: Precision) -> Result<()> {
        let machine = Machine::measure_in(precision, self.budget(500))?;
        self.print(&machine, format_args!("{}", describe(&machine)))
    }

    fn kernels(&self, shapes: Vec<KernelShape>) -> Result<()> {
        // JSON lines leave the roofline to `bench machine`, so a script pays for it once.
        let machine =
            (!self.json).then(|| Machine::measure(Duration::from_millis(200))).transpose()?;
        let width = shapes.iter().map(|shape| shape.name.len()).max().unwrap_or(0).max(5);
        if let Some(machine) = &machine {
            let titles = "pass                   ms  GFLOP/s    GB/s  of roofline";
            self.print(&(), format_args!("{}\n\n{:width$}  {titles}", describe(machine), "shape"))?;
        }
        for shape in &shapes {
            for timing in time_kernel(shape, self.budget(600))? {
                let share = machine
                    .as_ref()
                    .map_or(0.0, |machine| 100.0 * timing.roofline_share(&machine.device()));
                let (name, pass, ms) = (&shape.name, timing.pass.name(), timing.ms);
                let (gflops, gb) = (timing.gflops_per_s, timing.gb_per_s);
                self.print(
                    &timing,
                    format_args!(
                        "{name:width$}  {pass:15} {ms:9.3} {gflops:8.1} {gb:7.1} {share:11.0}%"
                    ),
                )?;
            }
        }
        Ok(())
    }
}

fn describe(machine: &Machine) -> String {
    let Machine { simd, threads, fma_gflops_per_s, read_gb_per_s, memory_gb_per_s } = machine;
    format!(
        "{simd}, threads: {threads}, FMA peak: {fma_gflops_per_s:.0} GFLOP/s, read: {read_gb_per_s:.1} GB/s, copy: {memory_gb_per_s:.1} GB/s"
    )
}

impl Kernels {
    fn shapes(&self) -> Result<Vec<KernelShape>> {
        let (Some(op), Some(input)) = (self.op, self.input) else {
            let standard = KernelShape::standard();
            let named = |name: &String| {
                standard.iter().find(|shape| shape.name == *name).cloned().ok_or_else(|| {
                    let names: Vec<_> = standard.iter().map(|shape| &*shape.name).collect();
                    Error::Invalid(format!("there is no shape {name:?}, only {}", names.join(", ")))
                })
            };
            return if self.shapes.is_empty() {
                Ok(standard)
            } else {
                self.shapes.iter().map(named).collect()
            };
        };
        let op = match (op, self.multiplier, self.out_channels) {
            (Op::Depthwise, multiplier, None) => {
                KernelOp::Depthwise { multiplier: multiplier.unwrap_or(1) }
            }
            (Op::Conv, None, Some(out_channels)) => KernelOp::Conv { out_channels },
            (Op::MaxPool, None, None) => KernelOp::MaxPool,
            _ => {
                return Err(Error::Invalid(
                    "--multiplier goes with --op depthwise, and --out-channels with --op conv"
                        .into(),
                ));
            }
        };
        let padding = match self.padding {
            Pad::Same => Padding::Same,
            Pad::Valid => Padding::Valid,
        };
        let name = input.map(|size| size.to_string()).join("x");
        Ok(vec![KernelShape { name, op, input, window: self.window, stride: self.stride, padding }])
    }
}
