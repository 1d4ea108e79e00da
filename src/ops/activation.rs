use super::function::signature;
use super::{Call, Function};
use crate::error::Result;
use crate::graph::Op;
use crate::kernels::Activation;
use crate::{Var, fusion};

struct Activate(&'static str, Activation);

impl Function for Activate {
    signature!(self, self.0, Op::Activation(self.1), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        fusion::conv::activate(call, self.1)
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
        let Some((name, ..)) = activation.account() else { return Ok(self) };
        Var::apply(Activate(name, activation), &[self])
    }

    shorthands!(relu Relu, relu6 Relu6, hard_sigmoid HardSigmoid, hard_swish HardSwish, sigmoid Sigmoid, silu Silu);
}
