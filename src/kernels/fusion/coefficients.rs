use super::Activation;
use crate::kernels::simd::{Floats, LINE, Vector};

/// A value for each channel, aligned, and padded so that a whole vector can be loaded at any of them.
#[derive(Clone)]
pub(crate) struct PerChannel {
    lines: Vec<Line>,
    len: usize,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

impl PerChannel {
    pub fn from_fn(channels: usize, mut value: impl FnMut(usize) -> f32) -> Self {
        let mut lines = vec![Line([0.0; LINE]); channels.div_ceil(LINE) + 1];
        // SAFETY: the lines are at least this many floats, with no gaps.
        let values = unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), channels) };
        values.iter_mut().enumerate().for_each(|(channel, to)| *to = value(channel));
        Self { lines, len: channels }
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
        self.lines.as_ptr().cast::<f32>().wrapping_add(channel)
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
        // SAFETY: as in `from_fn`.
        unsafe { std::slice::from_raw_parts(self.padded_from(0), self.len) }
    }
}

/// A buffer `y` that stands for `activation(scale * y + shift)`.
#[derive(Clone)]
pub(crate) struct AffineActivation {
    pub scale: PerChannel,
    pub shift: PerChannel,
    /// What the gradient's sums centre `y` on, to keep their precision.
    pub mean: PerChannel,
    pub activation: Activation,
}

impl AffineActivation {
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
