//! The gradient arrives already through the activation, with its sums. The norm's gradient is then a
//! few coefficients for each channel, which the backprops apply as they load.

use crate::Tensor;
use crate::error::Result;
use crate::kernels::Activation;
use crate::kernels::convolution::{self, FilterGrad, InputGrad, backprops_fuse};
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, NormGradient, Sink, Source, Sums, Transform};
use crate::ops::batch_norm;
use crate::ops::convolution::Filter;
use crate::tape::{ActivationBackward, Backward, Gradient, LaunchCost, Pass, Value, channels};

const INPUT: usize = 0;
const FILTER: usize = 1;
const BIAS: usize = 2;
const SCALE: usize = 3;
const SHIFT: usize = 4;

pub(super) struct Saved {
    /// Kept only for the filter's gradient.
    pub input: Option<Value>,
    pub filter: Option<Filter>,
    /// Whether the norm, if there is one, took the batch's statistics.
    pub uses_batch: Option<bool>,
    pub inverse_deviation: Vec<f32>,
    pub through: Option<ActivationBackward>,
}

/// What turns the gradient after the norm into the gradient before it.
enum Coefficients {
    None,
    Scale(AffineActivation),
    Batch(NormGradient),
}

impl Saved {
    pub fn backward(self, mut gradient: Gradient, sweep: &mut Backward) -> Result<()> {
        let (site, tape) = (sweep.site, sweep.tape);
        let mut fused_members = self.fused_members(sweep);
        let (dz, sums) = match (gradient.sums.take(), &self.through) {
            (None, Some(through)) => {
                sweep.take_through(gradient, through, std::mem::take(&mut fused_members))?
            }
            (sums, _) => (sweep.plain(gradient)?, sums.unwrap_or_default()),
        };
        let mut small = [sweep.alloc(BIAS)?, sweep.alloc(SCALE)?, sweep.alloc(SHIFT)?];
        let mut coefficients = Coefficients::None;
        if let (true, Some(through)) = (tape.computes(), &self.through) {
            coefficients = self.norm_backward(&through.pending, &sums, site.len(), &mut small);
        }
        let reads = site.len() * usize::from(self.uses_batch == Some(true));
        let source = || {
            let transform = match (&coefficients, &self.through) {
                (Coefficients::Scale(scale), _) => Transform::Activate(scale),
                (Coefficients::Batch(norm), Some(through)) => {
                    Transform::NormGradient(norm, through.buffer.as_slice())
                }
                _ => Transform::Plain,
            };
            Source::new(dz.as_slice(), channels(&site.shape), transform)
        };
        match &self.filter {
            Some(filter) => self.backprops(filter, source, (fused_members, reads), sweep)?,
            None if self.uses_batch.is_some() && sweep.wants(INPUT) => {
                if fused_members.members.is_empty() {
                    fused_members = fused_members.with("batch_norm", Pass::Backward, 0);
                }
                sweep.sink_into(
                    INPUT,
                    fused_members.moving(2 * site.len() + reads),
                    |simd, sink| transfer(simd, source().into(), sink.expect("it is wanted")),
                )?;
            }
            None => {
                enter(sweep, fused_members)?;
                sweep.add(INPUT, dz.clone().into())?;
            }
        }
        let small = [BIAS, SCALE, SHIFT].into_iter().zip(small);
        small
            .filter_map(|(input, gradient)| Some((input, gradient?)))
            .try_for_each(|(input, gradient)| sweep.add(input, gradient.into()))
    }

    /// The members beside the backprops.
    fn fused_members(&self, sweep: &Backward) -> LaunchCost {
        let (site, mut job) = (sweep.site, LaunchCost::default());
        if let Some(through) = &self.through {
            job = through.pending.activation.join(job, Pass::Backward, site.len());
        }
        if let Some(uses_batch) = self.uses_batch {
            job = job.with(
                "batch_norm",
                Pass::Backward,
                batch_norm::backward_flops(site, uses_batch),
            );
        }
        if sweep.wants(BIAS) {
            job = job.with("bias", Pass::Backward, site.len() as u64);
        }
        job
    }

    /// Fills the gradients of the bias, the scale and the shift.
    fn norm_backward(
        &self,
        pending: &AffineActivation,
        sums: &Sums,
        len: usize,
        small: &mut [Option<Tensor>; 3],
    ) -> Coefficients {
        let formulas: [&dyn Fn(usize) -> f64; 3] = [
            // The batch's mean cancels a bias.
            &|c| {
                if self.uses_batch == Some(true) {
                    0.0
                } else {
                    sums.first[c] * f64::from(pending.scale[c])
                }
            },
            &|c| sums.second[c] * f64::from(self.inverse_deviation[c]),
            &|c| sums.first[c],
        ];
        for (gradient, formula) in small.iter_mut().zip(formulas) {
            let values = gradient.as_mut().map_or(&mut [][..], Tensor::as_mut_slice);
            values.iter_mut().enumerate().for_each(|(c, value)| *value = formula(c) as f32);
        }
        match self.uses_batch {
            None => Coefficients::None,
            Some(false) => Coefficients::Scale(AffineActivation::new(
                pending.scale.clone(),
                Activation::Identity,
            )),
            Some(true) => Coefficients::Batch(batch_norm::gradient(
                pending,
                &self.inverse_deviation,
                sums,
                len,
            )),
        }
    }

    /// `reads` is the floats that the source reads beside the gradient.
    fn backprops<'a>(
        &self,
        filter: &Filter,
        source: impl Fn() -> Source<'a>,
        (mut fused_members, reads): (LaunchCost, usize),
        sweep: &mut Backward,
    ) -> Result<()> {
        let (geometry, mut filter_grad) = (&filter.geometry, sweep.alloc(FILTER)?);
        let both = [sweep.wants(INPUT), filter_grad.is_some()];
        let fuse = sweep.tape.fuses() && backprops_fuse(geometry);
        let launches = if fuse { vec![both] } else { vec![[false, both[1]], [both[0], false]] };
        for [wants_input, wants_filter] in
            launches.into_iter().filter(|wanted| wanted.contains(&true))
        {
            let mut job = filter.backward_job(wants_input, wants_filter).moving(reads);
            job.members.append(&mut fused_members.members);
            if wants_input && !wants_filter && sweep.would_finish(INPUT) {
                job = job.moving(geometry.input_len());
            }
            let mut kernel = |simd, sink: Option<Sink>| {
                let input_grad =
                    sink.map(|sink| InputGrad { filter: filter.weight_values(), sink });
                let filter_grad =
                    self.input.as_ref().zip(filter_grad.as_mut()).filter(|_| wants_filter);
                let filter_grad = filter_grad.map(|(input, to)| FilterGrad {
                    input: input.source(),
                    destination: to.as_mut_slice(),
                });
                convolution::backward(simd, geometry, &source(), input_grad, filter_grad)
            };
            if wants_input {
                sweep.sink_into(INPUT, job, kernel)?;
            } else {
                sweep.tape.launch(sweep.site, job, |simd| kernel(simd, None))?;
            }
        }
        enter(sweep, fused_members)?;
        filter_grad.map_or(Ok(()), |gradient| sweep.add(FILTER, gradient.into()))
    }
}

/// Enters members in the ledger whose work was all done by the kernels of other ops.
fn enter(sweep: &Backward, job: LaunchCost) -> Result<()> {
    if job.members.is_empty() { Ok(()) } else { sweep.tape.launch(sweep.site, job, |_| ()) }
}
