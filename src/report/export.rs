//! What `mobigrad export` prints.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use super::scope_text;
use super::text::{amount, percent, printable};
use crate::data::Scope;
use crate::model::{Comparison, Footprint};

/// What an export wrote, and what int8 cost it. It displays as text, and serialises as
/// `mobigrad export --json` does.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// Each file, with its size.
    pub files: Vec<ExportedFile>,
    /// That of the TFLite form.
    #[serde(flatten)]
    pub footprint: Option<Footprint>,
    /// The scores of an int8 model.
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    /// The images that they are of.
    #[serde(flatten)]
    pub scope: Option<Scope>,
    /// Whether it was known which images the model was trained on.
    #[serde(skip)]
    pub has_fingerprints: bool,
}

/// One file of an [`Exported`].
#[derive(Clone, Debug, Serialize)]
pub struct ExportedFile {
    /// Where it is.
    #[serde(serialize_with = "lossily")]
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
}

fn lossily<S: serde::Serializer>(path: &std::path::Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&path.to_string_lossy())
}

impl fmt::Display for Exported {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let bytes = |count: usize| amount(count as f64, "B");
        let mut lines =
            Vec::from_iter(self.scope.map(|scope| scope_text(&scope, self.has_fingerprints)));
        if let Some(Comparison {
            images,
            float_accuracy,
            int8_accuracy,
            agreement,
            layers_at_fault,
        }) = &self.comparison
        {
            lines.extend(
                float_accuracy.map(|share| format!("float accuracy    {}", percent(share))),
            );
            lines
                .extend(int8_accuracy.map(|share| format!("int8 accuracy     {}", percent(share))));
            lines.push(format!(
                "agreement         {} of {images} images get the same class",
                percent(*agreement)
            ));
            if !layers_at_fault.is_empty() {
                lines.push(format!(
                    "int8 loses much   most of all in {}",
                    printable(layers_at_fault.join(", "))
                ));
            }
        }
        lines.extend(self.footprint.map(|it| {
            let (peak, arena) = (bytes(it.peak_activation_bytes), bytes(it.arena_bytes));
            format!("activations       {peak} at the peak, in an arena of {arena} for TFLite Micro")
        }));
        lines.extend(self.files.iter().map(|file| {
            format!(
                "wrote             {}, {}",
                printable(file.path.display()),
                bytes(file.bytes as usize)
            )
        }));
        to.write_str(&lines.join("\n"))
    }
}
