//! Inference and frozen layers: the norm is folded into a filter that is packed once, and the
//! residual and the activation are applied as each tile is stored.

use std::sync::Arc;

use super::Unit;
use crate::Tape;
use crate::error::Result;
use crate::kernels::Simd;
use crate::kernels::convolution::{self, PackedFilter};
use crate::kernels::fusion::{Finish, PerChannel, Sink};
use crate::ops::convolution::Filter;
use crate::tape::{Operand, Pass, Site, Snapshot};

impl Unit {
    pub(super) fn run_folded(&self, tape: &Tape, site: &Site) -> Result<Operand> {
        let filter = self.filter.as_ref().expect("a unit that folds has a filter");
        let residual =
            self.residual.as_ref().map(|added| tape.plain(site, &added.value)).transpose()?;
        let mut job = self.forward_job(site);
        if residual.is_some() {
            job = job.with("add", Pass::Forward, site.len() as u64).moving(site.len());
        }
        let output = tape.compute(site, job, |simd, output| {
            let sink = Sink::new(output, filter.geometry.out_channels)
                .adding(residual.as_ref().map(|residual| residual.as_slice()))
                .finishing(Finish::Activate(self.activation));
            let packed = self.packed(simd, filter);
            convolution::forward(&filter.geometry, &self.input.value.source(), &packed.0, sink);
        })?;
        Ok(Operand { value: output.into(), node: None, origin: None })
    }

    /// The folded filter, from the last call if everything behind it is an unchanged parameter.
    fn packed(&self, simd: Simd, filter: &Filter) -> Arc<(PackedFilter, Option<f32>)> {
        let epsilon = self.norm.as_ref().map(|norm| norm.epsilon);
        let pack = || {
            let mut bias = filter.bias_values();
            let scale = self.norm.as_ref().map(|norm| {
                let pending = norm.on_running_statistics(self.activation).0;
                let shifted = |c: usize| {
                    pending.shift[c] + bias.as_ref().map_or(0.0, |bias| pending.scale[c] * bias[c])
                };
                bias = Some(PerChannel::from_fn(pending.scale.len(), shifted));
                pending.scale
            });
            (
                PackedFilter::new(
                    simd,
                    &filter.geometry,
                    filter.weight_values(),
                    scale.as_ref(),
                    bias,
                ),
                epsilon,
            )
        };
        let norm = self.norm.iter();
        let operands = [&filter.weights]
            .into_iter()
            .chain(&filter.bias)
            .chain(norm.clone().flat_map(|n| [&n.scale, &n.shift]));
        let statistics = norm.flat_map(|norm| &norm.running).map(Some);
        match operands
            .map(|operand| operand.origin.as_ref())
            .chain(statistics)
            .collect::<Option<Vec<&Snapshot>>>()
        {
            Some(sources) => {
                let fits = |(packed, kept): &(PackedFilter, _)| {
                    packed.fits(simd, &filter.geometry) && *kept == epsilon
                };
                Snapshot::derived(&sources, fits, pack)
            }
            None => Arc::new(pack()),
        }
    }
}
