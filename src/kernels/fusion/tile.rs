use super::Pixels;
use crate::kernels::{Precision, Values};

/// Rows that are `pitch` values apart. In scratch memory they have room for whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Tile<N = f32> {
    pub start: *mut N,
    pub pitch: usize,
}

impl Tile {
    pub fn new(buffer: &mut [f32], pitch: usize) -> Self {
        Self { start: buffer.as_mut_ptr(), pitch }
    }

    /// The same memory, as rows of a smaller type.
    #[inline(always)]
    pub fn cast<N>(self) -> Tile<N> {
        Tile { start: self.start.cast(), pitch: self.pitch * (4 / size_of::<N>()) }
    }
}

impl<N: Copy> Tile<N> {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut N {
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

/// A [`Tile`] whose format is known only at run time.
#[derive(Clone, Copy)]
pub(super) struct TensorTile {
    pub start: *mut f32,
    pub pitch: usize,
    pub precision: Precision,
}

impl From<Tile> for TensorTile {
    #[inline(always)]
    fn from(Tile { start, pitch }: Tile) -> Self {
        Self { start, pitch, precision: Precision::F32 }
    }
}

impl TensorTile {
    /// A row for each pixel of a tensor, only to be read.
    #[inline(always)]
    pub fn reading(Values { words, precision }: Values, channels: usize) -> Self {
        Self { start: words.as_ptr().cast_mut(), pitch: channels, precision }
    }

    #[inline(always)]
    pub fn of(self, pixels: Pixels, column: usize) -> Self {
        Self {
            pitch: self.pitch * pixels.step,
            ..self.skipping(pixels.first * self.pitch + column)
        }
    }

    #[inline(always)]
    pub fn skipping(self, values: usize) -> Self {
        Self { start: self.start.wrapping_byte_add(self.precision.bytes(values)), ..self }
    }
}

/// Evaluates `$body` with each named [`TensorTile`] rebound to a [`Tile`] of its format.
macro_rules! typed {
    ([], $body:expr) => { $body };
    ([$tile:ident $(, $others:ident)*], $body:expr) => {
        match $tile.precision {
            $crate::kernels::Precision::F32 => {
                let $tile = $crate::kernels::fusion::Tile { start: $tile.start, pitch: $tile.pitch };
                typed!([$($others),*], $body)
            }
            $crate::kernels::Precision::Bf16 => {
                let start = $tile.start.cast::<$crate::kernels::simd::Bf16>();
                let $tile = $crate::kernels::fusion::Tile { start, pitch: $tile.pitch };
                typed!([$($others),*], $body)
            }
        }
    };
}

pub(super) use typed;
