use crate::kernels::simd::{Floats, Vector};

/// A float of this size has no fraction, so adding it rounds.
const WHOLE: f32 = 1.5 * (1 << 23) as f32;

/// The 256 values that an int8 tensor can hold: `scale * (level - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub scale: f32,
    pub zero_point: i8,
}

// Its scale is never NaN.
impl Eq for Grid {}

impl Grid {
    /// From 0 to 1, as bytes are.
    pub const PIXELS: Self = Self { scale: 1.0 / 255.0, zero_point: i8::MIN };

    /// The finest that has 0 and reaches both ends.
    pub fn covering(low: f32, high: f32) -> Self {
        let (below, above) = (-low.min(0.0), high.max(0.0));
        let levels_below = match (below > 0.0, above > 0.0) {
            (false, false) => return Self::PIXELS,
            (false, true) => 0.0,
            (true, false) => 255.0,
            (true, true) => (255.0 / (1.0 + above / below)).round().clamp(1.0, 254.0),
        };
        let scale = (below / levels_below.max(1.0)).max(above / (255.0 - levels_below).max(1.0));
        Self { scale: scale.max(f32::MIN_POSITIVE), zero_point: (levels_below - 128.0) as i8 }
    }

    /// The least and the most steps from zero.
    #[inline(always)]
    pub fn steps(self) -> [f32; 2] {
        let zero_point = f32::from(self.zero_point);
        [-128.0 - zero_point, 127.0 - zero_point]
    }

    #[inline(always)]
    pub(crate) fn apply<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        let [least, most] = self.steps();
        ((x * self.scale.recip()).clamp(least, most) + WHOLE - WHOLE) * self.scale
    }

    /// The gradient passes wherever rounding moves a value by half a step or less.
    #[inline(always)]
    pub(crate) fn backward<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        let [least, most] = self.steps();
        gradient.when(x.between((least - 0.5) * self.scale, (most + 0.5) * self.scale), x.v.zero())
    }
}
