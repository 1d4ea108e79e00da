//! The two number formats that activations and their gradients are stored in.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Simd;
use crate::error::{Error, Result, invalid};

/// The format of the images between a model's layers, and of their gradients. Weights, statistics,
/// sums and the loss are always `f32`, and so is every [`Tensor`](crate::Tensor).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// 32 bits.
    #[default]
    F32,
    /// The upper 16 of them: the same range, with two or three digits. It halves the memory, and on
    /// some CPUs nearly doubles the rate of matrix products.
    Bf16,
}

impl Precision {
    /// The one that trains faster on this CPU. It follows from the CPU's make, not from a timing.
    pub fn auto() -> Self {
        Simd::detect().map_or(Self::F32, |simd| simd.multiplying(Self::Bf16).operands())
    }

    /// `f32` or `bf16`.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        }
    }

    /// The 32-bit words that hold this many values.
    #[inline(always)]
    pub(crate) fn words(self, values: usize) -> usize {
        values >> self as u32
    }

    #[inline(always)]
    pub(crate) fn bytes(self, values: usize) -> usize {
        values << (2 - self as u32)
    }

    #[inline(always)]
    pub(crate) fn per_word(self) -> usize {
        1 << self as u32
    }
}

impl FromStr for Precision {
    type Err = Error;

    /// A [name](Self::name), or `auto`.
    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::auto()),
            "f32" => Ok(Self::F32),
            "bf16" => Ok(Self::Bf16),
            _ => Err(invalid!("the precision is {name:?}, and must be auto, f32 or bf16")),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A slice of values in either format. Two of bf16 share a word.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub words: &'a [f32],
    pub precision: Precision,
}

impl<'a> From<&'a [f32]> for Values<'a> {
    fn from(words: &'a [f32]) -> Self {
        Self { words, precision: Precision::F32 }
    }
}

impl<'a> Values<'a> {
    pub fn len(self) -> usize {
        self.words.len() * self.precision.per_word()
    }

    #[inline]
    pub fn as_f32(self) -> Option<&'a [f32]> {
        (self.precision == Precision::F32).then_some(self.words)
    }

    /// The range starts and ends on a word.
    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        Self { words: &self.words[self.precision.words(start)..self.precision.words(end)], ..self }
    }
}

/// The same, to be written.
pub(crate) struct ValuesMut<'a> {
    pub words: &'a mut [f32],
    pub precision: Precision,
}

impl<'a> From<&'a mut [f32]> for ValuesMut<'a> {
    fn from(words: &'a mut [f32]) -> Self {
        Self { words, precision: Precision::F32 }
    }
}

impl ValuesMut<'_> {
    pub fn shared(&self) -> Values<'_> {
        Values { words: self.words, precision: self.precision }
    }
}
