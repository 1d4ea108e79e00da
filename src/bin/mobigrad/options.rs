//! The arguments that several subcommands take.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use mobigrad::data::{Loading, TableLayout};
use mobigrad::model::{Architecture, Description, Network};
use mobigrad::{Error, Precision, Result};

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
pub struct Numbers {
    /// The format of the images between layers: f32, bf16, or auto for the faster on this CPU
    #[arg(long, value_name = "FORMAT", default_value = "f32")]
    pub precision: Precision,
}

#[derive(clap::Args)]
pub struct Reading {
    /// Leave out images that cannot be read, and name them, rather than stop
    #[arg(long)]
    skip_unreadable: bool,
    /// The most memory for decoded images, in MB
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

/// Where a table has its images.
#[derive(clap::Args)]
pub struct Listing {
    /// The table's column of paths, file names or ids [default: the one that can be]
    #[arg(long, value_name = "NAME")]
    path_column: Option<String>,
    /// The folder with the table's images [default: look under the table's own]
    #[arg(long = "images", id = "image_folder", value_name = "DIR")]
    images: Option<PathBuf>,
}

impl Listing {
    pub fn layout(&self) -> TableLayout {
        TableLayout {
            path_column: self.path_column.clone(),
            images: self.images.clone(),
            ..TableLayout::default()
        }
    }
}

/// Where a table has its images, labels and splits.
#[derive(clap::Args)]
pub struct Columns {
    #[command(flatten)]
    listing: Listing,
    /// The table's column of labels, or its one-hot columns as a,b,c [default: the one that can be]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// The table's column of splits, or none [default: one that plainly is]
    #[arg(long, value_name = "NAME")]
    split_column: Option<String>,
}

impl Columns {
    pub fn layout(&self) -> TableLayout {
        let (label_column, split_column) = (self.label_column.clone(), self.split_column.clone());
        TableLayout { label_column, split_column, ..self.listing.layout() }
    }
}

/// A model and the batch that it runs on.
#[derive(clap::Args)]
pub struct Workload {
    /// A name from `mobigrad models`, a model file, a saved model or a hub name
    #[arg(long, value_name = "NAME|FILE")]
    model: PathBuf,
    /// The input's size: one side, or WIDTHxHEIGHT [default: the model's own]
    #[arg(long, value_parser = size)]
    size: Option<[usize; 2]>,
    /// The width multiplier [default: the model's own]
    #[arg(long, value_parser = positive)]
    width: Option<f64>,
    /// End the model after this block or stage, such as blocks.3.1
    #[arg(long, value_name = "BLOCK")]
    cut_after: Option<String>,
    /// The number of classes [default: the model's own]
    #[arg(long)]
    classes: Option<usize>,
    /// Images in a batch
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    batch: u32,
}

impl Workload {
    /// The network, without values, and the shape of its input.
    pub fn build(&self) -> Result<(Network, [usize; 4])> {
        let mut architecture = match Description::read(&self.model) {
            Ok(saved) => saved.and_then(|saved| saved.architecture).ok_or_else(|| {
                Error::file(
                    &self.model,
                    "holds no architecture: it is weights alone, or a hand-written model",
                )
            })?,
            Err(error) if self.model.extension().is_some_and(|end| end == "safetensors") => {
                return Err(error);
            }
            Err(_) => Architecture::open(&self.model)?,
        };
        architecture = self.size.into_iter().fold(architecture, Architecture::with_size);
        architecture = self.width.into_iter().fold(architecture, Architecture::with_width);
        architecture = self.classes.into_iter().fold(architecture, Architecture::with_classes);
        architecture = self
            .cut_after
            .as_deref()
            .into_iter()
            .try_fold(architecture, Architecture::cut_after)?;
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
        result => result.map_err(|cause| Error::in_file("standard output", cause)),
    }
}

/// Writes to standard error. If that is full or closed, there is nowhere left to say so.
pub fn warn(text: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

/// Writes a report as one JSON object, or as text that has colour on a terminal.
pub fn print_report(
    report: &(impl serde::Serialize + std::fmt::Display),
    json: bool,
) -> Result<()> {
    if json {
        print(&(mobigrad::report::json_line(report) + "\n"))
    } else {
        print(&format!("{report:#}\n"))
    }
}

pub fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| *value > 0.0 && value.is_finite())
        .ok_or("give a number above 0")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let mut units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)].into_iter();
    let seconds =
        units.find_map(|(unit, seconds)| Some(seconds * positive(text.strip_suffix(unit)?).ok()?));
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a time such as 90s, 10m or 2h")
}
