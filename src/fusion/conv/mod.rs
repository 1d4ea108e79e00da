//! A convolution, a batch norm and an activation as one op, with any of the three left out.
//!
//! Each of those ops extends the deferred one behind its input if it can, and starts a new one if
//! not. So any model gets the fusion, with no graph compiler.

mod backward;
mod expansion;
mod filter;
mod folded;
mod forward;

use filter::Filter;

use super::Norm;
use super::value::Operand;
use crate::error::Result;
use crate::geometry::{Connectivity, Geometry};
use crate::kernels::Activation;
use crate::tape::{Call, Computed, Deferred, Site};
use crate::{Tape, Var};

/// An inverted residual: expansion, depthwise convolution and projection.
const MAX_LINKS: usize = 3;
/// A tensor up to this size is still in the caches when it is read, and gains nothing from bf16.
const MOST_CACHED_FLOATS: usize = 2 << 20;

/// Starts a convolution. A chain goes on through activations, and so ends at the narrow, linear
/// output of a block.
pub(crate) fn convolve(call: Call, geometry: Geometry) -> Result<Var> {
    let (input, filter) = (&call.inputs[0], Filter::new(&call, geometry)?);
    let is_link = |conv: &FusedConv| {
        conv.folds()
            && conv.activation != Activation::Identity
            && conv.operand().value.is_plain()
            && conv.links().count() < MAX_LINKS
    };
    let is_expansion =
        |conv: &FusedConv| conv.expands(call.tape()) && expansion::may_lead_to(&filter);
    let mut conv = match input.take_deferred(is_link) {
        Some(conv) => FusedConv::reading(Input::Upstream(conv, input.site().clone())),
        None => match input.take_deferred(is_expansion) {
            Some(mut conv) => {
                conv = conv.unchained(call.tape())?;
                conv.center(call.tape(), input.site())?;
                FusedConv::reading(Input::Expansion(conv, input.site().clone()))
            }
            None => FusedConv::new(input)?,
        },
    };
    conv.filter = Some(filter);
    call.tape().defer(call.site, conv)
}

/// A norm on the batch's statistics runs at once, so that the running ones move whether or not its
/// output is read. An activation can still join, because that is left to the reader.
pub(crate) fn normalize(call: Call, norm: Norm) -> Result<Var> {
    let (tape, input) = (call.tape(), &call.inputs[0]);
    let (mut conv, site) = match input.take_deferred(|conv: &FusedConv| conv.takes_norm()) {
        Some(conv) => (conv, input.site().clone()),
        None => (FusedConv::new(input)?, call.site),
    };
    conv.norm = Some(norm);
    if conv.uses_batch_statistics() {
        tape.settle()?;
        conv = conv.unchained(tape)?;
        match conv.expands(tape) {
            true => conv.center(tape, &site)?,
            false => conv.launched = Some(conv.launch(tape, &site)?),
        }
    }
    tape.defer(site, conv)
}

pub(crate) fn activate(call: Call, activation: Activation) -> Result<Var> {
    let input = &call.inputs[0];
    let mut conv =
        input.take_deferred(FusedConv::ends_linear).map_or_else(|| FusedConv::new(input), Ok)?;
    conv.activation = activation;
    call.tape().defer(call.site, conv)
}

/// The sum of the two inputs, if a convolution that folds can add the one as it stores the other.
pub(crate) fn add_residual(call: &Call) -> Result<Option<Var>> {
    for [branch, residual] in [[0, 1], [1, 0]].map(|places| places.map(|at| &call.inputs[at])) {
        let accepts =
            |conv: &FusedConv| conv.folds() && conv.ends_linear() && residual.is_constant();
        if let Some(mut conv) = branch.take_deferred(accepts) {
            conv.residual = Some(residual.computed()?.into());
            return call.tape().defer(branch.site().clone(), conv).map(Some);
        }
    }
    Ok(None)
}

enum Input {
    Ready(Operand),
    /// One that folds, whose output only the next reads. If that folds too, they are a chain.
    Upstream(Box<FusedConv>, Site),
    /// One that [expands](FusedConv::expands), whose output is never stored.
    Expansion(Box<FusedConv>, Site),
}

pub(super) struct FusedConv {
    input: Input,
    filter: Option<Filter>,
    norm: Option<Norm>,
    activation: Activation,
    /// Added to the output of one that [folds](Self::folds).
    residual: Option<Operand>,
    row_sums: Option<folded::RowSums>,
    /// Whether the output of one that folds is not rounded, so that the next can read it in place.
    stays_f32: bool,
    centered: Option<expansion::Centered>,
    /// The result of its kernel, if that has run already.
    launched: Option<forward::Launched>,
}

impl FusedConv {
    fn new(input: &Var) -> Result<Box<Self>> {
        Ok(Self::reading(Input::Ready(input.computed()?.into())))
    }

    fn reading(input: Input) -> Box<Self> {
        Box::new(Self {
            input,
            filter: None,
            norm: None,
            activation: Activation::Identity,
            residual: None,
            row_sums: None,
            stays_f32: false,
            centered: None,
            launched: None,
        })
    }

    /// The same, after the convolutions upstream have run by themselves.
    fn unchained(mut self: Box<Self>, tape: &Tape) -> Result<Box<Self>> {
        let reads_floats = self.folds()
            && self
                .filter
                .as_ref()
                .is_some_and(|it| it.geometry.connectivity == Connectivity::Depthwise);
        if let Input::Upstream(mut conv, site) = self.input {
            conv.stays_f32 = reads_floats && site.len() <= MOST_CACHED_FLOATS;
            self.input = Input::Ready(conv.run(tape, &site)?.into());
        }
        Ok(self)
    }

    /// This one and those upstream of it, last first.
    fn links(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |conv| match &conv.input {
            Input::Ready(_) | Input::Expansion(..) => None,
            Input::Upstream(conv, _) => Some(conv),
        })
    }

    /// What the first of the links reads.
    fn operand(&self) -> &Operand {
        match &self.input {
            Input::Ready(operand) => operand,
            Input::Upstream(conv, _) | Input::Expansion(conv, _) => conv.operand(),
        }
    }

    fn ends_linear(&self) -> bool {
        self.activation == Activation::Identity && self.residual.is_none()
    }

    fn takes_norm(&self) -> bool {
        self.ends_linear() && self.norm.is_none()
    }

    fn uses_batch_statistics(&self) -> bool {
        self.norm.as_ref().is_some_and(Norm::uses_batch)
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
    fn folds(&self) -> bool {
        self.filter.is_some()
            && !self.uses_batch_statistics()
            && self.nodes().iter().all(Option::is_none)
    }
}

impl Deferred for FusedConv {
    fn run(self: Box<Self>, tape: &Tape, site: &Site) -> Result<Computed> {
        let mut conv = if self.chains() { self } else { self.unchained(tape)? };
        if conv.folds() {
            return conv.run_folded(tape, site);
        }
        let launched = conv.launched.take().map_or_else(|| conv.launch(tape, site), Ok)?;
        conv.record(tape, site, launched)
    }
}
