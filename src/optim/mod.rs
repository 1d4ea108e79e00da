//! Optimizers and learning-rate schedules.

mod optimizer;
mod schedule;

pub use optimizer::{Group, Optimizer};
pub use schedule::Schedule;
