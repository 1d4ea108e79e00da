//! Optimizers and learning-rate schedules.

mod muon;
mod optimizer;
mod schedule;

pub use optimizer::{Group, Optimizer};
pub use schedule::Schedule;
