use std::path::PathBuf;

use mobigrad::Result;
use mobigrad::data::Source;
use mobigrad::model::{Classifier, Description};
use mobigrad::report::{Reporter, evaluation_text, findings_text};
use mobigrad::train::{Event, evaluate};

use crate::options::{Reading, Threads, print};

const EXAMPLES: &str = "\
Examples:
  mobigrad eval run/model.safetensors --data more-photos/
  mobigrad eval timm/mobilenetv2_100.ra_in1k --data list.csv --json";

/// Scores a model: accuracy, top-5, each class's precision and recall, and the confusion matrix.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A saved model, or a hub name from `mobigrad models`
    model: PathBuf,
    /// Labelled images, as `train` takes them. Of split data, the test split is scored, or else the
    /// validation split [default: bundled Fashion-MNIST]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    reading: Reading,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let evaluation = self.threads.install(|| {
            let classifier = Classifier::open(&self.model)?;
            let Description { classes, preprocessing, .. } = classifier.description();
            let source = self.data.as_ref().map_or_else(Source::fashion_mnist, Source::open)?;
            let mut reporter = Reporter::new(self.json);
            let mut progress = |done, total| {
                reporter.show(Event::Loading { done, total });
                Ok(())
            };
            let (images, findings) = source.load_for_scoring(
                classes,
                preprocessing,
                &self.reading.loading(),
                &mut progress,
            )?;
            let evaluation = evaluate(classifier.model(), &images, classifier.batch(), progress);
            drop(reporter);
            eprint!("{}", findings_text(&findings));
            evaluation
        })?;
        let json = || serde_json::to_string(&evaluation).expect("it has no map");
        print(&(if self.json { json() } else { evaluation_text(&evaluation) } + "\n"))
    }
}
