//! The trainer, on small models and made-up data.

mod faults;
mod launchers;
mod learning;
mod reports;
mod resuming;
mod setup;
