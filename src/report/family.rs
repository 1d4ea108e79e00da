//! What reports call a kernel, and which others it goes with.

use crate::Pass;
use crate::graph::Family;
use crate::tape::Entry;

impl Family {
    /// Those that a chart tells apart.
    pub(super) const SHOWN: [Self; 5] =
        [Self::Pointwise, Self::Depthwise, Self::Dense, Self::Pooling, Self::Other];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pointwise => "1x1 and linear",
            Self::Depthwise => "depthwise",
            Self::Dense => "other convolutions",
            Self::Pooling => "pooling",
            Self::Norm | Self::Other => "the rest",
        }
    }
}

/// That of the op whose kernel it is. The other members are fused with that op.
pub(super) fn shown_family(entry: &Entry) -> Family {
    entry.families.first().copied().filter(|it| Family::SHOWN.contains(it)).unwrap_or(Family::Other)
}

/// The leading op and its passes, such as `conv2d_1x1 backprop_input+filter`.
pub(super) fn kernel_name(entry: &Entry) -> String {
    let filters = entry.families.iter().filter(|family| family.has_filter());
    match (entry.members.first(), filters.count()) {
        (Some((_, Pass::Forward)), 2..) => "convolution chain forward".to_owned(),
        (Some((op, _)), 2..) => format!("{op} backprop_input+filter"),
        (Some((op, pass)), _) => format!("{op} {}", pass.name()),
        (None, _) => String::new(),
    }
}

/// What to call the output of `op` in `layer`. An op with no parameters has no name of its own.
pub(super) fn layer_name(layer: &str, op: &str, family: Family) -> String {
    match layer {
        "" => op.to_owned(),
        _ if family.has_layer() => layer.to_owned(),
        _ => format!("{layer} > {op}"),
    }
}
