//! The loads and stores of every kernel, into which batch norm and activations are fused.
//!
//! A kernel reads through a [`Source`], which applies a tensor's [`Transform`] as it loads,
//! and writes through a [`Sink`], which takes statistics or an activation's gradient as it stores.
//! Both see a tensor as pixels of `channels` floats, and both mask their channel tails.

mod activation;
mod coefficients;
mod grid;
mod rows;
mod sink;
mod source;
mod sums;
mod tile_store;
mod writer;

pub use activation::Activation;
pub(crate) use activation::each_activation;
pub(crate) use coefficients::{AffineActivation, NormGradient, PerChannel};
pub use grid::Grid;
pub(crate) use rows::Rows;
pub(crate) use sink::{Epilogue, Sink};
pub(crate) use source::{PerImage, Source, Transform};
pub(crate) use sums::Sums;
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

/// A block of scratch memory: rows `pitch` floats apart, with room for whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    pub start: *mut f32,
    pub pitch: usize,
}

impl Tile {
    pub fn new(buffer: &mut [f32], pitch: usize) -> Self {
        Self { start: buffer.as_mut_ptr(), pitch }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.pitch + column)
    }

    /// The rows of `pixels`, from `column` on, where this tile has a row for every pixel.
    #[inline(always)]
    pub fn of(self, pixels: Pixels, column: usize) -> Self {
        Self { start: self.at(pixels.first, column), pitch: self.pitch * pixels.step }
    }

    /// The part from `row` and `column` on.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }
}

/// A pitch for `channels` floats that keeps rows aligned, and avoids the round sizes that would
/// crowd them into a few cache sets.
pub(crate) fn padded_pitch(channels: usize) -> usize {
    use super::simd::LINE;
    let lines = channels.div_ceil(LINE);
    LINE * if lines.is_multiple_of(8) { lines + 1 } else { lines }
}
