use super::unit::FusedConv;
use crate::Var;
use crate::error::Result;
use crate::kernels::Activation;
use crate::tape::{Described, Detail, LaunchCost, Pass};

impl Activation {
    /// Its name in the ledger, and its FLOPs an element, forward and backward.
    fn account(self) -> Option<(&'static str, u64, u64)> {
        match self {
            Self::Identity => None,
            Self::Relu => Some(("relu", 1, 1)),
            Self::Relu6 => Some(("relu6", 2, 2)),
            Self::HardSigmoid => Some(("hard_sigmoid", 4, 3)),
            Self::HardSwish => Some(("hard_swish", 5, 5)),
            Self::Sigmoid => Some(("sigmoid", 3, 3)),
            Self::Silu => Some(("silu", 3, 8)),
        }
    }

    /// Adds one of its passes over `len` elements to `job`.
    pub(super) fn join(self, job: LaunchCost, pass: Pass, len: usize) -> LaunchCost {
        let Some((op, forward, backward)) = self.account() else { return job };
        job.with(op, pass, len as u64 * if pass == Pass::Forward { forward } else { backward })
    }
}

macro_rules! shorthands {
    ($($method:ident $variant:ident),*) => {$(
        #[doc = concat!("Applies [`Activation::", stringify!($variant), "`].")]
        pub fn $method(self) -> Result<Var> {
            self.activate(Activation::$variant)
        }
    )*};
}

impl Var {
    /// Applies `activation` to each element.
    pub fn activate(self, activation: Activation) -> Result<Var> {
        let Some((op, ..)) = activation.account() else { return Ok(self) };
        let (mut unit, _) = FusedConv::extending(&self, |_| true)?;
        unit.activation = activation;
        self.tape().defer(self.site().clone(), unit).described(op, [&self], || Detail::None)
    }

    shorthands!(relu Relu, relu6 Relu6, hard_sigmoid HardSigmoid, hard_swish HardSwish, sigmoid Sigmoid, silu Silu);
}
