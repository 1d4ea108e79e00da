//! x
pub mod bench;
pub mod cost;
pub mod data;
mod error;
pub mod geometry;
pub mod kernels;
pub mod model;
pub mod nn;
pub mod ops;
pub mod optim;
pub mod report;
mod tape;
mod tensor;
pub mod train;

pub use error::{Error, Result};
pub use ndarray;
pub use tape::{
    Gradients, Init, Launch, Ledger, Member, Mode, Parameter, Pass, Role, Runtime, Tape, Var,
};
pub use tensor::Tensor;

/// Locks a mutex whose data stays sound even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
