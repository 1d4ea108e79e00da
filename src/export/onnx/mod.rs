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

use super::trace::LIMIT_GIB;
use super::{Format, Trace, metadata};
use crate::error::{Result, ensure};
use crate::model::{Description, write_atomically};
use crate::nn::Model;

const OPSET: i64 = 17;
/// The oldest that has this operator set.
const IR_VERSION: i64 = 8;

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
    Format::Onnx.check_destination(&path)?;
    let trace = Trace::of(model, description).map_err(|error| error.within("cannot export"))?;
    save_onnx(&trace, description, path.as_ref())
}

pub fn save_onnx(trace: &Trace, description: &Description, path: &Path) -> Result<()> {
    let bytes = encode(trace, description).map_err(|error| error.within("cannot export"))?;
    write_atomically(path, &bytes)
}

fn encode(trace: &Trace, description: &Description) -> Result<Vec<u8>> {
    let mut graph = lowering::lower(trace)?;
    graph.name = metadata::graph_name(description);
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: env!("CARGO_PKG_NAME").into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph,
        opset_import: OperatorSet { version: OPSET },
        metadata_props: metadata::entries(description, "NCHW")
            .map(|(key, value)| Property { key: key.into(), value })
            .into(),
    };
    let len = file.encoded_len();
    ensure!(
        len >> 30 < LIMIT_GIB,
        "the model takes {len} bytes, and an ONNX file holds under {LIMIT_GIB} GiB"
    );
    Ok(file.encode_to_vec())
}
