//! Export to ONNX.

mod builder;
mod elementwise;
mod layers;
mod lowering;
mod proto;
mod shapes;

use std::path::Path;

use prost::Message;
use proto::{OperatorSet, Property};
use serde_json::json;

use super::Trace;
use crate::error::{Error, Result, ensure};
use crate::model::{Description, Fit, Preprocessing, TensorReader, write_atomically};
use crate::nn::Model;

const OPSET: i64 = 17;
/// The oldest that has this operator set.
const IR_VERSION: i64 = 8;
/// The endings by which programs know other formats of model.
const OTHER_FORMATS: &str = "tflite lite litert safetensors pt pth pte ptl pb h5 keras mlmodel mlpackage ort engine gguf xml toml";
const INPUT: &str = "images";
/// A protocol buffer is smaller than this.
const LIMIT_GIB: usize = 2;

/// Writes a model as ONNX, atomically. It never replaces a file of weights.
///
/// The graph takes `images`, which are `[batch, channels, rows, columns]` floats from 0 to 1 in a
/// batch of any size. It normalises them, and gives `logits`, or a [`Model`]'s outputs by their
/// names. One with four axes is channels-first too. Batch norms are folded. The metadata has `labels`
/// and `preprocessing`, as JSON.
pub fn export_onnx(
    model: &dyn Model,
    description: &Description,
    path: impl AsRef<Path>,
) -> Result<()> {
    let path = path.as_ref();
    if path.is_file() && TensorReader::open(path).is_ok() {
        return Err(Error::file(path, "holds weights, which would be lost: give another name"));
    }
    let ending = path.extension().unwrap_or_default();
    if let Some(other) = OTHER_FORMATS.split(' ').find(|other| ending.eq_ignore_ascii_case(other)) {
        let cause = format!("would hold ONNX, which .{other} is not: end its name in .onnx");
        return Err(Error::file(path, cause));
    }
    let bytes = encode(model, description).map_err(|error| error.within("cannot export"))?;
    write_atomically(path, &bytes)
}

fn encode(model: &dyn Model, description: &Description) -> Result<Vec<u8>> {
    description.check()?;
    let Description { architecture, classes, preprocessing } = description;
    let mut graph = lowering::lower(&Trace::of(model, description, LIMIT_GIB)?, preprocessing)?;
    graph.name = architecture.as_ref().map_or("", |architecture| architecture.name()).to_owned();
    graph.name.insert_str(0, "mobigrad:");
    let (version, left_to_caller) = left_to_caller(preprocessing);
    let metadata = [
        ("format_version", json!(version)),
        ("labels", json!(classes)),
        ("preprocessing", left_to_caller),
    ];
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: env!("CARGO_PKG_NAME").into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph,
        opset_import: OperatorSet { version: OPSET },
        metadata_props: metadata
            .map(|(key, value)| Property { key: key.into(), value: value.to_string() })
            .into(),
    };
    let len = file.encoded_len();
    ensure!(
        len >> 30 < LIMIT_GIB,
        "the model takes {len} bytes, and an ONNX file holds under {LIMIT_GIB} GiB"
    );
    Ok(file.encode_to_vec())
}

/// What a program must do to an image, and the oldest version of our metadata that can say it. The
/// mean and deviation are left out, so that nobody applies them twice.
fn left_to_caller(preprocessing: &Preprocessing) -> (u64, serde_json::Value) {
    let Preprocessing { size, fit, crop_fraction, background, bits, interpolation, .. } =
        preprocessing;
    let mut steps = json!({
        "size": size,
        "fit": fit,
        "background": background,
        "bits": bits,
        "interpolation": interpolation,
        "layout": "NCHW",
        "range": [0, 1],
    });
    // A program that was written for version 1 then fails, where it would have cropped.
    if *fit == Fit::Crop {
        steps["crop_fraction"] = json!(crop_fraction);
    }
    (if (*fit, *background, *bits) == (Fit::Crop, 255, 16) { 1 } else { 2 }, steps)
}
