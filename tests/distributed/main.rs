//! Training on several ranks, which `mpirun` starts on this machine and connects over loopback.

mod command;
mod equality;
mod faults;
mod launch;
#[path = "../training/regression.rs"]
mod regression;
#[path = "../training/setup.rs"]
#[allow(dead_code, reason = "the trainer's own tests use the rest")]
mod setup;
mod watched;
#[path = "../cli/workspace.rs"]
#[allow(dead_code, reason = "the command line's own tests use the rest")]
mod workspace;
