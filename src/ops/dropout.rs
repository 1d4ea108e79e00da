use super::elementwise::self_adjoint;
use super::function::signature;
use super::{Call, Function};
use crate::error::{Result, invalid};
use crate::graph::Op;
use crate::kernels::dropout::dropout;
use crate::{Mode, Tensor, Var};

impl Var {
    /// In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
    pub fn dropout(self, rate: f32) -> Result<Var> {
        if !self.drops("dropout", rate)? {
            return Ok(self);
        }
        Var::apply(Dropout { rate, key: self.tape().draw() }, &[self])
    }

    /// As [`Self::dropout`], for whole images of the batch. It goes on a residual branch.
    pub fn stochastic_depth(self, rate: f32) -> Result<Var> {
        if !self.drops("stochastic_depth", rate)? {
            return Ok(self);
        }
        let mut shape = self.shape().to_vec();
        shape.iter_mut().skip(1).for_each(|size| *size = 1);
        let ones = Tensor::new(&shape, vec![1.0; shape.iter().product()])?;
        let mask = self.tape().input(ones).dropout(rate)?;
        self * mask
    }

    fn drops(&self, op: &str, rate: f32) -> Result<bool> {
        if !(0.0..=1.0).contains(&rate) {
            return self.blame(op, Err(invalid!("the rate is {rate}, and must be from 0 to 1")));
        }
        Ok(rate > 0.0 && self.tape().mode() == Mode::Train)
    }
}

struct Dropout {
    rate: f32,
    key: u64,
}

impl Function for Dropout {
    signature!(self, "dropout", Op::Opaque("it is random".into()), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        self_adjoint(call, move |simd, from, to| dropout(simd, from, self.rate, self.key, to))
    }
}
