use super::unit::FusedConv;
use crate::error::{Result, ensure};
use crate::kernels::Activation;
use crate::kernels::fusion::{AffineActivation, NormGradient, PerChannel, Sums};
use crate::kernels::update::flushed;
use crate::tape::{Described, Detail, Operand, Site, Snapshot, channels};
use crate::{Init, Mode, Parameter, Role, Var, cost};

/// What a batch norm remembers between steps. It is frozen when its mean is.
#[derive(Clone, Debug)]
pub struct RunningStatistics {
    pub(crate) running_mean: Parameter,
    pub(crate) running_var: Parameter,
    pub(crate) num_batches_tracked: Parameter,
    /// The share of the way that a training step moves them to the batch's. It starts at 0.1.
    pub momentum: f32,
    /// What is added to the variance. It starts at 1e-5.
    pub epsilon: f32,
}

impl RunningStatistics {
    /// Statistics that initialise to a mean of 0 and a variance of 1.
    pub fn new(channels: usize) -> Self {
        Self {
            running_mean: Parameter::new(&[channels], Role::Statistic, Init::Constant(0.0)),
            running_var: Parameter::new(&[channels], Role::Statistic, Init::Constant(1.0)),
            num_batches_tracked: Parameter::new(&[], Role::Counter, Init::Constant(0.0)),
            momentum: 0.1,
            epsilon: 1e-5,
        }
    }
}

/// The batch norm of a [`FusedConv`].
pub(super) struct Norm {
    pub scale: Operand,
    pub shift: Operand,
    /// The running mean and variance, if it normalises by them.
    pub running: Vec<Snapshot>,
    /// The statistics to move, if it normalises by the batch.
    tracked: Option<Tracked>,
    pub epsilon: f32,
}

struct Tracked {
    statistics: RunningStatistics,
    counts_batch: bool,
}

impl Var {
    /// Normalises each channel of the last axis, then scales and shifts it, as PyTorch does.
    ///
    /// The statistics are the batch's when training or calibrating, unless the running ones are
    /// frozen or the batch has only one value for each channel.
    pub fn batch_norm(
        self,
        scale: &Var,
        shift: &Var,
        statistics: &RunningStatistics,
    ) -> Result<Var> {
        let layer = &scale.site().layer;
        let norm = Norm::new(&self, scale, shift, statistics);
        let norm = norm
            .map_err(|error| error.within(if layer.is_empty() { "batch_norm" } else { layer }))?;
        let (mut unit, is_fused) = FusedConv::extending(&self, |unit| unit.norm.is_none())?;
        unit.norm = Some(norm);
        let site =
            if is_fused { self.site().clone() } else { scale.site().with_shape(self.shape()) };
        self.tape().defer(site, unit).described("batch_norm", [&self, scale, shift], || {
            Detail::Statistics {
                mean: statistics.running_mean.clone(),
                variance: statistics.running_var.clone(),
                epsilon: statistics.epsilon,
            }
        })
    }
}

impl Norm {
    fn new(input: &Var, scale: &Var, shift: &Var, statistics: &RunningStatistics) -> Result<Self> {
        let RunningStatistics { running_mean, running_var, momentum, epsilon, .. } = statistics;
        let (shape, expected) = (input.shape(), running_mean.shape()[0]);
        ensure!(
            shape.len() >= 2,
            "input has shape {shape:?}, and needs a batch axis and a channel axis"
        );
        let given = shape[shape.len() - 1];
        ensure!(
            given == expected && given > 0,
            "input has {given} channels, the batch norm expects {expected}"
        );
        let (scale, shift) =
            (input.per_channel("scale", scale, given)?, input.per_channel("shift", shift, given)?);
        let mut running = vec![running_mean.snapshot(), running_var.snapshot()];
        if input.tape().computes() {
            running.iter().try_for_each(|statistic| statistic.tensor().map(drop))?;
        }
        let (momentum, counts_batch) = match input.tape().mode() {
            _ if running[0].frozen || input.site().len() <= given => (None, false),
            Mode::Train => (Some(*momentum), true),
            Mode::Calibrate(share) => (Some(share), false),
            Mode::Infer | Mode::Explain => (None, false),
        };
        ensure!(*epsilon > 0.0, "epsilon is {epsilon}, and must be positive");
        if let Some(momentum) = momentum {
            ensure!(
                (0.0..=1.0).contains(&momentum),
                "the momentum is {momentum}, and must be from 0 to 1"
            );
            running.clear();
        }
        let tracked = momentum.map(|momentum| Tracked {
            statistics: RunningStatistics { momentum, ..statistics.clone() },
            counts_batch,
        });
        Ok(Self { scale, shift, running, tracked, epsilon: *epsilon })
    }

    pub fn uses_batch(&self) -> bool {
        self.tracked.is_some()
    }

    pub fn forward_flops(&self, site: &Site) -> u64 {
        let formula =
            if self.uses_batch() { cost::batch_norm_training } else { cost::batch_norm_inference };
        formula(positions(site), channels(&site.shape)).flops
    }

    /// The pending work and each channel's inverse deviation, from the running statistics.
    pub fn on_running_statistics(&self, activation: Activation) -> (AffineActivation, Vec<f32>) {
        let [mean, variance] = [0, 1].map(|index| {
            self.running[index].value.as_ref().map_or(&[][..], |value| value.as_slice())
        });
        self.pending(PerChannel::from_slice(mean), variance, activation)
    }

    /// The same from the batch's moments, which also move the running statistics.
    pub fn on_batch(
        &self,
        moments: &Sums,
        site: &Site,
        activation: Activation,
    ) -> (AffineActivation, Vec<f32>) {
        let count = positions(site) as f64;
        let share = count.recip();
        let mean = PerChannel::from_fn(moments.first.len(), |c| (moments.first[c] * share) as f32);
        let variance: Vec<f32> = (moments.first.iter().zip(&moments.second))
            .map(|(sum, squares)| (squares - sum * sum * share) * share)
            .map(|variance| if variance < 0.0 { 0.0 } else { variance as f32 })
            .collect();
        if let Some(Tracked { statistics, counts_batch }) = &self.tracked {
            let (momentum, unbias) = (statistics.momentum, (count / (count - 1.0)) as f32);
            track(&statistics.running_mean, &mean, 1.0 - momentum, momentum);
            track(&statistics.running_var, &variance, 1.0 - momentum, momentum * unbias);
            track(&statistics.num_batches_tracked, &[f32::from(*counts_batch)], 1.0, 1.0);
        }
        self.pending(mean, &variance, activation)
    }

    fn pending(
        &self,
        mean: PerChannel,
        variance: &[f32],
        activation: Activation,
    ) -> (AffineActivation, Vec<f32>) {
        let [gamma, beta] =
            [&self.scale, &self.shift].map(|operand| operand.value.buffer.as_slice());
        let inverse: Vec<f32> =
            variance.iter().map(|variance| (variance + self.epsilon).sqrt().recip()).collect();
        let scale = PerChannel::from_fn(inverse.len(), |c| gamma[c] * inverse[c]);
        let shift = PerChannel::from_fn(inverse.len(), |c| {
            (f64::from(beta[c]) - f64::from(scale[c]) * f64::from(mean[c])) as f32
        });
        (AffineActivation { scale, shift, mean, activation }, inverse)
    }
}

/// `running = keep * running + take * batch`.
fn track(running: &Parameter, batch: &[f32], keep: f32, take: f32) {
    if let Ok(values) = running.state().values_mut() {
        for (value, batch) in values.iter_mut().zip(batch) {
            // Replacing the statistics also clears a NaN.
            let kept = if keep == 0.0 { 0.0 } else { keep * *value };
            *value = flushed(kept + take * batch, 1e-30);
        }
    }
}

fn positions(site: &Site) -> usize {
    site.len() / channels(&site.shape)
}

pub(super) fn backward_flops(site: &Site, uses_batch: bool) -> u64 {
    let formula = if uses_batch { cost::batch_norm_grad } else { cost::batch_norm_inference_grad };
    formula(positions(site), channels(&site.shape)).flops
}

/// The gradient of a norm on the batch's statistics, from the sums over `len` elements.
pub(super) fn gradient(
    pending: &AffineActivation,
    inverse_deviation: &[f32],
    sums: &Sums,
    len: usize,
) -> NormGradient {
    let channels = inverse_deviation.len();
    let share = channels as f64 / len as f64;
    let factor = |c: usize| -f64::from(pending.scale[c]) * share;
    NormGradient {
        scale: pending.scale.clone(),
        slope: PerChannel::from_fn(channels, |c| {
            (factor(c) * sums.second[c] * f64::from(inverse_deviation[c]).powi(2)) as f32
        }),
        mean: pending.mean.clone(),
        offset: PerChannel::from_fn(channels, |c| (factor(c) * sums.first[c]) as f32),
    }
}
