use std::path::PathBuf;

use mobigrad::Result;
use mobigrad::report::write_page;
use mobigrad::train::Record;

use crate::options::print;

/// Writes a run's report.html again, from what its folder holds.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mobigrad report run/")]
pub struct Arguments {
    /// The run folder
    run: PathBuf,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let record = Record::read(&self.run)?;
        let path = record.page_path().expect("it was read from a folder");
        write_page(&record, &path)?;
        print(&format!("The report is in {}\n", path.display()))
    }
}
