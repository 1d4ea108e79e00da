use std::path::Path;

use serde::Serialize;

use super::text::{percent, printable};
use crate::model::Prediction;

/// A way to write predictions, an image at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PredictionFormat {
    /// The path, and under it a line for each class.
    Table,
    /// A row for each class: `path`, `rank`, `index`, `label`, `probability`.
    Csv,
    /// A line for each image: `path`, and `top`, a list of `index`, `label` and `probability`.
    Json,
}

impl PredictionFormat {
    /// What comes before the first image.
    pub fn heading(self) -> &'static str {
        if self == Self::Csv { "path,rank,index,label,probability\n" } else { "" }
    }

    /// The lines for one image.
    pub fn lines(self, path: &Path, top: &[Prediction]) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            path: &'a str,
            top: &'a [Prediction],
        }

        let path = &*path.to_string_lossy();
        match self {
            Self::Table => {
                let line = |class: &Prediction| {
                    format!("{:>8}  {}\n", percent(class.probability), printable(&class.label))
                };
                format!("{}\n{}", printable(path), top.iter().map(line).collect::<String>())
            }
            Self::Csv => csv_rows(path, top).expect("writing text to memory cannot fail"),
            Self::Json => serde_json::to_string(&Line { path, top }).expect("it has no map") + "\n",
        }
    }
}

fn csv_rows(path: &str, top: &[Prediction]) -> Result<String, Box<dyn std::error::Error>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (class, rank) in top.iter().zip(1..) {
        writer.serialize((
            as_text(path),
            rank,
            class.index,
            as_text(&class.label),
            class.probability,
        ))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Puts an apostrophe before what a spreadsheet would take for a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{cell}", if is_formula { "'" } else { "" })
}
