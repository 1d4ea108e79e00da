use super::function::signature;
use super::{Call, Function};
use crate::Var;
use crate::error::{Result, ensure};
use crate::geometry::element_count;
use crate::graph::Op;

impl Var {
    /// The same elements, in row-major order, under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Var> {
        if shape == self.shape() { Ok(self) } else { Var::apply(Reshape(shape), &[self]) }
    }

    /// Joins all axes but the first. Images flatten in NHWC order.
    pub fn flatten(self) -> Result<Var> {
        let (batch, rest) = self.shape().split_first().unwrap_or((&1, &[]));
        let shape = [*batch, rest.iter().product()];
        self.reshape(&shape)
    }
}

pub(super) struct Reshape<'a>(pub &'a [usize]);

impl Function for Reshape<'_> {
    signature!(self, "reshape", Op::Reshape, |inputs| {
        let (from, shape) = (inputs[0], self.0);
        let (old, new) = (element_count(from)?, element_count(shape)?);
        ensure!(old == new, "{from:?} has {old} elements, and {shape:?} has {new}");
        Ok(shape.to_vec())
    });

    fn forward(self, call: Call) -> Result<Var> {
        view(call)
    }
}

/// The input's buffer under the output's shape, which has as many elements.
pub(super) fn view(call: Call) -> Result<Var> {
    let view = call.input(0)?.reshaped(call.shape());
    call.record(view, |back| back.output_gradient().and_then(|gradient| back.pass_on(0, gradient)))
}
