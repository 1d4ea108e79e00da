//! A convolution, a batch norm and an activation as one op, with any of the three left out.
//!
//! Each of those ops extends the deferred unit behind its input if it can, and starts a new one if
//! not. So any model gets the fusion, with no graph compiler.

mod backward;
mod folded;
mod forward;

use super::batch_norm::Norm;
use super::convolution::Filter;
use crate::error::Result;
use crate::kernels::Activation;
use crate::tape::{Deferred, Operand, Site};
use crate::{Tape, Var};

/// An inverted residual: expansion, depthwise convolution and projection.
const MAX_LINKS: usize = 3;

enum Input {
    Ready(Operand),
    /// A unit that folds, whose output only the next reads. If that folds too, they are a chain.
    Upstream(Box<FusedConv>, Site),
}

pub(super) struct FusedConv {
    input: Input,
    pub filter: Option<Filter>,
    pub norm: Option<Norm>,
    pub activation: Activation,
    /// Added to the output of a unit that [folds](Self::folds).
    pub residual: Option<Operand>,
    row_sums: Option<folded::RowSums>,
}

impl FusedConv {
    pub fn new(input: &Var) -> Result<Box<Self>> {
        Ok(Self::reading(Input::Ready(input.operand()?)))
    }

    fn reading(input: Input) -> Box<Self> {
        Box::new(Self {
            input,
            filter: None,
            norm: None,
            activation: Activation::Identity,
            residual: None,
            row_sums: None,
        })
    }

    /// A new unit for a convolution. A chain goes on through activations, and so ends at the narrow,
    /// linear output of a block.
    pub fn convolving(input: &Var) -> Result<Box<Self>> {
        let is_link = |unit: &Self| {
            unit.folds()
                && unit.activation != Activation::Identity
                && unit.operand().value.is_plain()
                && unit.links().count() < MAX_LINKS
        };
        match input.take_deferred(is_link) {
            Some(unit) => Ok(Self::reading(Input::Upstream(unit, input.site().clone()))),
            None => Self::new(input),
        }
    }

    /// This unit and those upstream of it, last first.
    fn links(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |unit| match &unit.input {
            Input::Ready(_) => None,
            Input::Upstream(unit, _) => Some(unit),
        })
    }

    /// What the first of the links reads.
    fn operand(&self) -> &Operand {
        match &self.input {
            Input::Ready(operand) => operand,
            Input::Upstream(unit, _) => unit.operand(),
        }
    }

    /// The unit behind `input` if it has nothing after its norm and `accepts` more, or a new one.
    pub fn extending(
        input: &Var,
        accepts: impl FnOnce(&Self) -> bool,
    ) -> Result<(Box<Self>, bool)> {
        match input.take_deferred(|unit: &Self| unit.ends_linear() && accepts(unit)) {
            Some(unit) => Ok((unit, true)),
            None => Ok((Self::new(input)?, false)),
        }
    }

    pub fn ends_linear(&self) -> bool {
        self.activation == Activation::Identity && self.residual.is_none()
    }

    /// The places on the tape of the input, the filter, the bias, and the norm's scale and shift.
    fn nodes(&self) -> [Option<usize>; 5] {
        let (filter, norm) = (self.filter.as_ref(), self.norm.as_ref());
        [
            self.operand().node,
            filter.and_then(|filter| filter.weights.node),
            filter.and_then(|filter| filter.bias.as_ref()?.node),
            norm.and_then(|norm| norm.scale.node),
            norm.and_then(|norm| norm.shift.node),
        ]
    }

    /// Whether the norm can go into the filter: no statistics are taken and no gradient is needed.
    pub fn folds(&self) -> bool {
        self.filter.is_some()
            && !self.uses_batch_statistics()
            && self.nodes().iter().all(Option::is_none)
    }
}

impl Deferred for FusedConv {
    fn run(mut self: Box<Self>, tape: &Tape, site: &Site) -> Result<Operand> {
        if !self.chains()
            && let Input::Upstream(unit, site) = self.input
        {
            self.input = Input::Ready(unit.run(tape, &site)?);
        }
        if self.folds() { self.run_folded(tape, site) } else { self.run_pending(tape, site) }
    }

    fn uses_batch_statistics(&self) -> bool {
        self.norm.as_ref().is_some_and(Norm::uses_batch)
    }
}
