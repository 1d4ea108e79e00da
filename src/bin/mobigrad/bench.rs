#[derive(clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub fn run(self) -> mobigrad::Result<()> {
        Err(mobigrad::Error::Invalid("not built yet".to_owned()))
    }
}
