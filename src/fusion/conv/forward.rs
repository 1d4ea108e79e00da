//! Training: the convolution sums the batch statistics as it stores, and leaves the norm and the
//! activation pending on its buffer, which is the only one that it saves.

use std::any::Any;
use std::rc::Rc;

use super::backward::{Saved, SavedNorm};
use super::expansion::SavedExpansion;
use super::{FusedConv, Input};
use crate::error::Result;
use crate::fusion::gradient::ActivationBackward;
use crate::fusion::norm::{self, Coefficients};
use crate::fusion::{Norm, Stored, Value};
use crate::kernels::chain::{self, Ends, Link};
use crate::kernels::convolution::{self, PackedFilter};
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{Epilogue, PerChannel, Sink, Source, Sums, Transform};
use crate::kernels::{Activation, Simd};
use crate::tape::{Computed, LaunchCost, OpenLaunch, Pass, Site};
use crate::{Precision, Tape};

/// What the kernel leaves.
pub(super) struct Launched {
    /// The values before the norm, less any pivot.
    buffer: Stored,
    coefficients: Coefficients,
    /// The values after the activation, on a tape that leaves nothing pending.
    applied: Option<Stored>,
    launch: OpenLaunch,
}

impl FusedConv {
    /// That of the convolution and the norm.
    pub(super) fn linear_cost(&self, site: &Site) -> LaunchCost {
        let cost = self.filter.as_ref().map(|filter| filter.forward_cost()).unwrap_or_default();
        match &self.norm {
            Some(norm) => cost.with(norm::LABEL, Pass::Forward, norm.forward_flops(site)),
            None => cost,
        }
    }

    fn leaves_work(&self) -> bool {
        self.norm.is_some() || self.activation != Activation::Identity
    }

    pub(super) fn launch(&self, tape: &Tape, site: &Site) -> Result<Launched> {
        let mut buffer = match self.filter {
            Some(_) => Stored::alloc(tape, &site.shape, tape.precision_of(&site.shape))?,
            None => self.operand().value.settled(tape, site)?,
        };
        let alloc = || Stored::alloc(tape, &site.shape, buffer.precision());
        let mut applied = (self.leaves_work() && !tape.fuses()).then(alloc).transpose()?;
        let tensors = usize::from(self.filter.is_none() && self.uses_batch_statistics())
            + 2 * usize::from(applied.is_some());
        let saved = tensors * buffer.saved()
            + self.filter.as_ref().map_or(0, |_| self.operand().value.saved() + buffer.saved());
        let cost =
            self.after_upstream(self.linear_cost(site)).moving(tensors * site.len()).sparing(saved);
        let (coefficients, launch) = tape.open_launch(site, cost, |simd| {
            let channels = site.channels();
            let mut coefficients =
                self.normalize(tape.path_for(simd, &site.shape), &mut buffer, site);
            if let Some(applied) = &mut applied {
                coefficients.affine.activation = self.activation;
                let transform = Transform::Activate(&coefficients.affine);
                let source = Source::new(buffer.values(), channels, transform);
                transfer(simd, source.into(), applied.sink(channels));
            }
            Some(coefficients)
        })?;
        let coefficients = coefficients.unwrap_or_else(|| Coefficients::none(0));
        Ok(Launched { buffer, coefficients, applied, launch })
    }

    /// Fills `buffer` if there is a filter, and gives what the norm makes of it.
    ///
    /// Bf16 would lose a deviation that is small beside its mean. So the values are stored less a
    /// pivot: the running mean if the norm uses it, and otherwise the batch's, in the rare second
    /// pass that finds a need for it.
    fn normalize(&self, simd: Simd, buffer: &mut Stored, site: &Site) -> Coefficients {
        let Some(norm) = &self.norm else {
            self.convolve(simd, buffer, site.channels(), None);
            return Coefficients::none(site.channels());
        };
        if let Some(centered) = &self.centered {
            self.convolve(simd, buffer, site.channels(), Some(&centered.pivot));
            return centered.coefficients.clone();
        }
        let rounds = self.filter.is_some() && buffer.precision() == Precision::Bf16;
        let mut pivot = rounds.then(|| norm.known_mean()).flatten();
        let mut moments = self.convolve(simd, buffer, site.channels(), pivot.as_deref());
        if let Some(mean) = rounds.then(|| norm.swamping_mean(&moments, site)).flatten() {
            moments = self.convolve(simd, buffer, site.channels(), Some(&mean));
            pivot = Some(mean);
        }
        norm.coefficients(&moments, pivot.as_deref(), site)
    }

    /// Fills `buffer` if there is a filter, and gives its moments if the norm needs them.
    fn convolve(
        &self,
        simd: Simd,
        buffer: &mut Stored,
        channels: usize,
        pivot: Option<&[f32]>,
    ) -> Sums {
        let epilogue = match self.uses_batch_statistics() && self.centered.is_none() {
            true => Epilogue::Moments,
            false => Epilogue::Activate(Activation::Identity),
        };
        match &self.filter {
            Some(filter) => {
                let (geometry, bias) = (&filter.geometry, filter.bias_values());
                let bias = bias.or(pivot).map(|_| {
                    let of = |values: Option<&[f32]>, c: usize| values.map_or(0.0, |it| it[c]);
                    PerChannel::from_fn(channels, |c| of(bias, c) - of(pivot, c))
                });
                let packed =
                    PackedFilter::new(simd, geometry, filter.weights.as_slice(), None, bias);
                let input = self.operand().value.source();
                let Input::Expansion(first, _) = &self.input else {
                    let sink = buffer.sink(channels).with_epilogue(epilogue);
                    return convolution::forward(geometry, &input, &packed, sink);
                };
                let (expansion, filter) =
                    (first.own_filter().geometry, &first.packed_with_norm(simd));
                let links = [
                    Link {
                        geometry: expansion,
                        filter,
                        epilogue: Epilogue::Activate(first.activation),
                    },
                    Link { geometry: *geometry, filter: &packed, epilogue },
                ];
                let output = buffer.values_mut();
                chain::run(
                    &links,
                    Ends { input, gate: None, residual: None, output, row_sums: None },
                )
            }
            None if self.uses_batch_statistics() => {
                let sink = Sink::discard(buffer.values().len(), channels).with_epilogue(epilogue);
                transfer(simd, buffer.source(channels).into(), sink)
            }
            None => Sums::default(),
        }
    }

    /// Adds the activation to what the kernel left, and puts the whole on the tape.
    pub(super) fn record(self, tape: &Tape, site: &Site, launched: Launched) -> Result<Computed> {
        let Launched { buffer, coefficients, applied, mut launch } = launched;
        let Coefficients { mut affine, inverse_deviation } = coefficients;
        affine.activation = self.activation;
        launch.cost =
            self.activation.join(std::mem::take(&mut launch.cost), Pass::Forward, site.len());
        let (nodes, leaves_work, pending) = (self.nodes(), self.leaves_work(), Rc::new(affine));
        let value = applied.map(Value::from).unwrap_or_else(|| Value {
            pending: leaves_work.then(|| pending.clone()),
            ..buffer.clone().into()
        });
        let name = launch.cost.members[0].op;
        value.buffer.as_tensor().map_or(Ok(()), |tensor| tape.check(site, name, tensor))?;

        // A bias's gradient is one of the sums that going through the activation yields.
        let activation = (leaves_work || nodes[2].is_some())
            .then(|| Rc::new(ActivationBackward { pending, buffer }));
        let offer = activation.clone().filter(|_| tape.fuses()).map(|it| it as Rc<dyn Any>);
        let (input, mut nodes) = (nodes[1].map(|_| self.operand().value.clone()), Vec::from(nodes));
        let expansion = match self.input {
            Input::Expansion(first, site) => {
                nodes.extend(&first.nodes()[1..]);
                Some(Box::new(SavedExpansion::new(*first, site)))
            }
            _ => None,
        };
        let norm =
            SavedNorm { uses_batch: self.norm.as_ref().map(Norm::uses_batch), inverse_deviation };
        let saved = Saved { input, filter: self.filter, norm, activation, expansion };
        let output = (site, value.buffer.precision());
        let node = tape.record(output, name.into(), nodes, offer, |back| saved.backward(back))?;
        Ok(Computed { contents: value.into(), node, origin: None })
    }
}

impl Activation {
    /// Its name in the ledger, and its FLOPs an element, forward and backward.
    pub(crate) fn account(self) -> Option<(&'static str, u64, u64)> {
        match self {
            Self::Identity => None,
            Self::Relu => Some(("relu", 1, 1)),
            Self::Relu6 => Some(("relu6", 2, 2)),
            Self::HardSigmoid => Some(("hard_sigmoid", 4, 3)),
            Self::HardSwish => Some(("hard_swish", 5, 5)),
            Self::Sigmoid => Some(("sigmoid", 3, 3)),
            Self::Silu => Some(("silu", 3, 8)),
            Self::Rounded(_) => Some(("fake_quantize", 6, 2)),
        }
    }

    /// Adds one of its passes over `len` elements to `cost`.
    pub(super) fn join(self, cost: LaunchCost, pass: Pass, len: usize) -> LaunchCost {
        let Some((op, forward, backward)) = self.account() else { return cost };
        cost.with(op, pass, len as u64 * if pass == Pass::Forward { forward } else { backward })
    }
}
