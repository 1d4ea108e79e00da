//! Export to ONNX: a shape-only run is traced, its batch norms are folded, and its steps are lowered.

mod builder;
mod fold;
mod lower;
mod proto;
mod trace;

use std::path::Path;

use prost::Message;
use proto::{Model, OperatorSet, Property, ValueInfo};
use serde_json::json;
use trace::Trace;

use super::{Description, Fit, Preprocessing, TensorReader, write_atomically};
use crate::error::{Error, Result, ensure};
use crate::nn::Layer;

const OPSET: i64 = 17;
/// The oldest that has this operator set.
const IR_VERSION: i64 = 8;
/// The endings by which programs know other formats of model.
const OTHER_FORMATS: &str = "tflite lite litert safetensors pt pth pte ptl pb h5 keras mlmodel mlpackage ort engine gguf xml toml";
const INPUT: &str = "images";
const OUTPUT: &str = "logits";

/// Writes a model made of built-in ops as ONNX, atomically. It never replaces a file of weights.
///
/// The graph takes `images`, which are `[batch, channels, rows, columns]` floats from 0 to 1 in a
/// batch of any size. It normalises them, and gives `logits`. Batch norms are folded. The metadata
/// has `labels` and `preprocessing`, as JSON.
pub fn export_onnx(
    model: &dyn Layer,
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

fn encode(model: &dyn Layer, description: &Description) -> Result<Vec<u8>> {
    description.check()?;
    let Description { architecture, classes, preprocessing } = description;
    let mut trace = Trace::of(model, description)?;
    check_len(trace.constant_bytes())?;
    fold::fold_batch_norms(&mut trace)?;
    let mut graph = lower::lower(&trace, preprocessing, [INPUT, OUTPUT])?;

    let [rows, columns] = &preprocessing.size;
    graph.name = architecture.as_ref().map_or("", |architecture| architecture.name()).to_owned();
    graph.name.insert_str(0, "mobigrad:");
    graph.input.push(ValueInfo::batch_of(INPUT, &[preprocessing.channels(), *rows, *columns]));
    graph.output.push(ValueInfo::batch_of(OUTPUT, &[classes.len()]));
    let (version, left_to_caller) = left_to_caller(preprocessing);
    let metadata = [
        ("format_version", json!(version)),
        ("labels", json!(classes)),
        ("preprocessing", left_to_caller),
    ];
    let file = Model {
        ir_version: IR_VERSION,
        producer_name: env!("CARGO_PKG_NAME").into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph,
        opset_import: OperatorSet { version: OPSET },
        metadata_props: metadata
            .map(|(key, value)| Property { key: key.into(), value: value.to_string() })
            .into(),
    };
    check_len(file.encoded_len())?;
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

fn check_len(len: usize) -> Result<()> {
    ensure!(len < 1 << 31, "the model takes {len} bytes, and an ONNX file holds under 2 GiB");
    Ok(())
}
