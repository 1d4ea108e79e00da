//! Damaged files and long runs, under an allocator that keeps count.

#![cfg(feature = "images")]

mod endurance;
mod formats;
mod heap;
mod mutation;
