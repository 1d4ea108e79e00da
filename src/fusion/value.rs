use std::rc::Rc;

use crate::error::Result;
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, PerImage, Sink, Source, Transform};
use crate::parameter::Snapshot;
use crate::tape::{Computed, Contents, LaunchCost, Lazy, Pass, Site};
use crate::{Tape, Tensor, Var, cost};

/// What an op produced: a buffer, and the work on it that is left to whoever reads it.
#[derive(Clone)]
pub(crate) struct Value {
    pub(super) buffer: Tensor,
    pub(super) pending: Option<Rc<AffineActivation>>,
    /// A factor for each image and channel, applied last.
    pub(super) gate: Option<Tensor>,
}

impl From<Tensor> for Value {
    fn from(buffer: Tensor) -> Self {
        Self { buffer, pending: None, gate: None }
    }
}

impl From<Value> for Contents {
    fn from(value: Value) -> Self {
        if value.is_plain() { value.buffer.into() } else { Self::Lazy(Rc::new(value)) }
    }
}

impl Value {
    pub(super) fn is_plain(&self) -> bool {
        self.pending.is_none() && self.gate.is_none()
    }

    pub fn source(&self) -> Source<'_> {
        let transform = self.pending.as_deref().map_or(Transform::Plain, Transform::Activate);
        let shape = self.buffer.shape();
        let channels = shape.last().map_or(1, |&last| last.max(1));
        per_image(
            Source::new(self.buffer.as_slice(), channels, transform),
            shape,
            &self.gate,
            &None,
        )
    }
}

impl Lazy for Value {
    fn evaluate(&self, tape: &Tape, site: &Site) -> Result<Tensor> {
        if self.is_plain() {
            return Ok(self.buffer.clone());
        }
        apply(tape, &site.with_shape(self.buffer.shape()), Pass::Forward, || self.source())
    }
}

/// A [`Value`] as a fused op keeps it.
#[derive(Clone)]
pub(super) struct Operand {
    pub value: Value,
    /// Its place on the tape, if it needs a gradient.
    pub node: Option<usize>,
    /// The parameter that it is, if any.
    pub origin: Option<Snapshot>,
}

impl From<Computed> for Operand {
    fn from(Computed { contents, node, origin }: Computed) -> Self {
        Self { value: contents.downcast(), node, origin }
    }
}

impl Operand {
    /// `var` with nothing pending, as a filter or a bias must be.
    pub fn plain(var: &Var) -> Result<Self> {
        Ok(Computed { contents: var.plain()?.into(), ..var.computed()? }.into())
    }

    pub fn as_slice(&self) -> &[f32] {
        self.value.buffer.as_slice()
    }
}

impl Var {
    /// Its value, for a kernel that reads a [`Source`].
    pub(crate) fn lazy(&self) -> Result<Value> {
        Ok(self.computed()?.contents.downcast())
    }
}

/// Launches a sweep that writes out what `source` reads as.
pub(super) fn write_out<'a>(
    tape: &Tape,
    site: &Site,
    cost: LaunchCost,
    source: impl FnOnce() -> Source<'a>,
) -> Result<Tensor> {
    tape.compute(site, cost, |simd, to| {
        transfer(simd, source().into(), Sink::new(to, site.channels()));
    })
}

/// As [`write_out`], where the arithmetic is counted with the ops that left it pending.
pub(super) fn apply<'a>(
    tape: &Tape,
    site: &Site,
    pass: Pass,
    source: impl FnOnce() -> Source<'a>,
) -> Result<Tensor> {
    write_out(
        tape,
        site,
        LaunchCost::new("apply", pass, cost::elementwise(site.len(), 0, 2)),
        source,
    )
}

pub(super) fn per_image<'a>(
    source: Source<'a>,
    shape: &[usize],
    gate: &'a Option<Tensor>,
    offset: &'a Option<Tensor>,
) -> Source<'a> {
    let pixels = source.pixels() / shape.first().map_or(1, |&batch| batch.max(1));
    let [gate, offset] = [gate, offset].map(|values| values.as_ref().map(Tensor::as_slice));
    source.per_image(PerImage { pixels, gate, offset })
}
