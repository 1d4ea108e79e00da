use ndarray::{Array4, ArrayView4, ArrayViewMut4};

use super::{Layout, zeros};
use crate::error::{Result, ensure};
use crate::geometry::{Geometry, Pair, Window, window_setters};
use crate::kernels::fusion::Source;
use crate::kernels::max_pool::{self, Argmax, MaxPoolOptions};
use crate::kernels::simd::Simd;

/// Max-pool with argmax on NHWC arrays, with TensorFlow's semantics.
///
/// An argmax is the flat index `(row * columns + column) * channels + channel` of the winner in its
/// image. The first of equal values wins, and padding never does. It starts with a stride equal to
/// the window and VALID padding. Each pass has an `_into` form that overwrites the caller's arrays.
///
/// ```
/// use mobigrad::kernels::MaxPool;
/// use mobigrad::ndarray::Array4;
///
/// let input = Array4::from_shape_fn([1, 4, 4, 1], |(_, row, column, _)| (row + column) as f32);
/// let pool = MaxPool::new(2);
/// let (output, argmax) = pool.forward(input.view())?;
/// assert_eq!(argmax.as_slice(), Some(&[5, 7, 13, 15][..]));
/// let input_grad = pool.argmax_grad([1, 4, 4, 1], output.view(), argmax.view())?;
/// # Ok::<(), mobigrad::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MaxPool {
    window: Window,
    include_batch: bool,
    propagate_nans: bool,
    simd: Option<Simd>,
}

const NHWC: Layout = Layout::Nhwc;

impl MaxPool {
    /// A pool with a window of this size: one number, or `[rows, columns]`.
    pub fn new(window: impl Into<Pair>) -> Self {
        let size = window.into();
        Self {
            window: Window::new(size).stride(size),
            include_batch: false,
            propagate_nans: true,
            simd: None,
        }
    }

    window_setters!(window);

    /// Whether an argmax counts from the start of the batch. By default it counts from its image.
    pub fn include_batch_in_index(self, include_batch: bool) -> Self {
        Self { include_batch, ..self }
    }

    /// By default the first NaN in a window wins. Otherwise a NaN counts as negative infinity.
    pub fn propagate_nans(self, propagate_nans: bool) -> Self {
        Self { propagate_nans, ..self }
    }

    /// Sets the vector path, in place of [`Simd::detect`].
    pub fn simd(self, simd: Simd) -> Self {
        Self { simd: Some(simd), ..self }
    }

    /// The checked sizes for this input, which give the output's shape and which the
    /// [cost model](crate::cost) takes.
    pub fn geometry(&self, input: [usize; 4]) -> Result<Geometry> {
        Geometry::pool(input, self.window)
    }

    /// Checks the argmax, and the array called `name`, against the output's shape.
    fn plan(
        &self,
        input: impl Into<[usize; 4]>,
        (name, shape): (&str, &[usize]),
        argmax: &[usize],
    ) -> Result<(Simd, Geometry)> {
        let geometry = self.geometry(input.into())?;
        NHWC.check(name, shape, geometry.output_shape())?;
        NHWC.check("the argmax", argmax, geometry.output_shape())?;
        Ok((self.simd.map_or_else(Simd::detect, Ok)?, geometry))
    }

    /// The maxima and their argmax.
    pub fn forward(&self, input: ArrayView4<f32>) -> Result<(Array4<f32>, Array4<i64>)> {
        let shape = self.geometry(input.dim().into())?.output_shape();
        let (mut output, mut argmax) = (zeros(shape)?, zeros(shape)?);
        self.forward_into(input, output.view_mut(), argmax.view_mut())?;
        Ok((output, argmax))
    }

    /// As [`Self::forward`].
    pub fn forward_into(
        &self,
        input: ArrayView4<f32>,
        output: ArrayViewMut4<f32>,
        argmax: ArrayViewMut4<i64>,
    ) -> Result<()> {
        let (simd, geometry) =
            self.plan(input.dim(), ("the output", output.shape()), argmax.shape())?;
        let per_image: usize = input.shape()[1..].iter().product();
        let limit = u32::MAX as usize;
        ensure!(per_image <= limit, "an image has {per_image} elements, and the limit is {limit}");
        let input = NHWC.read(simd, input)?;
        NHWC.write(simd, output, |output| {
            NHWC.write(simd, argmax, |indices| {
                let input = Source::plain(&input, geometry.in_channels);
                let argmax = Argmax::Flat { indices, include_batch: self.include_batch };
                let options = MaxPoolOptions { propagates_nans: self.propagate_nans, signs: None };
                max_pool::forward(simd, &geometry, &input, options, output, argmax);
                Ok(())
            })
        })
    }

    /// The gradient of an input of `input_shape`: each output gradient, added at its argmax. An
    /// argmax outside its own image is an error.
    pub fn argmax_grad(
        &self,
        input_shape: [usize; 4],
        output_grad: ArrayView4<f32>,
        argmax: ArrayView4<i64>,
    ) -> Result<Array4<f32>> {
        self.plan(input_shape, ("the output gradient", output_grad.shape()), argmax.shape())?;
        let mut input_grad = zeros(input_shape)?;
        self.argmax_grad_into(output_grad, argmax, input_grad.view_mut())?;
        Ok(input_grad)
    }

    /// As [`Self::argmax_grad`]. After a bad argmax, `input_grad` may be partly written.
    pub fn argmax_grad_into(
        &self,
        output_grad: ArrayView4<f32>,
        argmax: ArrayView4<i64>,
        input_grad: ArrayViewMut4<f32>,
    ) -> Result<()> {
        let given = ("the output gradient", output_grad.shape());
        let (simd, geometry) = self.plan(input_grad.dim(), given, argmax.shape())?;
        let (output_grad, argmax) = (NHWC.read(simd, output_grad)?, NHWC.read(simd, argmax)?);
        NHWC.write(simd, input_grad, |to| {
            max_pool::flat_argmax_grad(
                simd,
                &geometry,
                &output_grad,
                (&argmax, self.include_batch),
                to,
            )
        })
    }

    /// The gradient of [`Self::argmax_grad`]: `grad`, which has the input's shape, gathered at the
    /// argmax.
    pub fn argmax_grad_grad(
        &self,
        grad: ArrayView4<f32>,
        argmax: ArrayView4<i64>,
    ) -> Result<Array4<f32>> {
        let mut output = zeros(self.geometry(grad.dim().into())?.output_shape())?;
        self.argmax_grad_grad_into(grad, argmax, output.view_mut())?;
        Ok(output)
    }

    /// As [`Self::argmax_grad_grad`]. After a bad argmax, `output` may be partly written.
    pub fn argmax_grad_grad_into(
        &self,
        grad: ArrayView4<f32>,
        argmax: ArrayView4<i64>,
        output: ArrayViewMut4<f32>,
    ) -> Result<()> {
        let (simd, geometry) =
            self.plan(grad.dim(), ("the output", output.shape()), argmax.shape())?;
        let (grad, argmax) = (NHWC.read(simd, grad)?, NHWC.read(simd, argmax)?);
        NHWC.write(simd, output, |to| {
            max_pool::flat_argmax_grad_grad(
                simd,
                &geometry,
                &grad,
                (&argmax, self.include_batch),
                to,
            )
        })
    }
}
