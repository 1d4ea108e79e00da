//! The `mobigrad` binary, on photos that the tests make.

#![cfg(feature = "cli")]

mod commands;
mod defaults;
#[cfg(target_os = "linux")]
mod environments;
mod exporting;
#[cfg(feature = "hub")]
mod hub;
#[cfg(unix)]
mod interruptions;
#[cfg(all(target_os = "linux", feature = "hub"))]
mod limits;
#[cfg(unix)]
mod manual;
mod mistakes;
mod origins;
mod precisions;
mod runs;
mod scores;
#[cfg(unix)]
mod sharing;
mod small_models;
mod stored;
mod workspace;
