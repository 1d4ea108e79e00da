//! Trains MobileNet-class networks on an ordinary CPU.
//!
//! A [`Runtime`] hands out a [`Tape`] for each step. Ops on its [`Var`]s are recorded, and
//! [`Var::backward`] gives the [`Gradients`] that an [optimizer](optim::Optimizer) applies.
//!
//! ```
//! use mobigrad::ndarray::Array4;
//! use mobigrad::nn::{Conv2d, DepthwiseSeparable, GlobalAvgPool, Layer, Linear, Sequential};
//! use mobigrad::{Runtime, optim::Optimizer};
//!
//! let model = Sequential::new()
//!     .then(Conv2d::new(1, 32, 3))
//!     .then(DepthwiseSeparable::new(32, 64))
//!     .then(GlobalAvgPool)
//!     .then(Linear::new(64, 10));
//! let (runtime, mut optimizer) = (Runtime::new(0), Optimizer::adamw(1e-3));
//! runtime.initialize(&model)?;
//!
//! let (images, labels) = (Array4::<f32>::ones([2, 28, 28, 1]), [3, 7]);
//! let loss = model.forward(runtime.train().input(images))?.cross_entropy(&labels)?;
//! optimizer.step(&loss.backward()?)?;
//! println!("loss {}, {} FLOPs", loss.item()?, runtime.take_ledger().flops());
//! # Ok::<(), mobigrad::Error>(())
//! ```
//!
//! [`train::Trainer`] is the whole loop, [`model`] has the MobileNets with their pretrained
//! weights and export, and [`kernels`] runs the convolutions on plain arrays.

pub mod bench;
mod budget;
pub mod cost;
pub mod data;
mod error;
mod export;
mod fusion;
pub mod geometry;
mod graph;
pub mod kernels;
pub mod model;
pub mod nn;
pub mod ops;
pub mod optim;
mod parameter;
mod quantize;
mod ranks;
pub mod report;
mod tape;
mod task;
mod tensor;
mod text;
pub mod train;

pub use error::{Cause, Error, ErrorKind, Result};
pub use kernels::Precision;
pub use ndarray;
pub use parameter::{Init, Parameter, Role};
pub use ranks::Ranks;
pub use tape::{Gradients, Launch, Ledger, Member, Mode, Pass, Runtime, Tape, Var};
pub use tensor::Tensor;

/// Locks a mutex whose data stays sound even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The Rust in the manual runs as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/cost-model.md")]
#[doc = include_str!("../docs/custom-ops.md")]
#[doc = include_str!("../docs/custom-tasks.md")]
#[doc = include_str!("../docs/distributed.md")]
#[doc = include_str!("../docs/export.md")]
#[doc = include_str!("../docs/from-pytorch.md")]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/layers.md")]
#[doc = include_str!("../docs/model-files.md")]
#[doc = include_str!("../docs/pretrained.md")]
#[doc = include_str!("../docs/reports.md")]
#[doc = include_str!("../docs/training.md")]
struct Manual;
