//! The trainer, on small models and made-up data.

#[path = "../../examples/custom_blocks/blocks.rs"]
mod blocks;
mod distilling;
mod faults;
mod launchers;
mod learning;
mod regression;
mod reports;
mod resuming;
mod setup;
mod tasks;
