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
    /// Take the pictures of the data out of report.html and record.json
    #[arg(long)]
    no_thumbnails: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let mut record = Record::read(&self.run)?;
        if self.no_thumbnails {
            record.leave_out_thumbnails();
            record.save()?;
        }
        let path = record.page_path().expect("it was read from a folder");
        write_page(&record, &path)?;
        print(&format!(
            "The report is in {}\n",
            path.display().to_string().replace(char::is_control, "?")
        ))
    }
}
