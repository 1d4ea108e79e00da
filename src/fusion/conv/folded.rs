//! Inference and frozen layers: the norm is folded into a filter that is packed once, and the
//! residual and the activation are applied as each tile is stored.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::{Filter, FusedConv, Input};
use crate::error::Result;
use crate::fusion::value::{Operand, fill};
use crate::fusion::{Stored, Value};
use crate::geometry::Geometry;
use crate::kernels::Simd;
use crate::kernels::chain::{self, Ends, Link};
use crate::kernels::convolution::{self, PackedFilter};
use crate::kernels::fusion::{Epilogue, PerChannel, Sink};
use crate::parameter::Snapshot;
use crate::tape::{Computed, LaunchCost, Pass, Site};
use crate::{Precision, Tape, Tensor, Var};

/// Where a convolution leaves the sums over the rows of its output, as `[batch, rows, channels]`.
pub(in crate::fusion) type RowSums = Rc<Cell<Option<Tensor>>>;

impl FusedConv {
    pub(super) fn own_filter(&self) -> &Filter {
        self.filter.as_ref().expect("it is a convolution")
    }

    /// Whether it runs in one launch with the convolutions upstream.
    pub(super) fn chains(&self) -> bool {
        matches!(self.input, Input::Upstream(..)) && self.folds() && {
            let mut geometries: Vec<_> =
                self.links().map(|conv| conv.own_filter().geometry).collect();
            geometries.reverse();
            chain::pays(&geometries)
        }
    }

    /// Whether its input has only a gate pending, which is to go into the filter.
    fn gates_filter(&self, filter: &PackedFilter) -> bool {
        let Input::Ready(Operand { value, .. }) = &self.input else { return false };
        value.gate.is_some()
            && value.pending.is_none()
            && filter.simd().operands() == Precision::F32
            && chain::gates_filter(&self.own_filter().geometry)
    }

    /// Asks the convolution behind `output`, if that has yet to run, for the sums over its rows.
    pub fn ask_for_row_sums(output: &Var) -> RowSums {
        let sums = RowSums::default();
        output.amend_deferred(|conv: &mut Self| {
            // A linear layer's geometry has no rows, whatever its input has.
            let suits = |geometry: &Geometry| {
                geometry.output_shape() == output.shape() && chain::sums_rows(geometry)
            };
            if conv.folds() && suits(&conv.own_filter().geometry) && conv.operand().value.is_plain()
            {
                conv.row_sums = Some(sums.clone());
            }
        });
        sums
    }

    /// The cost of this one and those upstream.
    fn chain_cost(&self, site: &Site) -> LaunchCost {
        self.after_upstream(self.activation.join(self.linear_cost(site), Pass::Forward, site.len()))
    }

    /// Adds the convolutions upstream to its own `cost`. The tensors between them never reach memory.
    pub(super) fn after_upstream(&self, mut cost: LaunchCost) -> LaunchCost {
        if let Input::Upstream(conv, site) | Input::Expansion(conv, site) = &self.input {
            let before = conv.chain_cost(site);
            cost.bytes = (cost.bytes + before.bytes).saturating_sub(2 * 4 * site.len() as u64);
            cost.members.splice(0..0, before.members);
        }
        cost
    }

    pub(super) fn run_folded(&self, tape: &Tape, site: &Site) -> Result<Computed> {
        let residual =
            self.residual.as_ref().map(|added| added.value.settled(tape, site)).transpose()?;
        let mut cost = self.chain_cost(site).sparing(self.operand().value.saved());
        if let Some(residual) = &residual {
            cost = cost
                .with("add", Pass::Forward, site.len() as u64)
                .moving(site.len())
                .sparing(residual.saved());
        }
        let mut row_sums = match (&self.row_sums, &site.shape[..]) {
            (Some(_), &[batch, rows, _, channels]) => Some(tape.alloc(&[batch, rows, channels])?),
            _ => None,
        };
        let precision =
            if self.stays_f32 { Precision::F32 } else { tape.precision_of(&site.shape) };
        let output = fill(tape, (site, precision), cost, |simd, output| {
            // The filter is packed once, so even a linear layer gains from half the bytes.
            let simd = simd.multiplying(tape.precision());
            let (input, residual) = (&self.operand().value, residual.as_ref().map(Stored::values));
            let packed: Vec<_> = self.links().map(|conv| (conv, conv.packed(simd))).collect();
            let links = packed.iter().rev().map(|(conv, packed)| Link {
                geometry: conv.own_filter().geometry,
                filter: &packed.0,
                epilogue: Epilogue::Activate(conv.activation),
            });
            match &links.collect::<Vec<_>>()[..] {
                [Link { geometry, filter, epilogue }]
                    if row_sums.is_none() && !self.gates_filter(filter) =>
                {
                    let sink = Sink::storing(output, geometry.out_channels).adding(residual);
                    convolution::forward(
                        geometry,
                        &input.source(),
                        filter,
                        sink.with_epilogue(*epilogue),
                    );
                }
                links => {
                    let (input, gate) = (
                        input.buffer.source(links[0].geometry.in_channels),
                        input.gate.as_ref().map(Tensor::as_slice),
                    );
                    let row_sums = row_sums.as_mut().map(Tensor::as_mut_slice);
                    chain::run(links, Ends { input, gate, residual, output, row_sums });
                }
            }
        })?;
        if let Some(wanted) = &self.row_sums {
            wanted.set(row_sums);
        }
        Ok(Computed { contents: Value::from(output).into(), node: None, origin: None })
    }

    /// The folded filter, from the last call if everything behind it is an unchanged parameter.
    fn packed(&self, simd: Simd) -> Arc<(PackedFilter, Option<f32>)> {
        let filter = self.own_filter();
        let epsilon = self.norm.as_ref().map(|norm| norm.epsilon);
        let pack = || {
            let (norm, bias) =
                (self.norm.as_ref().map(|it| it.running_affine()), filter.bias_values());
            let folded = norm.as_ref().map(|norm| norm.folded_bias(bias));
            let bias = folded.as_deref().or(bias).map(PerChannel::from_slice);
            let scale = norm.map(|norm| PerChannel::from_slice(&norm.scale));
            let weights = filter.weights.as_slice();
            (PackedFilter::new(simd, &filter.geometry, weights, scale.as_ref(), bias), epsilon)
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
