//! Inference and frozen layers: the norm is folded into a filter that is packed once, and the
//! residual and the activation are applied as each tile is stored.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::{FusedConv, Input};
use crate::error::Result;
use crate::geometry::Geometry;
use crate::kernels::Simd;
use crate::kernels::chain::{self, Ends, Link};
use crate::kernels::convolution::{self, PackedFilter};
use crate::kernels::fusion::{Epilogue, PerChannel, Sink};
use crate::ops::convolution::Filter;
use crate::tape::{LaunchCost, Operand, Pass, Site, Snapshot};
use crate::{Tape, Tensor, Var};

/// Where a unit leaves the sums over the rows of its output, as `[batch, rows, channels]`.
pub(in crate::ops) type RowSums = Rc<Cell<Option<Tensor>>>;

impl FusedConv {
    fn folded_filter(&self) -> &Filter {
        self.filter.as_ref().expect("a unit that folds has a filter")
    }

    /// Whether it runs in one launch with the units upstream.
    pub(super) fn chains(&self) -> bool {
        matches!(self.input, Input::Upstream(..)) && self.folds() && {
            let mut geometries: Vec<_> =
                self.links().map(|unit| unit.folded_filter().geometry).collect();
            geometries.reverse();
            chain::pays(&geometries)
        }
    }

    /// Whether its input has only a gate pending, which is to go into the filter.
    fn gates_filter(&self) -> bool {
        let Input::Ready(Operand { value, .. }) = &self.input else { return false };
        value.gate.is_some()
            && value.pending.is_none()
            && chain::gates_filter(&self.folded_filter().geometry)
    }

    /// Asks the unit behind `output`, if that has yet to run, for the sums over its rows.
    pub fn ask_for_row_sums(output: &Var) -> RowSums {
        let sums = RowSums::default();
        output.amend_deferred(|unit: &mut Self| {
            // A linear layer's geometry has no rows, whatever its input has.
            let suits = |geometry: &Geometry| {
                geometry.output_shape() == output.shape() && chain::sums_rows(geometry)
            };
            if unit.folds()
                && suits(&unit.folded_filter().geometry)
                && unit.operand().value.is_plain()
            {
                unit.row_sums = Some(sums.clone());
            }
        });
        sums
    }

    /// The job of this unit and those upstream, whose inner tensors never reach memory.
    fn chain_job(&self, site: &Site) -> LaunchCost {
        let mut job = self.forward_job(site);
        if let Input::Upstream(unit, site) = &self.input {
            let before = unit.chain_job(site);
            job.bytes = (job.bytes + before.bytes).saturating_sub(2 * 4 * site.len() as u64);
            job.members.splice(0..0, before.members);
        }
        job
    }

    pub(super) fn run_folded(&self, tape: &Tape, site: &Site) -> Result<Operand> {
        let residual =
            self.residual.as_ref().map(|added| tape.plain(site, &added.value)).transpose()?;
        let mut job = self.chain_job(site);
        if residual.is_some() {
            job = job.with("add", Pass::Forward, site.len() as u64).moving(site.len());
        }
        let mut row_sums = match (&self.row_sums, &site.shape[..]) {
            (Some(_), &[batch, rows, _, channels]) => Some(tape.alloc(&[batch, rows, channels])?),
            _ => None,
        };
        let output = tape.compute(site, job, |simd, output| {
            let (input, residual) =
                (&self.operand().value, residual.as_ref().map(Tensor::as_slice));
            let packed: Vec<_> = self.links().map(|unit| (unit, unit.packed(simd))).collect();
            let links = packed.iter().rev().map(|(unit, packed)| Link {
                geometry: unit.folded_filter().geometry,
                filter: &packed.0,
                activation: unit.activation,
            });
            match &links.collect::<Vec<_>>()[..] {
                [Link { geometry, filter, activation }]
                    if row_sums.is_none() && !self.gates_filter() =>
                {
                    let sink = Sink::new(output, geometry.out_channels).adding(residual);
                    convolution::forward(
                        geometry,
                        &input.source(),
                        filter,
                        sink.with_epilogue(Epilogue::Activate(*activation)),
                    );
                }
                links => {
                    let (input, gate) =
                        (input.buffer.as_slice(), input.gate.as_ref().map(Tensor::as_slice));
                    let row_sums = row_sums.as_mut().map(Tensor::as_mut_slice);
                    chain::run(links, Ends { input, gate, residual, output, row_sums })
                }
            }
        })?;
        if let Some(wanted) = &self.row_sums {
            wanted.set(row_sums);
        }
        Ok(Operand { value: output.into(), node: None, origin: None })
    }

    /// The folded filter, from the last call if everything behind it is an unchanged parameter.
    fn packed(&self, simd: Simd) -> Arc<(PackedFilter, Option<f32>)> {
        let filter = self.folded_filter();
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
