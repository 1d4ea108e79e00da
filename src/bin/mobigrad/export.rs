use std::path::{Path, PathBuf};
use std::time::Duration;

use mobigrad::data::{Fingerprints, Loading, Source};
use mobigrad::model::{Classifier, Format, Int8Model, Quantizing, Tflite, export_onnx};
use mobigrad::report::{Exported, ExportedFile, Reporter, findings_text};
use mobigrad::{Error, Result};

use crate::options::{Columns, Reading, Threads, duration, print_report, warn};

const EXAMPLES: &str = "\
Examples:
  mobigrad export run/model.safetensors --onnx model.onnx
  mobigrad export run/model.safetensors --tflite model.tflite --int8 --data photos/
  mobigrad export run/model.safetensors --c-array model.h --int8 --data photos/";

/// Writes a model as ONNX, as TFLite or as C source, in float or in int8.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("file").required(true).multiple(true))]
pub struct Arguments {
    /// A saved model, timm's weights beside their config.json, or a hub name
    model: PathBuf,
    /// Write ONNX, which takes NCHW pixels from 0 to 1 and gives logits
    #[arg(long, value_name = "FILE", group = "file")]
    onnx: Option<PathBuf>,
    /// Write TFLite, which takes one NHWC image
    #[arg(long, value_name = "FILE", group = "file")]
    tflite: Option<PathBuf>,
    /// Write the TFLite model as C source for TFLite Micro, with its ops and an arena size
    #[arg(long, value_name = "FILE", group = "file")]
    c_array: Option<PathBuf>,
    /// Quantise to int8, and score the result beside the float model
    #[arg(long, requires = "data")]
    int8: bool,
    /// The images that the model was trained on, as `train` takes them, or others like them. They need
    /// no labels
    #[arg(long, value_name = "PATH", requires = "int8")]
    data: Option<PathBuf>,
    /// Stop training the int8 model after this long, such as 90s or 10m [default: when it stops helping]
    #[arg(long, value_parser = duration, requires = "int8")]
    time: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    columns: Columns,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let files = [
            (Format::Onnx, &self.onnx),
            (Format::Tflite, &self.tflite),
            (Format::CArray, &self.c_array),
        ];
        let files = Vec::from_iter(
            files.into_iter().filter_map(|(format, path)| Some((format, path.as_ref()?))),
        );
        for (place, &(format, path)) in files.iter().enumerate() {
            if files[..place].iter().any(|earlier| earlier.1 == path) {
                return Err(Error::file(path, "is named for two formats: give each its own file"));
            }
            format.check_destination(path)?;
        }
        let mut exported = self.threads.install(|| {
            let classifier = Classifier::open(&self.model)?;
            match &self.data {
                Some(data) => self.int8(&classifier, data),
                None => self.float(&classifier),
            }
        })?;
        for (_, path) in files {
            let bytes = path.metadata().map_err(|cause| Error::in_file(path, cause))?.len();
            exported.files.push(ExportedFile { path: path.clone(), bytes });
        }
        print_report(&exported, self.json)
    }

    fn float(&self, classifier: &Classifier) -> Result<Exported> {
        let (model, description, mut exported) =
            (classifier.model(), classifier.description(), Exported::default());
        if self.tflite.is_some() || self.c_array.is_some() {
            self.save(&Tflite::new(model, description)?, &mut exported)?;
        }
        self.onnx.iter().try_for_each(|path| export_onnx(model, description, path))?;
        Ok(exported)
    }

    fn int8(&self, classifier: &Classifier, data: &Path) -> Result<Exported> {
        classifier.check_memory()?;
        let (description, mut exported) = (classifier.description(), Exported::default());
        let (seen, mut reporter) = (Fingerprints::of_model(&self.model)?, Reporter::new(true));
        exported.has_fingerprints = seen.is_some();
        let loading = Loading { seen: seen.unwrap_or_default(), ..self.reading.loading() };
        let source = Source::open_maybe_unlabelled(data, &self.columns.layout())?;
        let data = source.load_for_quantizing(description, &loading, reporter.counting())?;
        let settings = Quantizing { time_budget: self.time, ..Quantizing::default() };
        let int8 = Int8Model::new(
            classifier.model(),
            description,
            &data.calibration,
            &settings,
            |event| reporter.show(event),
        )?;
        exported.comparison = Some(int8.compare(&data.scoring, reporter.counting())?);
        exported.scope = Some(data.scope);
        drop(reporter);
        warn(&findings_text(&data.findings));
        self.save(&int8.tflite()?, &mut exported)?;
        self.onnx.iter().try_for_each(|path| int8.export_onnx(path))?;
        Ok(exported)
    }

    fn save(&self, tflite: &Tflite, exported: &mut Exported) -> Result<()> {
        exported.footprint = Some(tflite.footprint());
        self.c_array.iter().try_for_each(|path| tflite.save_c_array(path))?;
        self.tflite.iter().try_for_each(|path| tflite.save(path))
    }
}
