//! Kernels that only move values: permuting axes, and padding or cutting them.

mod frame;
mod permute;
mod picks;

pub(crate) use frame::{Frame, Writing};
pub(crate) use permute::{keeps_order, permute};
pub(super) use picks::{Shuffle, shuffles};

/// The offsets of the positions of some axes, from position `first` on, with the last axis fastest.
struct Odometer<'a> {
    /// Each one's size and stride.
    axes: &'a [[usize; 2]],
    digits: Vec<usize>,
    offset: usize,
}

impl<'a> Odometer<'a> {
    fn new(axes: &'a [[usize; 2]], mut first: usize) -> Self {
        let (mut digits, mut offset) = (vec![0; axes.len()], 0);
        for (digit, &[size, stride]) in digits.iter_mut().zip(axes).rev() {
            (*digit, first) = (first % size, first / size);
            offset += *digit * stride;
        }
        Self { axes, digits, offset }
    }

    #[inline(always)]
    fn advance(&mut self) {
        for (digit, &[size, stride]) in self.digits.iter_mut().zip(self.axes).rev() {
            (*digit, self.offset) = (*digit + 1, self.offset + stride);
            if *digit < size {
                return;
            }
            (*digit, self.offset) = (0, self.offset - size * stride);
        }
    }
}

/// The distance between neighbours along each axis of a contiguous tensor.
fn strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}
