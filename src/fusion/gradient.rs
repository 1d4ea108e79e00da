//! Lazy gradients, and how the shares of several readers are added.

use std::rc::Rc;

use super::Stored;
use super::value::{apply, per_image};
use crate::error::Result;
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, Epilogue, Sink, Source, Sums};
use crate::kernels::{Activation, Precision, Simd};
use crate::tape::{Backward, Contents, LaunchCost, Lazy, Pass, Site};
use crate::{Tape, Tensor, cost};

/// The activation at the end of an op, on the buffer before it. The last kernel to add to the op's
/// gradient takes it back through this as it stores, and sums what a batch norm needs.
pub(super) struct ActivationBackward {
    pub pending: Rc<AffineActivation>,
    pub buffer: Stored,
}

impl ActivationBackward {
    fn epilogue(&self) -> Epilogue<'_> {
        Epilogue::Gradient(&self.pending, self.buffer.values())
    }
}

/// A gradient on its way back: `buffer * gate + offset`, with a gate and an offset for each image
/// and channel. A missing buffer is zero.
#[derive(Clone, Default)]
pub(crate) struct Gradient {
    pub(super) buffer: Option<Stored>,
    pub(super) gate: Option<Tensor>,
    pub(super) offset: Option<Tensor>,
    /// Present once the buffer has been through the op's [`ActivationBackward`].
    pub(super) sums: Option<Sums>,
}

impl From<Tensor> for Gradient {
    fn from(buffer: Tensor) -> Self {
        Stored::from(buffer).into()
    }
}

impl From<Stored> for Gradient {
    fn from(buffer: Stored) -> Self {
        Self { buffer: Some(buffer), ..Self::default() }
    }
}

impl From<Gradient> for Contents {
    fn from(gradient: Gradient) -> Self {
        match gradient.as_plain().and_then(Stored::as_tensor).filter(|_| gradient.sums.is_none()) {
            Some(tensor) => tensor.clone().into(),
            None => Self::Lazy(Rc::new(gradient)),
        }
    }
}

impl Gradient {
    fn as_plain(&self) -> Option<&Stored> {
        self.buffer.as_ref().filter(|_| self.gate.is_none() && self.offset.is_none())
    }

    /// See [`Stored::saved`].
    pub fn saved(&self) -> usize {
        self.buffer.as_ref().map_or(0, Stored::saved)
    }

    pub fn source(&self, site: &Site) -> Source<'_> {
        let source = match &self.buffer {
            Some(buffer) => buffer.source(site.channels()),
            None => Source::zeros(site.len() / site.channels(), site.channels()),
        };
        per_image(source, &site.shape, &self.gate, &self.offset)
    }

    /// A buffer with no gate or offset, in the same precision.
    pub(super) fn settled(self, tape: &Tape, site: &Site) -> Result<Stored> {
        let output = (site, self.precision());
        match self.as_plain() {
            Some(buffer) => Ok(buffer.clone()),
            None => apply(tape, output, Pass::Backward, self.saved(), || self.source(site)),
        }
    }
}

impl Lazy for Gradient {
    fn evaluate(&self, tape: &Tape, site: &Site) -> Result<Tensor> {
        let output = (site, Precision::F32);
        Ok(match self.as_plain().and_then(Stored::as_tensor) {
            Some(tensor) => tensor.clone().reshaped(&site.shape),
            None => apply(tape, output, Pass::Backward, self.saved(), || self.source(site))?
                .into_tensor(),
        })
    }

    fn precision(&self) -> Precision {
        self.buffer.as_ref().map_or(Precision::F32, Stored::precision)
    }
}

impl<'a> Backward<'a> {
    /// The gradient of the output, for a kernel that reads a [`Source`].
    pub(crate) fn lazy_gradient(&mut self) -> Gradient {
        self.take_output_gradient().downcast()
    }

    /// Launches the sweep that takes the op's own `gradient` through `activation`, when no reader has.
    pub(super) fn take_through(
        &self,
        gradient: Gradient,
        activation: &ActivationBackward,
        cost: LaunchCost,
    ) -> Result<(Stored, Sums)> {
        let site = self.site;
        let is_unchanged = activation.pending.activation == Activation::Identity;
        let kept = gradient.as_plain().filter(|_| is_unchanged);
        let alloc = || Stored::alloc(self.tape, &site.shape, activation.buffer.precision());
        let mut result = kept.cloned().map_or_else(alloc, Ok)?;
        let tensors = 1 + usize::from(gradient.buffer.is_some()) + usize::from(kept.is_none());
        let saved =
            gradient.saved() + activation.buffer.saved() * (1 + usize::from(kept.is_none()));
        let cost = cost.moving(tensors * site.len()).sparing(saved);
        let sums = self.tape.launch(site, cost, |simd| {
            let sink = match kept {
                Some(_) => Sink::discard(site.len(), site.channels()),
                None => result.sink(site.channels()),
            };
            transfer(simd, gradient.source(site).into(), sink.with_epilogue(activation.epilogue()))
        })?;
        Ok((result, sums))
    }

    /// Adds `gradient` to that of an input, if that is wanted.
    pub(crate) fn add(&mut self, place: usize, gradient: impl Into<Gradient>) -> Result<()> {
        let (Some(site), gradient) = (self.input_site(place), gradient.into()) else {
            return Ok(());
        };
        let Some(earlier) = self.earlier(place).take().map(Contents::downcast::<Gradient>) else {
            self.set_sum(place, gradient.into());
            return Ok(());
        };
        let (addend, other) = match (earlier, gradient) {
            (full @ Gradient { offset: None, .. }, Gradient { buffer: None, offset, .. })
            | (Gradient { buffer: None, offset, .. }, full @ Gradient { offset: None, .. }) => {
                self.set_sum(place, Gradient { offset, ..full }.into());
                return Ok(());
            }
            (plain, other) | (other, plain) if plain.as_plain().is_some() => (plain, other),
            both => both,
        };
        *self.earlier(place) = Some(addend.into());
        let cost =
            LaunchCost::new("accumulate", Pass::Backward, cost::elementwise(site.len(), 0, 2));
        self.sink_into(place, cost.sparing(other.saved()), |simd, sink| {
            transfer(simd, other.source(site).into(), sink.expect("it is wanted"))
        })
    }

    /// Takes what other readers have given an input, if the op can add to that in place.
    pub(crate) fn take_plain_sum(&mut self, place: usize) -> Option<Tensor> {
        match self.earlier(place).take() {
            Some(Contents::Plain(sum)) if !sum.is_shared() => Some(sum),
            other => {
                *self.earlier(place) = other;
                None
            }
        }
    }

    /// Launches a kernel that gets a sink for the gradient of an input, if that is wanted. The sink
    /// adds what other readers have given, and takes the sum through the input's activation if no
    /// reader is left.
    pub(crate) fn sink_into(
        &mut self,
        place: usize,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd, Option<Sink>) -> Sums,
    ) -> Result<()> {
        let Some(site) = self.input_site(place) else {
            return self.tape.launch(self.site, cost, |simd| kernel(simd, None)).map(drop);
        };
        let addend = self.take_settled_sum(place)?;
        let (mut buffer, activation) = (self.alloc_stored(place)?, self.activation_of(place));
        let saved = buffer.saved() + addend.as_ref().map_or(0, Stored::saved);
        let cost = cost.moving(addend.as_ref().map_or(0, |_| site.len())).sparing(saved);
        let sums = self.tape.launch(self.site, cost, |simd| {
            let mut sink = buffer.sink(site.channels()).adding(addend.as_ref().map(Stored::values));
            if let Some(activation) = activation {
                sink = sink.with_epilogue(activation.epilogue());
            }
            kernel(simd, Some(sink))
        })?;
        self.set_sum(place, Gradient { sums: activation.map(|_| sums), ..buffer.into() }.into());
        Ok(())
    }

    /// Takes what other readers have given an input that needs a gradient, for a kernel to add.
    pub(super) fn take_settled_sum(&mut self, place: usize) -> Result<Option<Stored>> {
        let (site, sum) = (self.input_site(place), self.earlier(place).take());
        let settled =
            |(sum, site): (Contents, _)| sum.downcast::<Gradient>().settled(self.tape, site);
        sum.zip(site).map(settled).transpose()
    }

    /// A buffer for the gradient of an input that needs one, in that input's precision.
    pub(super) fn alloc_stored(&self, place: usize) -> Result<Stored> {
        match (self.input_precision(place), self.input_site(place)) {
            (Precision::Bf16, Some(site)) => Stored::alloc(self.tape, &site.shape, Precision::Bf16),
            _ => Ok(self.alloc(place)?.expect("it is wanted").into()),
        }
    }

    /// Whether this op gives an input all of its gradient, which is then to go through `pending`.
    pub(super) fn is_sole_consumer(
        &mut self,
        place: usize,
        pending: &Rc<AffineActivation>,
    ) -> bool {
        self.activation_of(place).is_some_and(|it| Rc::ptr_eq(&it.pending, pending))
            && self.earlier(place).is_none()
    }

    /// The activation through which [`Self::sink_into`] would take the gradient of an input.
    pub(super) fn activation_of(&self, place: usize) -> Option<&'a ActivationBackward> {
        self.offer(place)
    }
}
