use std::num::NonZeroUsize;
use std::path::PathBuf;

use mobigrad::model::Classifier;
use mobigrad::report::PredictionFormat;
use mobigrad::{Error, Result};

use crate::options::{Listing, Numbers, Threads, print, warn};

const EXAMPLES: &str = "\
Examples:
  mobigrad predict run/model.safetensors new.jpg a-folder/
  mobigrad predict timm/mobilenetv2_100.ra_in1k photos/ --top 1 --csv > labels.csv";

/// Gives the likeliest classes of images. It names a file that it cannot read, goes on, and fails
/// at the end.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A saved model, timm's weights beside their config.json, or a hub name
    model: PathBuf,
    /// Image files, folders of them, and CSV files that list them
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// Classes for each image
    #[arg(long, default_value = "5")]
    top: NonZeroUsize,
    /// Print a line of JSON for each image
    #[arg(long)]
    json: bool,
    /// Print CSV, with a row for each class
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    numbers: Numbers,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    listing: Listing,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let format = match (self.json, self.csv) {
            (true, _) => PredictionFormat::Json,
            (_, true) => PredictionFormat::Csv,
            _ => PredictionFormat::Table,
        };
        self.threads.install(|| {
            let classifier = Classifier::open(&self.model)?.precision(self.numbers.precision);
            let mut failures = 0;
            classifier.check_memory()?;
            print(format.heading())?;
            for result in
                classifier.predict_listed(&self.images, &self.listing.layout(), self.top.get())
            {
                match result {
                    Ok((path, top)) => print(&format.lines(&path, &top))?,
                    Err(error) => {
                        warn(&format!("error: {error}\n"));
                        failures += 1;
                    }
                }
            }
            match failures {
                0 => Ok(()),
                _ => Err(Error::Invalid(format!("{failures} of the paths could not be read"))),
            }
        })
    }
}
