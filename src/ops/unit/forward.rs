//! Training: the convolution sums the batch statistics as it stores, and leaves the norm and the
//! activation pending on its buffer, which is the only one that the unit saves.

use std::sync::Arc;

use super::FusedConv;
use super::backward::Saved;
use crate::Tape;
use crate::error::Result;
use crate::kernels::Activation;
use crate::kernels::convolution::{self, PackedFilter};
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, Epilogue, PerChannel, Sink, Source, Sums};
use crate::tape::{ActivationBackward, Deferred, LaunchCost, Operand, Pass, Site, Value, channels};

impl FusedConv {
    pub(super) fn forward_job(&self, site: &Site) -> LaunchCost {
        let mut job =
            self.filter.as_ref().map_or_else(LaunchCost::default, |filter| filter.forward_job());
        if let Some(norm) = &self.norm {
            job = job.with("batch_norm", Pass::Forward, norm.forward_flops(site));
        }
        self.activation.join(job, Pass::Forward, site.len())
    }

    pub(super) fn run_pending(self: Box<Self>, tape: &Tape, site: &Site) -> Result<Operand> {
        let (channels, nodes, activation) = (channels(&site.shape), self.nodes(), self.activation);
        let is_pending = self.norm.is_some() || activation != Activation::Identity;
        let mut buffer = match self.filter {
            Some(_) => tape.alloc(&site.shape)?,
            None => tape.plain(site, &self.operand().value)?,
        };
        let mut applied =
            (is_pending && !tape.fuses()).then(|| tape.alloc(&site.shape)).transpose()?;
        let sweeps = usize::from(self.filter.is_none() && self.uses_batch_statistics())
            + 2 * usize::from(applied.is_some());
        let job = self.forward_job(site).moving(sweeps * site.len());
        let op = job.members[0].op;
        let computed = tape.launch(site, job, |simd| {
            let finish = if self.uses_batch_statistics() {
                Epilogue::Moments
            } else {
                Epilogue::Activate(Activation::Identity)
            };
            let moments = match &self.filter {
                Some(filter) => {
                    let packed = PackedFilter::new(
                        simd,
                        &filter.geometry,
                        filter.weight_values(),
                        None,
                        filter.bias_values(),
                    );
                    let sink = Sink::new(buffer.as_mut_slice(), channels).with_epilogue(finish);
                    convolution::forward(
                        &filter.geometry,
                        &self.operand().value.source(),
                        &packed,
                        sink,
                    )
                }
                None if self.uses_batch_statistics() => {
                    let sink = Sink::discard(buffer.len(), channels).with_epilogue(finish);
                    transfer(simd, Source::plain(buffer.as_slice(), channels).into(), sink)
                }
                None => Sums::default(),
            };
            let (pending, inverse_deviation) = match &self.norm {
                Some(norm) if norm.uses_batch() => norm.on_batch(&moments, site, activation),
                Some(norm) => norm.on_running_statistics(activation),
                None => (
                    AffineActivation::new(PerChannel::filled(channels, 1.0), activation),
                    Vec::new(),
                ),
            };
            let pending = Arc::new(pending);
            if let Some(applied) = &mut applied {
                let value = Value { pending: Some(pending.clone()), ..buffer.clone().into() };
                transfer(simd, value.source().into(), Sink::new(applied.as_mut_slice(), channels));
            }
            Some((pending, inverse_deviation))
        })?;
        let (pending, inverse_deviation) = computed.unwrap_or_else(|| {
            (Arc::new(AffineActivation::new(PerChannel::filled(0, 1.0), activation)), Vec::new())
        });
        let value = match applied {
            Some(applied) => applied.into(),
            None => Value { pending: is_pending.then(|| pending.clone()), ..buffer.clone().into() },
        };
        tape.check(site, op, &value.buffer)?;

        let input = nodes[1].map(|_| self.operand().value.clone());
        let Self { filter, norm, .. } = *self;
        // A bias's gradient is one of the sums that going through the activation yields.
        let through =
            (is_pending || nodes[2].is_some()).then_some(ActivationBackward { pending, buffer });
        let saved = Saved {
            input,
            filter,
            uses_batch: norm.as_ref().map(|norm| norm.uses_batch()),
            inverse_deviation,
            through: through.clone(),
        };
        let offered = through.filter(|_| tape.fuses());
        let node = tape.record_through(site, &nodes, offered, |gradient, sweep| {
            saved.backward(gradient, sweep)
        })?;
        Ok(Operand { value, node, origin: None })
    }
}
