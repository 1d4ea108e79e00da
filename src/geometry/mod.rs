//! Window, stride, dilation and padding arithmetic, validated once for the kernels and the cost
//! model.

mod axis;
mod walk;
mod window;

use std::ops::Range;

pub(crate) use axis::Axis;
pub(crate) use walk::{Phase, Tap, Walk};
pub(crate) use window::window_setters;
pub use window::{Padding, Pair, Window};

use crate::error::{Result, ensure, invalid};

/// The most elements in a tensor. Sizes in bytes, and sums of many of them, cannot overflow.
const MAX_ELEMENTS: u64 = 1 << 44;

/// The number of elements in `shape`, unless it is absurdly large.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize> {
    let limit = MAX_ELEMENTS.min(isize::MAX as u64 / 8);
    shape
        .iter()
        .try_fold(1u64, |count, &size| count.checked_mul(size.max(1) as u64))
        .filter(|&count| count <= limit)
        .map(|_| shape.iter().product())
        .ok_or_else(|| invalid!("shape {shape:?} overflows the limit of {limit} elements"))
}

/// How a convolution's output channels read its input channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connectivity {
    /// Each reads all. The filter is `[rows, columns, in, out]`.
    Dense,
    /// Output channel `c * M + m` reads input channel `c`. The filter is `[rows, columns, C, M]`.
    Depthwise,
}

/// A window placed on an NHWC input, with every size checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(crate) batch: usize,
    pub(crate) rows: Axis,
    pub(crate) columns: Axis,
    pub(crate) in_channels: usize,
    pub(crate) out_channels: usize,
    pub(crate) connectivity: Connectivity,
}

impl Geometry {
    /// A convolution of `input` with a filter of the given shape, which sets the window's size.
    pub fn convolution(
        connectivity: Connectivity,
        input: [usize; 4],
        filter: [usize; 4],
        window: Window,
    ) -> Result<Self> {
        let [rows, columns, expected, last] = filter;
        let given = input[3];
        ensure!(given == expected, "input has {given} channels, the filter expects {expected}");
        ensure!(last > 0, "filter {filter:?} has 0 output channels, and needs at least 1");
        let filter_elements = element_count(&filter)?;
        let out_channels = match connectivity {
            Connectivity::Dense => last,
            Connectivity::Depthwise => expected * last,
        };
        let window = Window { size: [rows, columns], ..window };
        let geometry = Self::new(connectivity, input, out_channels, &window)?;
        geometry.check_work(filter_elements)
    }

    /// A pool over `input`. Every window must cover some real input.
    pub fn pool(input: [usize; 4], window: Window) -> Result<Self> {
        ensure!(window.dilation == [1; 2], "a pool takes no dilation, got {:?}", window.dilation);
        let geometry = Self::new(Connectivity::Depthwise, input, input[3], &window)?;
        for axis in [&geometry.rows, &geometry.columns] {
            let padding = axis.pad_before.max(axis.pad_after);
            ensure!(
                padding < axis.window,
                "a pool's padding of {padding} must be less than its window of {}",
                axis.window
            );
        }
        geometry.check_work(element_count(&[geometry.taps(), input[3]])?)
    }

    fn new(
        connectivity: Connectivity,
        input: [usize; 4],
        out_channels: usize,
        window: &Window,
    ) -> Result<Self> {
        element_count(&input)?;
        let [batch, rows, columns, in_channels] = input;
        ensure!(in_channels > 0, "input {input:?} has 0 channels, and needs at least 1");
        let (rows, columns) = (Axis::new(rows, window, 0)?, Axis::new(columns, window, 1)?);
        let geometry = Self { batch, rows, columns, in_channels, out_channels, connectivity };
        element_count(&geometry.output_shape())?;
        Ok(geometry)
    }

    fn check_work(self, per_position: usize) -> Result<Self> {
        let positions = self.output_pixels();
        ensure!(
            (positions as u128 * per_position as u128) < 1 << 56,
            "{positions} positions of {per_position} operations each overflow the operation count"
        );
        Ok(self)
    }

    /// Batch, rows, columns and channels of the input.
    pub fn input_shape(&self) -> [usize; 4] {
        [self.batch, self.rows.input, self.columns.input, self.in_channels]
    }

    /// Batch, rows, columns and channels of the output.
    pub fn output_shape(&self) -> [usize; 4] {
        [self.batch, self.rows.output, self.columns.output, self.out_channels]
    }

    /// The shape of a convolution's filter.
    pub fn filter_shape(&self) -> [usize; 4] {
        let last = match self.connectivity {
            Connectivity::Dense => self.out_channels,
            Connectivity::Depthwise => self.out_channels / self.in_channels,
        };
        [self.rows.window, self.columns.window, self.in_channels, last]
    }

    /// The padding that applies: top, bottom, left, right.
    pub fn padding(&self) -> [usize; 4] {
        let (rows, columns) = (self.rows, self.columns);
        [rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after]
    }

    /// The same window on some `rows` of the output of `batch` images, and the input rows it takes.
    pub(crate) fn band(&self, batch: usize, rows: Range<usize>) -> (Self, Range<usize>) {
        let (rows, inputs) = self.rows.band(rows);
        (Self { batch, rows, ..*self }, inputs)
    }

    /// The same on some input `rows` of one image, with the rows of the output that read them.
    pub(crate) fn band_of_inputs(&self, rows: Range<usize>) -> (Self, Range<usize>) {
        let (rows, outputs) = self.rows.band_of_inputs(rows);
        (Self { batch: 1, rows, ..*self }, outputs)
    }

    /// The same window on one image.
    pub(crate) fn of_one_image(&self) -> Self {
        Self { batch: 1, ..*self }
    }

    pub(crate) fn taps(&self) -> usize {
        self.rows.window * self.columns.window
    }

    pub(crate) fn input_pixels(&self) -> usize {
        self.batch * self.rows.input * self.columns.input
    }

    pub(crate) fn output_pixels(&self) -> usize {
        self.batch * self.rows.output * self.columns.output
    }

    pub(crate) fn input_len(&self) -> usize {
        self.input_pixels() * self.in_channels
    }

    pub(crate) fn output_len(&self) -> usize {
        self.output_pixels() * self.out_channels
    }

    pub(crate) fn filter_len(&self) -> usize {
        self.filter_shape().iter().product()
    }

    pub(crate) fn is_pointwise(&self) -> bool {
        self.rows.is_pointwise() && self.columns.is_pointwise()
    }

    /// The forward pass along rows and along columns.
    pub(crate) fn forward_walks(&self) -> [Walk; 2] {
        [Walk::forward(&self.rows), Walk::forward(&self.columns)]
    }

    /// The input gradient's pass along rows and along columns.
    pub(crate) fn backward_walks(&self) -> [Walk; 2] {
        [Walk::backward(&self.rows), Walk::backward(&self.columns)]
    }
}
