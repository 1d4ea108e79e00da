//! The arguments that several subcommands take.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use mobigrad::data::Loading;
use mobigrad::model::{Architecture, Network};
use mobigrad::{Error, Result};

#[derive(clap::Args)]
pub struct Threads {
    /// Worker threads [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Threads {
    /// Takes `threads` where the user gave no number.
    pub fn or(&self, threads: Option<usize>) -> Self {
        Self { threads: self.threads.or(threads.and_then(|count| count.try_into().ok())) }
    }

    /// Runs `work` in a pool of this many threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, usize::from));
        pool.build().map_err(|cause| Error::Invalid(format!("--threads: {cause}")))?.install(work)
    }
}

#[derive(clap::Args)]
pub struct Reading {
    /// Leave out images that cannot be read, and name them, rather than stop
    #[arg(long)]
    skip_unreadable: bool,
    /// Memory for decoded images, in MB
    #[arg(long, value_name = "MB", default_value_t = Loading::default().memory_bytes >> 20)]
    cache: usize,
    /// A temporary file's size for the images past that, in MB. The rest are decoded each time
    #[arg(long, value_name = "MB", default_value_t = Loading::default().disk_bytes >> 20)]
    disk_cache: u64,
}

impl Reading {
    pub fn loading(&self) -> Loading {
        Loading {
            skip_unreadable: self.skip_unreadable,
            memory_bytes: self.cache.saturating_mul(1 << 20),
            disk_bytes: self.disk_cache.saturating_mul(1 << 20),
            ..Loading::default()
        }
    }
}

/// A model and the batch that it runs on.
#[derive(clap::Args)]
pub struct Workload {
    /// A name from `mobigrad models`, or a model file
    #[arg(long, value_name = "NAME|FILE")]
    model: PathBuf,
    /// The input's size: one side, or WIDTHxHEIGHT [default: the model's own]
    #[arg(long, value_parser = size)]
    size: Option<[usize; 2]>,
    /// Images in a batch
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    batch: u32,
}

impl Workload {
    /// The network, without values, and the shape of its input.
    pub fn build(&self) -> Result<(Network, [usize; 4])> {
        let architecture =
            self.size.into_iter().fold(Architecture::open(&self.model)?, Architecture::with_size);
        Ok((architecture.build()?, architecture.preprocessing().batch_shape(self.batch as usize)))
    }
}

/// `224` or `WIDTHxHEIGHT`, as rows and columns.
pub fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let (width, height) = text.split_once(['x', 'X']).unwrap_or((text, text));
    match [height, width].map(str::parse::<NonZeroUsize>) {
        [Ok(rows), Ok(columns)] => Ok([rows.get(), columns.get()]),
        _ => Err("give one side, such as 224, or the width and the height, such as 160x120"),
    }
}

/// Writes a command's result. A reader that has closed the pipe, as `head` does, has had enough.
pub fn print(text: &str) -> Result<()> {
    match std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()) {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        result => result.map_err(|cause| Error::file("standard output", cause)),
    }
}

/// Writes a report as one JSON object, or as text that has colour on a terminal.
pub fn print_report(
    report: &(impl serde::Serialize + std::fmt::Display),
    json: bool,
) -> Result<()> {
    if json {
        print(&(serde_json::to_string(report).expect("plain figures") + "\n"))
    } else {
        print(&format!("{report:#}\n"))
    }
}

pub fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
