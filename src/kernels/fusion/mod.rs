//! The loads and stores of every kernel, into which batch norm and activations are fused.
//!
//! A kernel reads through a [`Source`], which applies a tensor's [`Transform`] as it loads,
//! and writes through a [`Sink`], which takes statistics or an activation's gradient as it stores.
//! Both see a tensor as pixels of `channels` values, and both mask their channel tails. They are
//! also where bf16 is widened and rounded.

mod activation;
mod coefficients;
mod grid;
mod rows;
mod sink;
mod source;
mod staging;
mod sums;
mod tile;
mod tile_store;
mod writer;

pub use activation::Activation;
pub(crate) use activation::each_activation;
pub(crate) use coefficients::{AffineActivation, NormGradient, PerChannel};
pub use grid::Grid;
pub(crate) use rows::Rows;
pub(crate) use sink::{Epilogue, Sink};
pub(crate) use source::{PerImage, Source, Transform};
pub(crate) use staging::{PairedRows, Staging};
pub(crate) use sums::Sums;
pub(crate) use tile::Tile;
use tile::{TensorTile, typed};
pub(crate) use tile_store::TileStore;
pub(crate) use writer::Writer;

/// Evenly spaced pixels of a tensor.
#[derive(Clone, Copy)]
pub(crate) struct Pixels {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl From<std::ops::Range<usize>> for Pixels {
    #[inline(always)]
    fn from(pixels: std::ops::Range<usize>) -> Self {
        Self { first: pixels.start, step: 1, count: pixels.len() }
    }
}

/// A pitch for `channels` floats that keeps rows aligned, and avoids the round sizes that would
/// crowd them into a few cache sets.
pub(crate) fn padded_pitch(channels: usize) -> usize {
    use super::simd::LINE;
    let lines = channels.div_ceil(LINE);
    LINE * if lines.is_multiple_of(8) { lines + 1 } else { lines }
}
