use std::ops::Range;

use super::{Padding, Window};
use crate::error::{Result, ensure};

/// The largest window, stride, dilation or padding. A tap's index then fits in 32 bits.
const MAX_EXTENT: usize = 32_767;

/// A window placed on the rows or the columns of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub input: usize,
    pub output: usize,
    pub window: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: usize,
    pub pad_after: usize,
}

impl Axis {
    /// `index` is 0 for rows and 1 for columns.
    pub fn new(input: usize, window: &Window, index: usize) -> Result<Self> {
        let name = ["rows", "columns"][index];
        ensure!(input > 0, "the input has 0 {name}, and needs at least 1");
        for (what, pair) in
            [("window", window.size), ("stride", window.stride), ("dilation", window.dilation)]
        {
            ensure!(
                (1..=MAX_EXTENT).contains(&pair[index]),
                "the {what} is {}x{}, and each side must be from 1 to {MAX_EXTENT}",
                pair[0],
                pair[1]
            );
        }
        let (stride, dilation) = (window.stride[index], window.dilation[index]);
        let span = (window.size[index] - 1) * dilation + 1;
        let (pad_before, pad_after) = match window.padding {
            Padding::Valid => (0, 0),
            Padding::Centered => ((span - 1) / 2, (span - 1) / 2),
            Padding::Same => {
                let total = ((input.div_ceil(stride) - 1) * stride + span).saturating_sub(input);
                (total / 2, total - total / 2)
            }
            Padding::Explicit(sides) => {
                ensure!(
                    sides.iter().all(|&side| side <= MAX_EXTENT),
                    "the padding is {sides:?}, and each side must be at most {MAX_EXTENT}"
                );
                (sides[2 * index], sides[2 * index + 1])
            }
        };
        let padded = input + pad_before + pad_after;
        ensure!(
            span <= padded,
            "the window spans {span} {name}, and the input has only {padded} with its padding"
        );
        let output = (padded - span) / stride + 1;
        let window = window.size[index];
        Ok(Self { input, output, window, stride, dilation, pad_before, pad_after })
    }

    /// Whether each output position reads the input position of the same index, and no other.
    pub fn is_pointwise(&self) -> bool {
        self.window == 1 && self.stride == 1 && self.input == self.output
    }

    pub fn span(&self) -> usize {
        (self.window - 1) * self.dilation + 1
    }

    /// Whether every window spans some real input.
    pub fn always_meets_input(&self) -> bool {
        self.pad_before.max(self.pad_after) < self.span()
    }

    /// The axis that computes only `outputs`, and the inputs that it takes. All the outputs take all
    /// the inputs, read or not.
    pub fn band(&self, outputs: Range<usize>) -> (Self, Range<usize>) {
        if outputs.len() == self.output {
            return (*self, 0..self.input);
        }
        let (start, end) =
            (outputs.start * self.stride, (outputs.end - 1) * self.stride + self.span());
        let inputs = start.saturating_sub(self.pad_before)..(end - self.pad_before).min(self.input);
        let (pad_before, pad_after) =
            (self.pad_before.saturating_sub(start), end - self.pad_before - inputs.end);
        (
            Self { input: inputs.len(), output: outputs.len(), pad_before, pad_after, ..*self },
            inputs,
        )
    }

    /// Whether every input lies under some window, with no gaps between the taps.
    pub fn reads_all_inputs(&self) -> bool {
        let end = (self.output - 1) * self.stride + self.window;
        self.dilation == 1 && self.stride <= self.window && end >= self.pad_before + self.input
    }

    /// The axis that has only `inputs`, and the outputs that read any of them. It must
    /// [read all](Self::reads_all_inputs).
    pub fn band_of_inputs(&self, inputs: Range<usize>) -> (Self, Range<usize>) {
        let (start, end) = (inputs.start + self.pad_before, inputs.end + self.pad_before);
        let first = (start + 1).saturating_sub(self.window).div_ceil(self.stride);
        let outputs = first..end.div_ceil(self.stride).min(self.output);
        let pad_before = start - first * self.stride;
        let pad_after = (outputs.end - 1) * self.stride + self.window - end;
        (
            Self { input: inputs.len(), output: outputs.len(), pad_before, pad_after, ..*self },
            outputs,
        )
    }

    /// The real input positions under an undilated window at output `position`.
    #[inline]
    pub fn covered(&self, position: usize) -> Range<usize> {
        let start = position * self.stride;
        let end = (start + self.window).saturating_sub(self.pad_before).min(self.input);
        start.saturating_sub(self.pad_before)..end
    }
}
