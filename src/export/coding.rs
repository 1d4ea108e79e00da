use crate::Tensor;
use crate::kernels::Grid;

/// How an int8 model stores a node.
#[derive(Clone)]
pub enum Coding {
    /// As int8.
    Values(Grid),
    /// As int8 from -127 to 127, with a scale for each output channel, or one for all.
    Filter(Vec<f32>),
    /// As int32, with a scale for each channel.
    Bias(Vec<f32>),
}

impl Coding {
    pub const MOST_WEIGHT: f32 = 127.0;

    pub fn grid(&self) -> Option<Grid> {
        if let Self::Values(grid) = self { Some(*grid) } else { None }
    }

    /// The scales, which repeat along a constant's values.
    pub fn scales(&self) -> &[f32] {
        match self {
            Self::Values(grid) => std::slice::from_ref(&grid.scale),
            Self::Filter(scales) | Self::Bias(scales) => scales,
        }
    }

    pub fn zero_point(&self) -> i8 {
        self.grid().map_or(0, |grid| grid.zero_point)
    }

    /// The whole number of steps from zero that stands for each value.
    pub fn steps(&self, values: &Tensor) -> Tensor {
        let [least, most] = match self {
            Self::Values(grid) => grid.steps(),
            Self::Filter(_) => [-Self::MOST_WEIGHT, Self::MOST_WEIGHT],
            Self::Bias(_) => [i32::MIN, i32::MAX].map(|limit| limit as f32),
        };
        self.scaled(values, |value, scale| (value / scale).clamp(least, most).round_ties_even())
    }

    /// The values that the file has in place of these.
    pub fn round(&self, values: &Tensor) -> Tensor {
        self.scaled(&self.steps(values), |steps, scale| steps * scale)
    }

    /// `function` of each value and its scale.
    pub fn scaled(&self, values: &Tensor, function: impl Fn(f32, f32) -> f32) -> Tensor {
        let (mut values, scales) = (values.clone(), self.scales());
        for row in values.as_mut_slice().chunks_mut(scales.len()) {
            row.iter_mut().zip(scales).for_each(|(value, &scale)| *value = function(*value, scale));
        }
        values
    }

    /// Some of its [steps](Self::steps), as a file has them.
    pub fn bytes(&self, steps: &[f32]) -> Vec<u8> {
        let zero_point = f32::from(self.zero_point());
        match self {
            Self::Bias(_) => steps.iter().flat_map(|&steps| (steps as i32).to_le_bytes()).collect(),
            _ => steps.iter().map(|steps| (steps + zero_point) as i8 as u8).collect(),
        }
    }
}
