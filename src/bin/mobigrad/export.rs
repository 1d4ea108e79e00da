use std::path::PathBuf;

use mobigrad::Result;
use mobigrad::model::{Classifier, export_onnx};

const EXAMPLES: &str = "\
Examples:
  mobigrad export run/model.safetensors --onnx model.onnx
  mobigrad export timm/mobilenetv2_100.ra_in1k --onnx imagenet.onnx";

/// Writes a model as ONNX. It takes NCHW floats from 0 to 1 and gives logits.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A saved model, timm's weights beside their config.json, or a hub name
    model: PathBuf,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    onnx: PathBuf,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let classifier = Classifier::open(&self.model)?;
        export_onnx(classifier.model(), classifier.description(), &self.onnx)
    }
}
