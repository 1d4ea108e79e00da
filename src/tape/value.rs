use std::sync::Arc;

use crate::Tensor;
use crate::kernels::fusion::{AffineActivation, PerImage, Source, Transform};

/// What an op produced: a buffer, and the work on it that is left to whoever reads it.
#[derive(Clone)]
pub(crate) struct Value {
    pub buffer: Tensor,
    pub pending: Option<Arc<AffineActivation>>,
    /// A factor for each image and channel, applied last.
    pub gate: Option<Tensor>,
}

impl From<Tensor> for Value {
    fn from(buffer: Tensor) -> Self {
        Self { buffer, pending: None, gate: None }
    }
}

impl Value {
    pub fn is_plain(&self) -> bool {
        self.pending.is_none() && self.gate.is_none()
    }

    pub fn source(&self) -> Source<'_> {
        let transform = self.pending.as_deref().map_or(Transform::Plain, Transform::Activate);
        let shape = self.buffer.shape();
        let source = Source::new(self.buffer.as_slice(), channels(shape), transform);
        per_image(source, shape, &self.gate, &None)
    }
}

/// The last axis, which is what kernels put in the vector lanes.
pub(crate) fn channels(shape: &[usize]) -> usize {
    shape.last().map_or(1, |&last| last.max(1))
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
