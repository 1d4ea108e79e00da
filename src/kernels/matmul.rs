//! Batches of matrix products, each as a 1x1 convolution unless it is too small to be worth packing.

use super::convolution::{self, FilterGrad, InputGrad, PackedFilter};
use super::fusion::{Sink, Source};
use super::parallel::{self, pieces};
use super::simd::{Simd, Vector, each_vector, vectorized};
use super::transpose::transpose_into;
use crate::error::Result;
use crate::geometry::{Connectivity, Geometry, Window};

/// The most multiply-adds in a small product.
const SMALL: usize = 1 << 15;

/// The sizes of a product of `[rows, depth]` and `[depth, columns]`.
#[derive(Clone, Copy)]
pub(crate) struct MatMul(pub Geometry);

impl MatMul {
    pub fn new(rows: usize, depth: usize, columns: usize) -> Result<Self> {
        let (input, filter) = ([rows, 1, 1, depth], [1, 1, depth, columns]);
        Geometry::convolution(Connectivity::Dense, input, filter, Window::new(1)).map(Self)
    }

    fn is_small(self) -> bool {
        self.0.batch * self.0.filter_len() <= SMALL
    }

    /// The slices hold any one number of matrices.
    pub fn forward(self, simd: Simd, left: &[f32], right: &[f32], to: &mut [f32]) {
        let Self(geometry) = &self;
        let pairs =
            left.chunks(geometry.input_len().max(1)).zip(right.chunks(geometry.filter_len()));
        let outputs = to.chunks_mut(geometry.output_len().max(1));
        parallel::for_each_item(pairs.zip(outputs), |((left, right), to)| {
            if self.is_small() {
                let left = Strided { values: left, strides: [geometry.in_channels, 1] };
                return multiply_small(simd, left, right, geometry.out_channels, to);
            }
            let packed = PackedFilter::new(simd, geometry, right, None, None);
            let source = Source::plain(left, geometry.in_channels);
            convolution::forward(geometry, &source, &packed, Sink::new(to, geometry.out_channels));
        });
    }

    /// Writes the gradients that are wanted, of the left matrices and of the right ones.
    pub fn backward(
        self,
        simd: Simd,
        [left, right]: [&[f32]; 2],
        gradient: &[f32],
        [to_left, to_right]: [Option<&mut [f32]>; 2],
    ) {
        let Self(geometry) = &self;
        let (left_len, right_len) = (geometry.input_len(), geometry.filter_len());
        let mut lefts = to_left.unwrap_or_default().chunks_mut(left_len.max(1));
        let mut rights = to_right.unwrap_or_default().chunks_mut(right_len);
        let products = (0..right.len() / right_len).map(|at| (at, lefts.next(), rights.next()));
        parallel::for_each_item(products, |(at, to_left, to_right)| {
            let channels = geometry.in_channels;
            let (filter, input) =
                (&right[at * right_len..][..right_len], &left[at * left_len..][..left_len]);
            let gradient = &gradient[at * geometry.output_len()..][..geometry.output_len()];
            if self.is_small() {
                let columns = geometry.out_channels;
                if let Some(to) = to_left {
                    let mut turned = vec![0.0; right_len];
                    // SAFETY: each is a whole matrix of these sizes.
                    vectorized!(simd, |v| unsafe {
                        transpose_into(
                            v,
                            (filter.as_ptr(), columns),
                            [channels, columns],
                            (turned.as_mut_ptr(), channels),
                        )
                    });
                    multiply_small(
                        simd,
                        Strided { values: gradient, strides: [columns, 1] },
                        &turned,
                        channels,
                        to,
                    );
                }
                if let Some(to) = to_right {
                    multiply_small(
                        simd,
                        Strided { values: input, strides: [1, channels] },
                        gradient,
                        columns,
                        to,
                    );
                }
                return;
            }
            convolution::backward(
                simd,
                geometry,
                &Source::plain(gradient, geometry.out_channels),
                to_left.map(|to| InputGrad { filter, sink: Sink::new(to, channels) }),
                to_right.map(|destination| FilterGrad {
                    input: Source::plain(input, channels),
                    destination,
                }),
            );
        });
    }
}

/// A matrix with these distances between its rows and between its columns.
struct Strided<'a> {
    values: &'a [f32],
    strides: [usize; 2],
}

/// `right` and `to` have these `columns`. A vector of each of a few rows of `to` stays in registers.
fn multiply_small(simd: Simd, left: Strided, right: &[f32], columns: usize, to: &mut [f32]) {
    const ROWS: usize = 5;
    let (rows, depth, [down, across]) = (to.len() / columns, right.len() / columns, left.strides);
    assert!(rows * depth == 0 || (rows - 1) * down + (depth - 1) * across < left.values.len());
    let (left, right, to) = (left.values.as_ptr(), right.as_ptr(), to.as_mut_ptr());
    vectorized!(simd, |v| for block in pieces(0..rows, ROWS) {
        let starts: [_; ROWS] = std::array::from_fn(|row| (block.start + row).min(rows - 1) * down);
        // SAFETY: the rows and lanes are in `right` and `to`, and `left`'s last element is checked.
        each_vector!(v, 0..columns, |column, lanes| unsafe {
            let mut sums = [v.zero(); ROWS];
            for step in 0..depth {
                let factors = lanes.load(right.add(step * columns + column));
                for (sum, start) in sums.iter_mut().zip(starts) {
                    *sum = factors.mul_add(v.splat(*left.add(start + step * across)), *sum);
                }
            }
            for (row, sum) in (block.start..).zip(sums) {
                if row < rows {
                    lanes.store(sum, to.add(row * columns + column));
                }
            }
        })
    })
}
