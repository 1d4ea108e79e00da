//! The gradient arrives already through the activation, with its sums. The norm's gradient is then a
//! few coefficients for each channel, which the backprops apply as they load.

use std::rc::Rc;

use super::Filter;
use super::expansion::SavedExpansion;
use crate::Tensor;
use crate::error::Result;
use crate::fusion::gradient::ActivationBackward;
use crate::fusion::{Value, norm};
use crate::kernels::Activation;
use crate::kernels::convolution::{self, FilterGrad, InputGrad, backprops_fuse};
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, NormGradient, Sink, Source, Sums, Transform};
use crate::tape::{Backward, LaunchCost, Pass, Site};

pub(super) const INPUT: usize = 0;
pub(super) const FILTER: usize = 1;
const BIAS: usize = 2;
const SCALE: usize = 3;
const SHIFT: usize = 4;

pub(super) struct Saved {
    /// Kept only for the filter's gradient.
    pub input: Option<Value>,
    pub filter: Option<Filter>,
    pub norm: SavedNorm,
    pub activation: Option<Rc<ActivationBackward>>,
    /// What computes the input again, if that was not stored.
    pub expansion: Option<Box<SavedExpansion>>,
}

pub(super) struct SavedNorm {
    /// Whether the norm, if there is one, took the batch's statistics.
    pub uses_batch: Option<bool>,
    pub inverse_deviation: Vec<f32>,
}

/// What turns the gradient after the norm into the gradient before it.
pub(super) enum NormBackward {
    None,
    Scale(AffineActivation),
    Batch(NormGradient),
}

impl SavedNorm {
    /// Adds its backward pass to `cost`.
    pub fn join(&self, cost: LaunchCost, site: &Site) -> LaunchCost {
        let Some(uses_batch) = self.uses_batch else { return cost };
        cost.with(norm::LABEL, Pass::Backward, norm::backward_flops(site, uses_batch))
    }

    /// Fills the gradients of the bias, the scale and the shift.
    pub fn backward(
        &self,
        pending: &AffineActivation,
        sums: &Sums,
        len: usize,
        small: &mut [Option<Tensor>; 3],
    ) -> NormBackward {
        let [bias, scale, shift] =
            small.each_mut().map(|it| it.as_mut().map_or(&mut [][..], Tensor::as_mut_slice));
        let fill = |gradient: &mut [f32], sums: &[f64], factors: &[f32]| {
            let products = sums.iter().zip(factors).map(|(sum, &factor)| sum * f64::from(factor));
            gradient.iter_mut().zip(products).for_each(|(value, product)| *value = product as f32);
        };
        match self.uses_batch {
            // The batch's mean cancels a bias.
            Some(true) => bias.fill(0.0),
            _ => fill(bias, &sums.first, &pending.scale),
        }
        fill(scale, &sums.second, &self.inverse_deviation);
        shift.iter_mut().zip(&sums.first).for_each(|(value, &sum)| *value = sum as f32);
        match self.uses_batch {
            None => NormBackward::None,
            Some(false) => NormBackward::Scale(AffineActivation::new(
                pending.scale.clone(),
                Activation::Identity,
            )),
            Some(true) => {
                NormBackward::Batch(norm::gradient(pending, &self.inverse_deviation, sums, len))
            }
        }
    }
}

impl Saved {
    pub fn backward(self, back: &mut Backward) -> Result<()> {
        let (site, tape, mut gradient) = (back.site, back.tape, back.lazy_gradient());
        let mut fused_members = self.fused_members(back);
        let (dz, sums) = match (gradient.sums.take(), &self.activation) {
            (None, Some(through)) => {
                back.take_through(gradient, through, std::mem::take(&mut fused_members))?
            }
            (sums, _) => (gradient.settled(tape, site)?, sums.unwrap_or_default()),
        };
        let mut small = [back.alloc(BIAS)?, back.alloc(SCALE)?, back.alloc(SHIFT)?];
        let mut norm_backward = NormBackward::None;
        if let (true, Some(through)) = (tape.computes(), &self.activation) {
            norm_backward = self.norm.backward(&through.pending, &sums, site.len(), &mut small);
        }
        let normalized = self.activation.as_ref().filter(|_| self.norm.uses_batch == Some(true));
        let reads = |cost: LaunchCost| match normalized {
            Some(through) => cost.moving(site.len()).sparing(dz.saved() + through.buffer.saved()),
            None => cost.sparing(dz.saved()),
        };
        let source = || {
            let transform = match (&norm_backward, &self.activation) {
                (NormBackward::Scale(scale), _) => Transform::Activate(scale),
                (NormBackward::Batch(norm), Some(through)) => {
                    Transform::NormGradient(norm, through.buffer.values())
                }
                _ => Transform::Plain,
            };
            Source::new(dz.values(), site.channels(), transform)
        };
        match &self.filter {
            Some(filter) => self.backprops(filter, source, fused_members, reads, back)?,
            None if self.norm.uses_batch.is_some() && back.wants_gradient(INPUT) => {
                if fused_members.members.is_empty() {
                    fused_members = fused_members.with(norm::LABEL, Pass::Backward, 0);
                }
                back.sink_into(
                    INPUT,
                    reads(fused_members.moving(2 * site.len())),
                    |simd, sink| transfer(simd, source().into(), sink.expect("it is wanted")),
                )?;
            }
            None => {
                back.tape.count(back.site, fused_members)?;
                back.add(INPUT, dz.clone())?;
            }
        }
        let small = [BIAS, SCALE, SHIFT].into_iter().zip(small);
        small
            .filter_map(|(input, gradient)| Some((input, gradient?)))
            .try_for_each(|(input, gradient)| back.add(input, gradient))
    }

    /// The members beside the backprops.
    fn fused_members(&self, back: &Backward) -> LaunchCost {
        let (site, mut cost) = (back.site, LaunchCost::default());
        if let Some(through) = &self.activation {
            cost = through.pending.activation.join(cost, Pass::Backward, site.len());
        }
        cost = self.norm.join(cost, site);
        if back.wants_gradient(BIAS) {
            cost = cost.with("bias", Pass::Backward, site.len() as u64);
        }
        cost
    }

    /// `reads` turns the cost of reading a plain gradient into that of reading the source.
    fn backprops<'a>(
        &self,
        filter: &Filter,
        source: impl Fn() -> Source<'a>,
        mut fused_members: LaunchCost,
        reads: impl Fn(LaunchCost) -> LaunchCost,
        back: &mut Backward,
    ) -> Result<()> {
        if let Some(expansion) = &self.expansion {
            let mut cost = reads(filter.backward_cost(true, true));
            cost.members.append(&mut fused_members.members);
            return expansion.backprops(filter, source, cost, back);
        }
        let (geometry, mut filter_grad) = (&filter.geometry, back.alloc(FILTER)?);
        let both = [back.wants_gradient(INPUT), filter_grad.is_some()];
        let fuse = back.tape.fuses() && backprops_fuse(geometry);
        let launches = if fuse { vec![both] } else { vec![[false, both[1]], [both[0], false]] };
        for [wants_input, wants_filter] in
            launches.into_iter().filter(|wanted| wanted.contains(&true))
        {
            let mut cost = reads(filter.backward_cost(wants_input, wants_filter));
            cost.members.append(&mut fused_members.members);
            if wants_filter {
                cost = cost.sparing(self.input.as_ref().map_or(0, Value::saved));
            } else if let Some(through) = back.activation_of(INPUT) {
                cost = cost.moving(geometry.input_len()).sparing(through.buffer.saved());
            }
            let (tape, site) = (back.tape, back.site);
            let mut kernel = |simd, sink: Option<Sink>| {
                let input_grad =
                    sink.map(|sink| InputGrad { filter: filter.weights.as_slice(), sink });
                let filter_grad =
                    self.input.as_ref().zip(filter_grad.as_mut()).filter(|_| wants_filter);
                let filter_grad = filter_grad.map(|(input, to)| FilterGrad {
                    input: input.source(),
                    destination: to.as_mut_slice(),
                });
                let simd = tape.path_for(simd, &site.shape);
                convolution::backward(simd, geometry, &source(), input_grad, filter_grad)
            };
            if wants_input {
                back.sink_into(INPUT, cost, kernel)?;
            } else {
                back.tape.launch(back.site, cost, |simd| kernel(simd, None))?;
            }
        }
        back.tape.count(back.site, fused_members)?;
        filter_grad.map_or(Ok(()), |gradient| back.add(FILTER, gradient))
    }
}
