use super::function::signature;
use super::{Call, Function};
use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::kernels::softmax::{self, Scale};
use crate::{Var, cost};

impl Var {
    /// Turns the last axis into probabilities. Those below e^-50 of the highest are zero.
    pub fn softmax(self) -> Result<Var> {
        Var::apply(Softmax(Scale::Probability), &[self])
    }

    /// The logarithm of [`Self::softmax`], exact where that is zero.
    pub fn log_softmax(self) -> Result<Var> {
        Var::apply(Softmax(Scale::Logarithm), &[self])
    }
}

struct Softmax(Scale);

impl Function for Softmax {
    signature!(
        self,
        if self.0 == Scale::Probability { "softmax" } else { "log_softmax" },
        if self.0 == Scale::Probability { Op::Softmax } else { Op::LogSoftmax },
        |inputs| {
            let shape = inputs[0];
            ensure!(
                shape.last().is_some_and(|&last| last > 0),
                "shape {shape:?} has no last axis with values"
            );
            Ok(shape.to_vec())
        }
    );

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(scale), input, width) = (self, call.input(0)?, call.site.channels());
        let output = call.compute(cost::elementwise(input.len(), 5, 2), |simd, to| {
            softmax::forward(simd, scale, input.as_slice(), width, to);
        })?;
        call.record(output.clone(), move |back| {
            let gradient = back.output_gradient()?;
            back.compute(0, cost::elementwise(output.len(), 4, 3), |simd, to| {
                softmax::backward(simd, scale, output.as_slice(), gradient.as_slice(), width, to);
            })
        })
    }
}
