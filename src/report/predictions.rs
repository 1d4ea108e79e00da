use std::path::Path;

use csv::QuoteStyle;
use serde::Serialize;

use super::text::{json_line, percent, printable};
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
            Self::Json => json_line(&Line { path, top }) + "\n",
        }
    }
}

fn csv_rows(path: &str, top: &[Prediction]) -> Result<String, Box<dyn std::error::Error>> {
    let mut text = Vec::new();
    for (class, rank) in top.iter().zip(1..) {
        // Where a spreadsheet splits at semicolons, quotes protect only the cell that starts a row.
        let label = class.label.split(';').map(as_text).collect::<Vec<_>>().join(";");
        let has_semicolon = path.contains(';') || label.contains(';');
        let quoting = if has_semicolon { QuoteStyle::NonNumeric } else { QuoteStyle::Necessary };
        let mut writer = csv::WriterBuilder::new().quote_style(quoting).from_writer(&mut text);
        writer.serialize((as_text(path), rank, class.index, label, class.probability))?;
    }
    Ok(String::from_utf8(text)?)
}

/// Spells out controls, and puts an apostrophe before what a spreadsheet would take for a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, printable(cell))
}
