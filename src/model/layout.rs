//! Moves a parameter's values between our order of axes and PyTorch's.

use crate::Parameter;
use crate::kernels::Simd;
use crate::kernels::transpose::transpose;
use crate::parameter::FileLayout;

/// A parameter seen as `[outputs, inputs, taps]` in a file and `[taps, inputs, outputs]` in memory.
pub(crate) struct Arrangement {
    pub file_shape: Vec<usize>,
    outputs: usize,
    inputs: usize,
    taps: usize,
}

impl Arrangement {
    pub fn of(parameter: &Parameter) -> Self {
        Self::new(parameter.layout(), parameter.shape())
    }

    pub fn new(layout: FileLayout, shape: &[usize]) -> Self {
        let file_shape = match (layout, shape) {
            (FileLayout::Matrix, &[inputs, outputs]) => vec![outputs, inputs],
            (FileLayout::Dense, &[rows, columns, inputs, outputs]) => {
                vec![outputs, inputs, rows, columns]
            }
            (FileLayout::Depthwise, &[rows, columns, channels, multiplier]) => {
                vec![channels.saturating_mul(multiplier), 1, rows, columns]
            }
            _ => return Self { file_shape: shape.to_vec(), outputs: 1, inputs: 1, taps: 1 },
        };
        let taps = file_shape[2..].iter().fold(1usize, |taps, &size| taps.saturating_mul(size));
        Self { outputs: file_shape[0], inputs: file_shape[1], taps, file_shape }
    }

    /// Writes `stored`, which it also uses as working space, to `values`.
    pub fn to_memory(&self, simd: Simd, stored: &mut [f32], values: &mut [f32]) {
        if self.inputs > 1 && self.taps > 1 {
            transpose(simd, stored, [self.inputs, self.taps], values);
            stored.copy_from_slice(values);
        }
        transpose(simd, stored, [self.outputs, self.taps * self.inputs], values);
    }

    pub fn to_file(&self, simd: Simd, values: &[f32]) -> Vec<f32> {
        let mut stored = vec![0.0; values.len()];
        transpose(simd, values, [self.taps * self.inputs, self.outputs], &mut stored);
        if self.inputs > 1 && self.taps > 1 {
            transpose(simd, &stored.clone(), [self.taps, self.inputs], &mut stored);
        }
        stored
    }
}
