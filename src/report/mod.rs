//! Events and results as text for a terminal or a pipe, and as JSON lines. Text fits 100 columns
//! and holds no control codes.

mod data;
mod epochs;
mod evaluation;
mod ops;
#[cfg(feature = "images")]
mod predictions;
mod reporter;
mod text;

pub use data::findings_text;
pub use evaluation::evaluation_text;
pub use ops::op_table;
#[cfg(feature = "images")]
pub use predictions::PredictionFormat;
pub use reporter::Reporter;
