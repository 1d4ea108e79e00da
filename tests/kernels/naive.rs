//! The oracle: windowed ops as plain f64 loops over NHWC arrays. It uses none of the library's
//! arithmetic, not even for shapes.

use mobigrad::geometry::{Padding, Window};
use mobigrad::ndarray::Array4;

/// The size of the output and the padding before the input, along rows and along columns.
fn place(input: [usize; 4], window: Window) -> Option<[(usize, usize); 2]> {
    let along = |axis: usize| {
        let (size, stride) = (input[1 + axis], window.stride[axis]);
        let span = (window.size[axis] - 1) * window.dilation[axis] + 1;
        let (before, after) = match window.padding {
            Padding::Valid => (0, 0),
            Padding::Centered => ((span - 1) / 2, (span - 1) / 2),
            Padding::Explicit(sides) => (sides[2 * axis], sides[2 * axis + 1]),
            Padding::Same => {
                let output = size.div_ceil(stride);
                return Some((output, ((output - 1) * stride + span).saturating_sub(size) / 2));
            }
        };
        Some(((before + size + after).checked_sub(span)? / stride + 1, before))
    };
    Some([along(0)?, along(1)?])
}

/// The shape of an output with `channels`, if the window fits.
pub fn output_shape(input: [usize; 4], window: Window, channels: usize) -> Option<[usize; 4]> {
    place(input, window).map(|[rows, columns]| [input[0], rows.0, columns.0, channels])
}

/// Calls `visit(output pixel, tap, input pixel)` for each tap that lies on the input, in row-major
/// order. Pixels count from the start of the batch.
pub fn for_each_tap(input: [usize; 4], window: Window, mut visit: impl FnMut(usize, usize, usize)) {
    let axes = place(input, window).expect("the window fits");
    let taps = |axis: usize, position: usize| {
        (0..window.size[axis]).filter_map(move |tap| {
            let padded = position * window.stride[axis] + tap * window.dilation[axis];
            Some((tap, padded.checked_sub(axes[axis].1).filter(|&at| at < input[1 + axis])?))
        })
    };
    let [(rows, _), (columns, _)] = axes;
    for pixel in 0..input[0] * rows * columns {
        let image = pixel / (rows * columns);
        for (tap_row, row) in taps(0, pixel / columns % rows) {
            for (tap_column, column) in taps(1, pixel % columns) {
                let tap = tap_row * window.size[1] + tap_column;
                visit(pixel, tap, (image * input[1] + row) * input[2] + column);
            }
        }
    }
}

/// A convolution, as the list of its products.
#[derive(Clone, Copy, Debug)]
pub struct Products {
    pub depthwise: bool,
    pub input: [usize; 4],
    pub filter: [usize; 4],
    pub window: Window,
}

impl Products {
    pub fn output_shape(&self) -> Option<[usize; 4]> {
        let groups = if self.depthwise { self.input[3] } else { 1 };
        output_shape(self.input, self.window, groups * self.filter[3])
    }

    /// Calls `visit` with the flat input, filter and output index of each product.
    fn for_each(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let [.., channels, last] = self.filter;
        let outputs = self.output_shape().unwrap()[3];
        for_each_tap(self.input, self.window, |to, tap, from| {
            for channel in 0..channels {
                let x = from * channels + channel;
                let w = (tap * channels + channel) * last;
                let y = to * outputs + if self.depthwise { channel * last } else { 0 };
                (0..last).for_each(|index| visit(x, w + index, y + index));
            }
        });
    }

    pub fn forward(&self, input: &[f64], filter: &[f64]) -> Array4<f64> {
        let mut output = Array4::zeros(self.output_shape().unwrap());
        let sums = output.as_slice_mut().unwrap();
        self.for_each(|x, w, y| sums[y] += input[x] * filter[w]);
        output
    }

    /// The gradients of the input and of the filter.
    pub fn backward(&self, input: &[f64], filter: &[f64], output_grad: &[f64]) -> [Array4<f64>; 2] {
        let mut grads = [Array4::zeros(self.input), Array4::zeros(self.filter)];
        let [input_grad, filter_grad] = grads.each_mut().map(|grad| grad.as_slice_mut().unwrap());
        self.for_each(|x, w, y| {
            input_grad[x] += output_grad[y] * filter[w];
            filter_grad[w] += output_grad[y] * input[x];
        });
        grads
    }
}

/// The index in the whole batch of each window's first maximum, or of its first NaN.
pub fn argmax(shape: [usize; 4], window: Window, input: &[f64]) -> Array4<usize> {
    let channels = shape[3];
    let mut argmax = Array4::from_elem(output_shape(shape, window, channels).unwrap(), usize::MAX);
    let winners = argmax.as_slice_mut().unwrap();
    for_each_tap(shape, window, |to, _, from| {
        for (rival, winner) in (from * channels..).zip(&mut winners[to * channels..][..channels]) {
            let loses = |best: f64| input[rival] > best || input[rival].is_nan() && !best.is_nan();
            if *winner == usize::MAX || loses(input[*winner]) {
                *winner = rival;
            }
        }
    });
    argmax
}
