//! What MediaPipe Tasks and ML Kit read: the tables of `metadata_schema.fbs`, and a zip of files
//! after the model.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use super::subgraph::Subgraph;
use super::table::Field::{self, Byte, Unset};
use super::table::Tables;
use crate::error::{Result, invalid};
use crate::model::Description;

pub const KEY: &str = "TFLITE_METADATA";
pub const LABELS: &str = "labels.txt";

const FEATURE_PROPERTIES: Field = Byte(1);
const IMAGE_PROPERTIES: Field = Byte(2);
const NORMALIZATION_OPTIONS: Field = Byte(1);
const TENSOR_AXIS_LABELS: Field = Byte(2);

pub fn encode(subgraph: &Subgraph, description: &Description, name: &str) -> Vec<u8> {
    let file = &mut Tables::default();
    let input = input(file, &subgraph.values[0].name, description.preprocessing.channels());
    let mut outputs = Vec::new();
    for value in subgraph.outputs.iter().map(|&place| &subgraph.values[place]) {
        let (name, properties) = (file.text(&value.name), file.table(&[]));
        let (content, mut files) = (file.table(&[FEATURE_PROPERTIES, properties]), Unset);
        if value.shape == [1, description.classes.len()] {
            let labels = file.text(LABELS);
            let labels = file.table(&[labels, Unset, TENSOR_AXIS_LABELS]);
            files = file.list(&[labels]);
        }
        outputs.push(file.table(&[name, Unset, Unset, content, Unset, Unset, files]));
    }
    let (inputs, outputs) = (file.list(&[input]), file.list(&outputs));
    let subgraph = file.table(&[Unset, Unset, inputs, outputs]);
    let (name, subgraphs, oldest_parser) =
        (file.text(name), file.list(&[subgraph]), file.text("1.0.0"));
    std::mem::take(file)
        .finish(&[name, Unset, Unset, subgraphs, Unset, Unset, Unset, oldest_parser], "M001")
}

/// An image whose bytes are divided by 255. The graph does the rest.
fn input(file: &mut Tables, name: &str, channels: usize) -> Field {
    let colour_space = match channels {
        3 => Byte(1),
        1 => Byte(2),
        _ => Unset,
    };
    let properties = file.table(&[colour_space]);
    let [mean, std, most, least] = [0.0f32, 255.0, 1.0, 0.0].map(|value| file.numbers(&[value]));
    let (options, stats) = (file.table(&[mean, std]), file.table(&[most, least]));
    let (content, unit) = (
        file.table(&[IMAGE_PROPERTIES, properties]),
        file.table(&[NORMALIZATION_OPTIONS, options]),
    );
    let (name, units) = (file.text(name), file.list(&[unit]));
    file.table(&[name, Unset, Unset, content, units, stats])
}

/// A line for each class.
pub fn labels(description: &Description) -> String {
    description.classes.iter().map(|class| class.replace(['\n', '\r'], " ") + "\n").collect()
}

/// `model`, followed by a zip of these names and texts.
pub fn with_files(model: Vec<u8>, files: &[(&str, &str)]) -> Result<Vec<u8>> {
    let write = || -> zip::result::ZipResult<_> {
        let (end, mut cursor) = (model.len() as u64, Cursor::new(model));
        cursor.set_position(end);
        let mut archive = zip::ZipWriter::new(cursor);
        for (name, text) in files {
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(text.as_bytes())?;
        }
        Ok(archive.finish()?.into_inner())
    };
    write().map_err(|cause| invalid!("its labels cannot be packed: {cause}"))
}
