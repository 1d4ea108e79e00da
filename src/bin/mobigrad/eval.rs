use std::path::PathBuf;

use mobigrad::Result;
use mobigrad::data::{Fingerprints, Loading, Scope, Source};
use mobigrad::model::{Classifier, Description};
use mobigrad::report::{Reporter, evaluation_text, findings_text, json_line, scope_text};
use mobigrad::train::{Evaluation, evaluate_in};

use crate::options::{Columns, Numbers, Reading, Threads, print, warn};

const EXAMPLES: &str = "\
Examples:
  mobigrad eval run/model.safetensors --data more-photos/
  mobigrad eval timm/mobilenetv2_100.ra_in1k --data list.csv --json";

/// Scores a model: accuracy, top-5, each class's precision and recall, and the confusion matrix.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A saved model, timm's weights beside their config.json, or a hub name
    model: PathBuf,
    /// Labelled images, as `train` takes them. Of split data, the test split is scored, or else the
    /// validation split [default: bundled Fashion-MNIST]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Score every image, of every split, and those that the model was trained on too
    #[arg(long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    numbers: Numbers,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    columns: Columns,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.threads.install(|| {
            let classifier = Classifier::open(&self.model)?.precision(self.numbers.precision);
            classifier.check_memory()?;
            let Description { classes, preprocessing, .. } = classifier.description();
            let open = |path| Source::open_with(path, &self.columns.layout());
            let mut source = self.data.as_ref().map_or_else(Source::fashion_mnist, open)?;
            let mut seen = None;
            if self.all {
                source = source.unsplit();
            } else {
                seen = Fingerprints::of_model(&self.model)?;
            }
            let has_fingerprints = seen.is_some();
            let loading = Loading { seen: seen.unwrap_or_default(), ..self.reading.loading() };
            let mut reporter = Reporter::new(self.json);
            let (images, findings, scope) =
                source.load_in_scope(classes, preprocessing, &loading, reporter.counting())?;
            let evaluation = evaluate_in(
                self.numbers.precision,
                classifier.model(),
                &images,
                classifier.batch(),
                reporter.counting(),
            )?;
            drop(reporter);
            warn(&findings_text(&findings));
            let line = match self.all {
                true => {
                    "Scored every image, whether or not the model was trained on it.".to_owned()
                }
                false => scope_text(&scope, has_fingerprints),
            };
            if !self.json {
                return print(&format!("{line}\n{}\n", evaluation_text(&evaluation)));
            }
            warn(&(line + "\n"));
            print(&(json_line(&Scores { evaluation, scope, has_fingerprints }) + "\n"))
        })
    }
}

#[derive(serde::Serialize)]
struct Scores {
    #[serde(flatten)]
    evaluation: Evaluation,
    #[serde(flatten)]
    scope: Scope,
    has_fingerprints: bool,
}
