//! The norms that take their statistics within one image.

mod layer;

pub(crate) use layer::LayerNorm;

pub(crate) use super::flat::GroupNorm;

/// The mean of some values, and the inverse of their deviation.
pub(crate) type Statistics = [f32; 2];

/// Where the gradients of a norm's three inputs go.
pub(crate) struct NormGradients<'a> {
    pub input: &'a mut [f32],
    pub scale: &'a mut [f32],
    pub shift: &'a mut [f32],
}

impl NormGradients<'_> {
    /// Adds up `parts`, each of which is the sums for the scale and then those for the shift.
    pub(super) fn add_up(&mut self, parts: &[f32]) {
        let channels = self.scale.len();
        let mut totals = vec![0.0; 2 * channels];
        for part in parts.chunks_exact(2 * channels) {
            totals.iter_mut().zip(part).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        let outputs = self.scale.iter_mut().chain(&mut *self.shift);
        outputs.zip(totals).for_each(|(to, total)| *to = total as f32);
    }
}
