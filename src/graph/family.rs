use serde::{Deserialize, Serialize};

/// The ops that reports count together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Family {
    /// 1x1 convolutions and matrix products.
    Pointwise,
    Depthwise,
    /// All other convolutions.
    Dense,
    Pooling,
    Norm,
    Other,
}

impl Family {
    pub fn is_matrix_product(self) -> bool {
        matches!(self, Self::Pointwise | Self::Dense)
    }

    pub fn has_filter(self) -> bool {
        self.is_matrix_product() || self == Self::Depthwise
    }

    /// Whether its ops are layers with names of their own.
    pub fn has_layer(self) -> bool {
        self.has_filter() || self == Self::Norm
    }
}

/// An op as the ledger knows it.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub name: &'static str,
    pub family: Family,
}

impl From<&'static str> for Label {
    fn from(name: &'static str) -> Self {
        Self { name, family: Family::Other }
    }
}
