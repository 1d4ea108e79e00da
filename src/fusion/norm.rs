//! A batch norm's statistics, as the coefficients that its neighbours' kernels apply.

use super::value::Operand;
use crate::error::{Result, ensure};
use crate::graph::{Family, Label, NormAffine};
use crate::kernels::Activation;
use crate::kernels::fusion::{AffineActivation, NormGradient, PerChannel, Sums};
use crate::kernels::update::flushed;
use crate::parameter::Snapshot;
use crate::tape::Site;
use crate::{Init, Mode, Parameter, Role, Var, cost};

pub(super) const LABEL: Label = Label { name: "batch_norm", family: Family::Norm };

/// The most deviations in a mean that is stored as bf16. Rounding then adds noise of 0.04 of one at most.
const LARGEST_MEAN: f32 = 16.0;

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

pub(crate) struct Norm {
    pub(super) scale: Operand,
    pub(super) shift: Operand,
    /// The running mean and variance, if it normalises by them.
    pub(super) running: Vec<Snapshot>,
    /// The statistics to move, if it normalises by the batch.
    tracked: Option<Tracked>,
    pub(super) epsilon: f32,
}

struct Tracked {
    statistics: RunningStatistics,
    counts_batch: bool,
}

/// What a norm makes of each channel, for the forward pass and for the backward one.
#[derive(Clone)]
pub(super) struct Coefficients {
    pub affine: AffineActivation,
    pub inverse_deviation: Vec<f32>,
}

impl Coefficients {
    /// Those of no norm.
    pub fn none(channels: usize) -> Self {
        let affine = AffineActivation::new(PerChannel::filled(channels, 1.0), Activation::Identity);
        Self { affine, inverse_deviation: Vec::new() }
    }

    fn new(NormAffine { scale, shift, inverse_deviation }: NormAffine, mean: &[f32]) -> Self {
        let [scale, shift, mean] = [&scale, &shift, mean].map(PerChannel::from_slice);
        let affine = AffineActivation { scale, shift, mean, activation: Activation::Identity };
        Self { affine, inverse_deviation }
    }
}

impl Norm {
    /// The shapes are checked.
    pub fn new(
        input: &Var,
        scale: &Var,
        shift: &Var,
        statistics: &RunningStatistics,
    ) -> Result<Self> {
        let RunningStatistics { running_mean, running_var, momentum, epsilon, .. } = statistics;
        let (scale, shift) = (Operand::plain(scale)?, Operand::plain(shift)?);
        let mut running = vec![running_mean.snapshot(), running_var.snapshot()];
        if input.tape().computes() {
            running.iter().try_for_each(|statistic| statistic.tensor().map(drop))?;
        }
        let (momentum, counts_batch) = match input.tape().mode() {
            _ if running[0].frozen || positions(input.site()) <= 1 => (None, false),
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

    pub(super) fn uses_batch(&self) -> bool {
        self.tracked.is_some()
    }

    pub(super) fn forward_flops(&self, site: &Site) -> u64 {
        let formula =
            if self.uses_batch() { cost::batch_norm_training } else { cost::batch_norm_inference };
        formula(positions(site), site.channels()).flops
    }

    fn running_values(&self, index: usize) -> &[f32] {
        self.running[index].value.as_ref().map_or(&[], |value| value.as_slice())
    }

    fn affine(&self, mean: &[f32], variance: &[f32]) -> NormAffine {
        NormAffine::new(self.scale.as_slice(), self.shift.as_slice(), mean, variance, self.epsilon)
    }

    pub(super) fn running_affine(&self) -> NormAffine {
        self.affine(self.running_values(0), self.running_values(1))
    }

    /// The running mean, if it normalises by that.
    pub(super) fn known_mean(&self) -> Option<Vec<f32>> {
        (!self.uses_batch()).then(|| self.running_values(0).to_vec())
    }

    /// The batch's mean, if its `moments` show that it would swamp some channel's deviation in bf16.
    pub(super) fn swamping_mean(&self, moments: &Sums, site: &Site) -> Option<Vec<f32>> {
        let [mean, variance] = mean_and_variance(moments, site);
        let swamps = |(mean, variance): (&f32, &f32)| {
            mean.powi(2) > LARGEST_MEAN.powi(2) * (variance + self.epsilon)
        };
        mean.iter().zip(&variance).any(swamps).then_some(mean)
    }

    /// For values that are stored less `pivot`. If it uses the batch, they follow from its `moments`,
    /// which also move the running statistics.
    pub(super) fn coefficients(
        &self,
        moments: &Sums,
        pivot: Option<&[f32]>,
        site: &Site,
    ) -> Coefficients {
        let Some(Tracked { statistics, counts_batch }) = &self.tracked else {
            let mean = shifted(self.running_values(0), pivot, -1.0);
            return Coefficients::new(self.affine(&mean, self.running_values(1)), &mean);
        };
        let (count, [mean, variance]) = (positions(site) as f64, mean_and_variance(moments, site));
        let (momentum, unbias) = (statistics.momentum, (count / (count - 1.0)) as f32);
        track(&statistics.running_mean, &shifted(&mean, pivot, 1.0), 1.0 - momentum, momentum);
        track(&statistics.running_var, &variance, 1.0 - momentum, momentum * unbias);
        track(&statistics.num_batches_tracked, &[f32::from(*counts_batch)], 1.0, 1.0);
        Coefficients::new(self.affine(&mean, &variance), &mean)
    }
}

fn mean_and_variance(moments: &Sums, site: &Site) -> [Vec<f32>; 2] {
    let share = (positions(site) as f64).recip();
    let variance = (moments.first.iter().zip(&moments.second))
        .map(|(sum, squares)| (squares - sum * sum * share) * share)
        .map(|variance| if variance < 0.0 { 0.0 } else { variance as f32 });
    [moments.first.iter().map(|sum| (sum * share) as f32).collect(), variance.collect()]
}

/// `mean + sign * pivot`.
fn shifted(mean: &[f32], pivot: Option<&[f32]>, sign: f32) -> Vec<f32> {
    let add = |pivot: &[f32]| mean.iter().zip(pivot).map(|(mean, by)| mean + sign * by).collect();
    pivot.map_or_else(|| mean.to_vec(), add)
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
    site.len() / site.channels()
}

pub(super) fn backward_flops(site: &Site, uses_batch: bool) -> u64 {
    let formula = if uses_batch { cost::batch_norm_grad } else { cost::batch_norm_inference_grad };
    formula(positions(site), site.channels()).flops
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
