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

use super::{Description, Preprocessing, TensorReader, write_atomically};
use crate::error::{Error, Result, ensure};
use crate::nn::Layer;

const OPSET: i64 = 17;
/// The oldest that has this operator set.
const IR_VERSION: i64 = 8;
/// The version of our metadata.
const FORMAT_VERSION: u64 = 1;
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

    let Preprocessing { size: [rows, columns], crop_fraction, interpolation, .. } = preprocessing;
    graph.name = architecture.as_ref().map_or("", |architecture| architecture.name()).to_owned();
    graph.name.insert_str(0, "mobigrad:");
    graph.input.push(ValueInfo::batch_of(INPUT, &[preprocessing.channels(), *rows, *columns]));
    graph.output.push(ValueInfo::batch_of(OUTPUT, &[classes.len()]));
    // The mean and deviation are left out, so that nobody applies them twice.
    let left_to_caller = json!({
        "size": [rows, columns],
        "crop_fraction": crop_fraction,
        "interpolation": interpolation,
        "layout": "NCHW",
        "range": [0, 1],
    });
    let metadata = [
        ("format_version", json!(FORMAT_VERSION)),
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

fn check_len(len: usize) -> Result<()> {
    ensure!(len < 1 << 31, "the model takes {len} bytes, and an ONNX file holds under 2 GiB");
    Ok(())
}
