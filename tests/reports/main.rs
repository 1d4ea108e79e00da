//! Estimates, profiles, an epoch's figures and the page.

#[cfg(feature = "images")]
mod browser;
#[cfg(feature = "cli")]
mod commands;
mod epochs;
mod estimates;
mod pages;
mod profiles;
mod setup;
