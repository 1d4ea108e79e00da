use crate::error::{Result, invalid};
use crate::kernels::dropout::dropout;
use crate::tape::Detail;
use crate::{Mode, Tensor, Var};

impl Var {
    /// In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
    pub fn dropout(self, rate: f32) -> Result<Var> {
        if !self.drops("dropout", rate)? {
            return Ok(self);
        }
        let key = self.tape().draw();
        self.self_adjoint("dropout", Detail::Opaque, move |simd, from, to| {
            dropout(simd, from, rate, key, to)
        })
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
