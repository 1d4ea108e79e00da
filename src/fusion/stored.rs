//! Buffers in the tape's precision. Only fused ops see one: any other reader gets `f32`.

use crate::error::Result;
use crate::kernels::fusion::{Sink, Source, Transform};
use crate::kernels::{Precision, Simd, Values, ValuesMut};
use crate::tensor::Shape;
use crate::{Tape, Tensor};

#[derive(Clone)]
pub(super) struct Stored {
    /// In bf16, its last axis is half as long.
    words: Tensor,
    precision: Precision,
}

impl From<Tensor> for Stored {
    fn from(words: Tensor) -> Self {
        Self { words, precision: Precision::F32 }
    }
}

impl Tape {
    /// The format for a tensor of `shape`. Vectors, such as logits and gates, are too small to gain.
    pub(super) fn precision_of(&self, shape: &[usize]) -> Precision {
        match shape {
            &[_, rows, columns, channels] if rows * columns > 1 && channels.is_multiple_of(2) => {
                self.precision()
            }
            _ => Precision::F32,
        }
    }

    /// The path for the matrix products of a convolution whose output has `shape`.
    pub(super) fn path_for(&self, simd: Simd, shape: &[usize]) -> Simd {
        simd.multiplying(self.precision_of(shape))
    }
}

impl Stored {
    /// With arbitrary values. Bf16 needs an even last axis.
    pub fn alloc(tape: &Tape, shape: &[usize], precision: Precision) -> Result<Self> {
        let mut shape = Shape::from(shape);
        shape.last_mut().into_iter().for_each(|last| *last = precision.words(*last));
        Ok(Self { words: tape.alloc(&shape)?, precision })
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn shape(&self) -> Shape {
        let mut shape = Shape::from(self.words.shape());
        shape.last_mut().into_iter().for_each(|last| *last *= self.precision.per_word());
        shape
    }

    /// The bytes by which it is smaller than in `f32`.
    pub fn saved(&self) -> usize {
        4 * self.words.len() * (self.precision.per_word() - 1)
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        (self.precision == Precision::F32).then_some(&self.words)
    }

    pub fn into_tensor(self) -> Tensor {
        assert_eq!(self.precision, Precision::F32);
        self.words
    }

    pub fn values(&self) -> Values<'_> {
        Values { words: self.words.as_slice(), precision: self.precision }
    }

    pub fn values_mut(&mut self) -> ValuesMut<'_> {
        ValuesMut { words: self.words.as_mut_slice(), precision: self.precision }
    }

    pub fn source(&self, channels: usize) -> Source<'_> {
        Source::new(self.values(), channels, Transform::Plain)
    }

    pub fn sink(&mut self, channels: usize) -> Sink<'_> {
        Sink::storing(self.values_mut(), channels)
    }
}
