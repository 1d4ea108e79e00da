use super::Activation;
use crate::kernels::simd::{Floats, LINE, Vector};

/// A value for each channel, padded so that a whole vector can be loaded at any of them.
#[derive(Clone)]
pub(crate) struct PerChannel(Vec<f32>);

impl PerChannel {
    pub fn from_fn(channels: usize, value: impl FnMut(usize) -> f32) -> Self {
        let mut values = Vec::with_capacity(channels + LINE);
        values.extend((0..channels).map(value));
        values.resize(channels + LINE, 0.0);
        Self(values)
    }

    pub fn filled(channels: usize, value: f32) -> Self {
        Self::from_fn(channels, |_| value)
    }

    pub fn from_slice(values: &[f32]) -> Self {
        Self::from_fn(values.len(), |channel| values[channel])
    }

    /// The values from `channel` on, with their padding.
    #[inline(always)]
    pub fn padded_from(&self, channel: usize) -> *const f32 {
        self.0.as_ptr().wrapping_add(channel)
    }

    /// # Safety
    /// `channel` is below the length.
    #[inline(always)]
    pub unsafe fn load<V: Vector>(&self, v: V, channel: usize) -> Floats<V> {
        // SAFETY: a line of padding follows the last channel.
        unsafe { v.load(self.padded_from(channel)) }
    }
}

impl std::ops::Deref for PerChannel {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.0[..self.0.len() - LINE]
    }
}

/// A buffer `y` that stands for `activation(scale * y + shift)`.
pub(crate) struct Pending {
    pub scale: PerChannel,
    pub shift: PerChannel,
    /// What the gradient's sums centre `y` on, to keep their precision.
    pub mean: PerChannel,
    pub activation: Activation,
}

impl Pending {
    pub fn new(scale: PerChannel, activation: Activation) -> Self {
        let zeros = PerChannel::filled(scale.len(), 0.0);
        Self { scale, shift: zeros.clone(), mean: zeros, activation }
    }

    pub fn has_channels(&self, channels: usize) -> bool {
        [&self.scale, &self.shift, &self.mean].iter().all(|values| values.len() == channels)
    }
}

/// The gradient `dz` at a batch norm's output stands for the gradient at its input `y`:
/// `scale * dz + slope * (y - mean) + offset`.
pub(crate) struct NormGradient {
    pub scale: PerChannel,
    pub slope: PerChannel,
    pub mean: PerChannel,
    pub offset: PerChannel,
}

impl NormGradient {
    pub fn has_channels(&self, channels: usize) -> bool {
        [&self.scale, &self.slope, &self.mean, &self.offset].iter().all(|v| v.len() == channels)
    }
}
