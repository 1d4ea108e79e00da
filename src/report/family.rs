//! What reports call a kernel, and which others it goes with.

use crate::Pass;
use crate::tape::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Pointwise,
    Depthwise,
    Dense,
    Pooling,
    Other,
}

impl Family {
    pub const ALL: [Self; 5] =
        [Self::Pointwise, Self::Depthwise, Self::Dense, Self::Pooling, Self::Other];

    pub fn of(op: &str) -> Self {
        match op {
            "conv2d_1x1" | "linear" => Self::Pointwise,
            "depthwise_conv2d" => Self::Depthwise,
            "conv2d" => Self::Dense,
            _ if op.contains("pool") => Self::Pooling,
            _ => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pointwise => "1x1 and linear",
            Self::Depthwise => "depthwise",
            Self::Dense => "other convolutions",
            Self::Pooling => "pooling",
            Self::Other => "the rest",
        }
    }

    pub fn is_matrix_product(self) -> bool {
        matches!(self, Self::Pointwise | Self::Dense)
    }

    pub fn has_filter(self) -> bool {
        self.is_matrix_product() || self == Self::Depthwise
    }
}

/// The op whose kernel it is. The other members ride on that.
pub(super) fn leading_op(entry: &Entry) -> &str {
    entry.members.first().map_or("", |(op, _)| op)
}

/// The leading op and its passes, such as `conv2d_1x1 backprop_input+filter`.
pub(super) fn kernel_name(entry: &Entry) -> String {
    let filters = entry.members.iter().filter(|(op, _)| Family::of(op).has_filter());
    match (entry.members.first(), filters.count()) {
        (Some((_, Pass::Forward)), 2..) => "convolution chain forward".to_owned(),
        (Some((op, _)), 2..) => format!("{op} backprop_input+filter"),
        (Some((op, pass)), _) => format!("{op} {}", pass.name()),
        (None, _) => String::new(),
    }
}

/// What to call the output of `op` in `layer`. An op with no parameters has no name of its own.
pub(super) fn layer_name(layer: &str, op: &str) -> String {
    match layer {
        "" => op.to_owned(),
        _ if Family::of(op).has_filter() || op == "batch_norm" => layer.to_owned(),
        _ => format!("{layer} > {op}"),
    }
}
