//! The `mobigrad` binary, on photos that the tests make.

#![cfg(feature = "cli")]

mod commands;
#[cfg(unix)]
mod interruptions;
#[cfg(all(target_os = "linux", feature = "hub"))]
mod limits;
#[cfg(unix)]
mod manual;
mod mistakes;
mod stored;
mod workspace;
