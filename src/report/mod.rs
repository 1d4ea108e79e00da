//! Where a run's arithmetic and time go, as text, as JSON and as a web page. `docs/reports.md`
//! shows each.
//!
//! | Before a run | While it goes on | After it |
//! | --- | --- | --- |
//! | [`Estimate`], [`Profile`], [`Scaling`] | [`Reporter`] | [`write_page`] |
//!
//! Text fits 100 columns. It has colour only on a terminal, and not under `NO_COLOR`.

mod data;
mod epochs;
mod estimate;
mod evaluation;
mod export;
mod family;
mod ops;
mod page;
mod plan;
#[cfg(feature = "images")]
mod predictions;
mod profile;
mod reporter;
mod scaling;
mod text;

pub use data::findings_text;
pub use estimate::{Estimate, LayerCost, Saving};
pub use evaluation::{evaluation_text, scope_text};
pub use export::{Exported, ExportedFile};
pub use ops::op_table;
pub use page::write_page;
#[cfg(feature = "images")]
pub use predictions::PredictionFormat;
pub use profile::{Bound, Measured, Profile};
pub use reporter::Reporter;
pub use scaling::{ScaledLaunch, Scaling};
pub use text::json_line;
