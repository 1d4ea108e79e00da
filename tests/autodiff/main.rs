//! The tape, its ops, the layers and the optimizers, against an f64 oracle, finite differences and
//! PyTorch, on every vector path.
//!
//! To test a new op, give it a method in `oracle/` and a line in `ops.rs` or `block_ops.rs`.

mod accounting;
mod block_ops;
mod custom_ops;
mod dropout;
mod errors;
mod fusion;
mod layers;
#[path = "../kernels/naive.rs"]
mod naive;
mod network;
mod ops;
mod optimizers;
mod oracle;
mod precision;
mod state;
mod sweeps;
mod threads;
mod training;
#[path = "../kernels/trial.rs"]
mod trial;
