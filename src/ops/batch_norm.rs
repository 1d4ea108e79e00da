use super::function::signature;
use super::{Call, Function, RunningStatistics, check_per_channel};
use crate::Var;
use crate::error::{Result, ensure};
use crate::fusion::{self, Norm};
use crate::graph::Op;

impl Var {
    /// Normalises each channel of the last axis, then scales and shifts it, as PyTorch does.
    ///
    /// The statistics are the batch's when training or calibrating, unless the running ones are
    /// frozen or the batch has only one value for each channel.
    pub fn batch_norm(
        self,
        scale: &Var,
        shift: &Var,
        statistics: &RunningStatistics,
    ) -> Result<Var> {
        Var::apply(BatchNorm(statistics), &[self, scale.clone(), shift.clone()])
    }
}

struct BatchNorm<'a>(&'a RunningStatistics);

impl Function for BatchNorm<'_> {
    signature!(
        self,
        "batch_norm",
        Op::BatchNorm {
            mean: self.0.running_mean.clone(),
            variance: self.0.running_var.clone(),
            epsilon: self.0.epsilon,
        },
        |inputs| {
            let (shape, expected) = (inputs[0], self.0.running_mean.shape()[0]);
            ensure!(
                shape.len() >= 2,
                "input has shape {shape:?}, and needs a batch axis and a channel axis"
            );
            let given = shape[shape.len() - 1];
            ensure!(
                given == expected && given > 0,
                "input has {given} channels, the batch norm expects {expected}"
            );
            check_per_channel("scale", inputs[1], given)?;
            check_per_channel("shift", inputs[2], given).map(|()| shape.to_vec())
        }
    );

    fn forward(self, call: Call) -> Result<Var> {
        let [input, scale, shift] = call.inputs else { unreachable!("it is given three") };
        let norm = Var::blame_layer(scale, self.name(), Norm::new(input, scale, shift, self.0))?;
        fusion::conv::normalize(call, norm)
    }
}
