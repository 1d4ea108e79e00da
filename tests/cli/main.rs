//! The `mobigrad` binary, on photos that the tests make.

#![cfg(feature = "cli")]

mod commands;
#[cfg(unix)]
mod interruptions;
mod workspace;
