use std::rc::Rc;

use super::Stored;
use crate::error::Result;
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, PerImage, Sink, Source, Transform};
use crate::kernels::{Precision, Simd, ValuesMut};
use crate::parameter::Snapshot;
use crate::tape::{Computed, Contents, LaunchCost, Lazy, Pass, Site};
use crate::{Tape, Tensor, Var, cost};

/// What an op produced: a buffer, and the work on it that is left to whoever reads it.
#[derive(Clone)]
pub(crate) struct Value {
    pub(super) buffer: Stored,
    pub(super) pending: Option<Rc<AffineActivation>>,
    /// A factor for each image and channel, applied last.
    pub(super) gate: Option<Tensor>,
}

impl From<Tensor> for Value {
    fn from(buffer: Tensor) -> Self {
        Stored::from(buffer).into()
    }
}

impl From<Stored> for Value {
    fn from(buffer: Stored) -> Self {
        Self { buffer, pending: None, gate: None }
    }
}

impl From<Value> for Contents {
    fn from(value: Value) -> Self {
        value.as_tensor().cloned().map_or_else(|| Self::Lazy(Rc::new(value)), Self::from)
    }
}

impl Value {
    pub(super) fn is_plain(&self) -> bool {
        self.pending.is_none() && self.gate.is_none()
    }

    fn as_tensor(&self) -> Option<&Tensor> {
        self.buffer.as_tensor().filter(|_| self.is_plain())
    }

    /// See [`Stored::saved`].
    pub fn saved(&self) -> usize {
        self.buffer.saved()
    }

    pub fn source(&self) -> Source<'_> {
        let transform = self.pending.as_deref().map_or(Transform::Plain, Transform::Activate);
        let shape = self.buffer.shape();
        let channels = shape.last().map_or(1, |&last| last.max(1));
        per_image(Source::new(self.buffer.values(), channels, transform), &shape, &self.gate, &None)
    }

    /// A buffer with nothing pending, in the same precision.
    pub(super) fn settled(&self, tape: &Tape, site: &Site) -> Result<Stored> {
        if self.is_plain() {
            return Ok(self.buffer.clone());
        }
        let site = (&site.with_shape(&self.buffer.shape()), self.precision());
        apply(tape, site, Pass::Forward, self.saved(), || self.source())
    }
}

impl Lazy for Value {
    fn evaluate(&self, tape: &Tape, site: &Site) -> Result<Tensor> {
        if let Some(tensor) = self.as_tensor() {
            return Ok(tensor.clone());
        }
        let site = (&site.with_shape(&self.buffer.shape()), Precision::F32);
        Ok(apply(tape, site, Pass::Forward, self.saved(), || self.source())?.into_tensor())
    }

    fn precision(&self) -> Precision {
        self.buffer.precision()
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
        self.value.as_tensor().expect("it was made plain").as_slice()
    }
}

impl Var {
    /// Its value, for a kernel that reads a [`Source`].
    pub(crate) fn lazy(&self) -> Result<Value> {
        Ok(self.computed()?.contents.downcast())
    }
}

/// As [`Tape::compute`], for a buffer in the given precision.
pub(super) fn fill(
    tape: &Tape,
    (site, precision): (&Site, Precision),
    cost: LaunchCost,
    kernel: impl FnOnce(Simd, ValuesMut),
) -> Result<Stored> {
    let (mut buffer, op) = (Stored::alloc(tape, &site.shape, precision)?, cost.members[0].op);
    tape.launch(site, cost.sparing(buffer.saved()), |simd| kernel(simd, buffer.values_mut()))?;
    buffer.as_tensor().map_or(Ok(()), |tensor| tape.check(site, op, tensor))?;
    Ok(buffer)
}

/// Launches a sweep that writes out what `source` reads as.
pub(super) fn write_out<'a>(
    tape: &Tape,
    output: (&Site, Precision),
    cost: LaunchCost,
    source: impl FnOnce() -> Source<'a>,
) -> Result<Stored> {
    fill(tape, output, cost, |simd, to| {
        transfer(simd, source().into(), Sink::storing(to, output.0.channels()));
    })
}

/// As [`write_out`], where the arithmetic is counted with the ops that left it pending. What the
/// source reads is `saved` bytes smaller than in `f32`.
pub(super) fn apply<'a>(
    tape: &Tape,
    output: (&Site, Precision),
    pass: Pass,
    saved: usize,
    source: impl FnOnce() -> Source<'a>,
) -> Result<Stored> {
    let cost = LaunchCost::new("apply", pass, cost::elementwise(output.0.len(), 0, 2));
    write_out(tape, output, cost.sparing(saved), source)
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
