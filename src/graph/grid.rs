/// The 256 values that an int8 tensor can hold: `scale * (level - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub scale: f32,
    pub zero_point: i8,
}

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

    /// The level that is nearest to `value`.
    pub fn level(self, value: f32) -> i8 {
        ((value / self.scale).round_ties_even() + f32::from(self.zero_point)) as i8
    }

    /// The least and the most steps from zero.
    pub fn steps(self) -> [f32; 2] {
        [i8::MIN, i8::MAX].map(|level| f32::from(level) - f32::from(self.zero_point))
    }
}
