/// A value for rows and one for columns. A single number stands for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair(pub [usize; 2]);

impl From<usize> for Pair {
    fn from(both: usize) -> Self {
        Self([both; 2])
    }
}

impl From<[usize; 2]> for Pair {
    fn from(pair: [usize; 2]) -> Self {
        Self(pair)
    }
}

/// How far a window may reach past the edges of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// TensorFlow's SAME: the output has `ceil(input / stride)` positions, and an odd row or
    /// column of padding goes at the end.
    Same,
    /// No padding.
    Valid,
    /// `dilation * (window - 1) / 2` on every side, as in PyTorch's and timm's networks.
    Centered,
    /// Top, bottom, left and right.
    Explicit([usize; 4]),
}

impl From<usize> for Padding {
    fn from(every_side: usize) -> Self {
        Self::Explicit([every_side; 4])
    }
}

/// A sliding window. Each pair is rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Taps along each axis.
    pub size: [usize; 2],
    /// The distance between two positions.
    pub stride: [usize; 2],
    /// The distance between two taps.
    pub dilation: [usize; 2],
    /// The reach past the edges.
    pub padding: Padding,
}

impl Window {
    /// A window with stride 1, no dilation and no padding.
    pub fn new(size: impl Into<Pair>) -> Self {
        Self { size: size.into().0, stride: [1; 2], dilation: [1; 2], padding: Padding::Valid }
    }
}

/// Gives a type the builder methods for the [`Window`] at the given field.
macro_rules! window_setters {
    ($($field:ident).*) => {
        /// Sets the stride: one number, or `[rows, columns]`.
        pub fn stride(mut self, stride: impl Into<$crate::geometry::Pair>) -> Self {
            self$(.$field)*.stride = stride.into().0;
            self
        }

        /// Sets the padding: a [`Padding`](crate::geometry::Padding), or a number for every side.
        pub fn padding(mut self, padding: impl Into<$crate::geometry::Padding>) -> Self {
            self$(.$field)*.padding = padding.into();
            self
        }
    };
    ($($field:ident).*; dilation) => {
        $crate::geometry::window_setters!($($field).*);

        /// Sets the dilation: one number, or `[rows, columns]`.
        pub fn dilation(mut self, dilation: impl Into<$crate::geometry::Pair>) -> Self {
            self$(.$field)*.dilation = dilation.into().0;
            self
        }
    };
}

pub(crate) use window_setters;

impl Window {
    window_setters!(; dilation);
}
