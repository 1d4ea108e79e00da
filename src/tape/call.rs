use std::any::Any;
use std::rc::Rc;

use super::{Backward, Computed, Contents, LaunchCost, Pass, Site, Tape, Var};
use crate::Tensor;
use crate::cost::Cost;
use crate::error::{Result, ensure};
use crate::graph::Label;
use crate::kernels::Simd;

/// One use of a [`Function`](crate::ops::Function), whose shapes are checked.
///
/// A shape-only run skips the kernels that [`Self::compute`] and [`Backward::compute`] are given, and
/// its tensors have no elements. So read and write elements within those kernels.
pub struct Call<'a> {
    pub(crate) inputs: &'a [Var],
    pub(crate) site: Site,
    pub(crate) label: Label,
}

impl<'a> Call<'a> {
    pub(crate) fn tape(&self) -> &'a Tape {
        self.inputs[0].tape()
    }

    /// The shape of the output.
    pub fn shape(&self) -> &[usize] {
        &self.site.shape
    }

    /// The input at this place.
    pub fn input(&self, place: usize) -> Result<Tensor> {
        self.inputs[place].plain()
    }

    /// Whether that input needs a gradient. If none does, nothing has to be saved.
    pub fn wants_gradient(&self, place: usize) -> Result<bool> {
        Ok(self.inputs[place].computed()?.node.is_some())
    }

    /// A tensor with arbitrary elements, for the kernel to fill and the backward pass to keep.
    pub fn alloc(&self, shape: &[usize]) -> Result<Tensor> {
        self.tape().alloc(shape)
    }

    /// Runs and times `kernel`, which must write every element of the output.
    pub fn compute(&self, cost: Cost, kernel: impl FnOnce(Simd, &mut [f32])) -> Result<Tensor> {
        self.tape().compute(&self.site, self.cost(cost), kernel)
    }

    /// Ends the call. If some input needs a gradient, the tape keeps `backward` with all that it
    /// holds.
    pub fn record(
        self,
        output: Tensor,
        backward: impl FnOnce(&mut Backward) -> Result<()> + 'static,
    ) -> Result<Var> {
        let (name, given, shape) = (self.label.name, output.shape(), self.shape());
        ensure!(
            given == shape,
            "{name}: its output has shape {given:?}, and was to have {shape:?}"
        );
        self.record_lazy(output.into(), None, backward)
    }

    /// As [`Self::record`]. See [`Backward::offer`] for `offer`.
    pub(crate) fn record_lazy(
        self,
        contents: Contents,
        offer: Option<Rc<dyn Any>>,
        backward: impl FnOnce(&mut Backward) -> Result<()> + 'static,
    ) -> Result<Var> {
        let inputs = self.inputs.iter().map(|input| Ok(input.computed()?.node));
        let inputs = inputs.collect::<Result<_>>()?;
        let output = (&self.site, contents.precision());
        let node = self.tape().record(output, self.label, inputs, offer, backward)?;
        Ok(Var::ready(self.tape(), self.site, Computed { contents, node, origin: None }))
    }

    pub(crate) fn cost(&self, cost: Cost) -> LaunchCost {
        LaunchCost::new(self.label, Pass::Forward, cost)
    }
}
