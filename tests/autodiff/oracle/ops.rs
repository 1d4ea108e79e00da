//! Batch norm, and the elementwise and shape ops, as PyTorch defines them.

use std::ops::{Add, Div, Mul, Sub};

use mobigrad::ndarray::{Axis, concatenate};
use mobigrad::nn::{Activation, Module};
use mobigrad::ops::RunningStatistics;
use mobigrad::{Mode, Var};

use super::{Expr, Statistic, Values, by_channel, channel_sums, flat, shaped};

/// What of a batch norm training may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    Batch,
    FrozenStatistics,
    Frozen,
}

/// The value and the slope. At a kink the slope is PyTorch's.
fn activate(activation: Activation, x: f64) -> (f64, f64) {
    let inside = |low: f64, high: f64| f64::from(u8::from(low < x && x < high));
    let hard = ((x + 3.0).clamp(0.0, 6.0) / 6.0, inside(-3.0, 3.0) / 6.0);
    let soft = || {
        let sigmoid = 1.0 / (1.0 + (-x).exp());
        (sigmoid, sigmoid * (1.0 - sigmoid))
    };
    let times_x = |(gate, slope): (f64, f64)| (x * gate, gate + x * slope);
    match activation {
        Activation::Identity => (x, 1.0),
        Activation::Relu => (x.max(0.0), inside(0.0, f64::INFINITY)),
        Activation::Relu6 => (x.clamp(0.0, 6.0), inside(0.0, 6.0)),
        Activation::HardSigmoid => hard,
        Activation::HardSwish => times_x(hard),
        Activation::Sigmoid => soft(),
        Activation::Silu => times_x(soft()),
        other => panic!("the oracle lacks {other:?}"),
    }
}

/// The mean and the biased variance of each channel.
fn moments(x: &Values) -> [Vec<f64>; 2] {
    let (shape, x) = (x.shape(), flat(x));
    let count = (x.len() / shape[shape.len() - 1]) as f64;
    let mean = channel_sums(shape, |i, _| x[i] / count);
    let variance = channel_sums(shape, |i, c| (x[i] - mean[c]).powi(2) / count);
    [mean, variance]
}

/// The gradient of an operand of `shape`, from that of its broadcast.
pub(super) fn unbroadcast(mut gradient: Values, shape: &[usize]) -> Values {
    while gradient.ndim() > shape.len() {
        gradient = gradient.sum_axis(Axis(0));
    }
    for axis in (0..shape.len()).filter(|&axis| shape[axis] == 1) {
        gradient = gradient.sum_axis(Axis(axis)).insert_axis(Axis(axis));
    }
    row_major(gradient)
}

pub(super) fn row_major(values: Values) -> Values {
    if values.is_standard_layout() { values } else { values.as_standard_layout().into_owned() }
}

impl Expr<'_> {
    pub fn activate(self, activation: Activation) -> Self {
        let kinks: &[f64] = match activation {
            Activation::Relu | Activation::Relu6 => &[0.0, 6.0],
            Activation::HardSigmoid | Activation::HardSwish => &[-3.0, 3.0],
            _ => &[],
        };
        kinks.iter().for_each(|kink| self.value().for_each(|x| self.graph.approach(x - kink)));
        self.op(
            &format!("{activation:?}"),
            &[],
            move |x, _| x.activate(activation),
            move |x| x[0].mapv(|x| activate(activation, x).0),
            move |x, dy| vec![x[0].mapv(|x| activate(activation, x).1) * dy],
        )
    }

    /// A batch norm with new parameters. Its scales are large enough to reach every kink.
    pub fn norm(self, kind: Norm) -> Self {
        let (graph, channels) = (self.graph, self.channels());
        let was_frozen = graph.frozen.replace(graph.frozen.get() || kind == Norm::Frozen);
        let scale =
            graph.noise(&[channels], [-3.0, 3.0]).mapv(|x| f64::from((x + x.signum()) as f32));
        let affine = [graph.leaf(scale), graph.x(&[channels])];
        graph.frozen.set(was_frozen);
        let (statistics, count) = (RunningStatistics::new(channels), self.value().len() / channels);
        let tracking = match graph.mode {
            _ if kind != Norm::Batch || count < 2 => None,
            Mode::Train => Some((0.1, 1.0)),
            Mode::Calibrate(share) => Some((f64::from(share), 0.0)),
            Mode::Infer | Mode::Explain => None,
        };
        let running = [[-0.5, 0.5], [0.5, 2.0]].map(|range| graph.noise(&[channels], range));
        let before = [running[0].clone(), running[1].clone(), shaped(&[], [7.0])];
        let (mut after, mut cancelling) = (before.clone(), 0.0);
        if let Some((share, batches)) = tracking {
            let [mean, variance] = moments(&self.value()).map(|moment| shaped(&[channels], moment));
            let gain = |c: usize| (0.2 + mean[c].abs()) / variance[c].sqrt();
            let is_flat = |c: usize| gain(c) > graph.largest_gain.get();
            graph.is_fragile.update(|was| was || (0..channels).any(is_flat));
            cancelling = (affine[0].value().abs() / variance.sqrt()).fold(0.0, |a, b| b.max(a));
            after[0] = &after[0] * (1.0 - share) + mean * share;
            after[1] = &after[1] * (1.0 - share) + variance * share / (1.0 - 1.0 / count as f64);
            after[2] += batches;
        }
        for (new, values) in statistics.parameters().into_iter().zip(before.into_iter().zip(after))
        {
            let parameter = graph.supplied.borrow_mut().pop_front().unwrap_or(new);
            parameter.set_frozen(kind != Norm::Batch);
            graph.statistics.borrow_mut().push(Statistic(parameter, values.into()));
        }

        let (uses_batch, running) =
            (tracking.is_some(), running.map(|moment| flat(&moment).to_vec()));
        let normalize = move |x: &Values| {
            let [mean, variance] = if uses_batch { moments(x) } else { running.clone() };
            let deviation =
                Vec::from_iter(variance.iter().map(|variance| (variance + 1e-5).sqrt()));
            let (shape, x) = (x.shape(), flat(x));
            (by_channel(shape, |i, c| (x[i] - mean[c]) / deviation[c]), deviation)
        };
        let normalize_again = normalize.clone();
        let output = self.op(
            &format!("{kind:?} norm"),
            &affine,
            move |x, affine| x.batch_norm(&affine[0], &affine[1], &statistics),
            move |x| {
                let normal = normalize(x[0]).0;
                let [z, scale, shift] = [&normal, x[1], x[2]].map(flat);
                by_channel(normal.shape(), |i, c| z[i] * scale[c] + shift[c])
            },
            move |x, dy| {
                let (shape, (normal, deviation)) = (dy.shape(), normalize_again(x[0]));
                let [z, scale, dy] = [&normal, x[1], dy].map(flat);
                let dscale = channel_sums(shape, |i, _| dy[i] * z[i]);
                let dshift = channel_sums(shape, |i, _| dy[i]);
                let share = if uses_batch { 1.0 / count as f64 } else { 0.0 };
                let dx = by_channel(shape, |i, c| {
                    (dy[i] - share * (dshift[c] + z[i] * dscale[c])) * scale[c] / deviation[c]
                });
                vec![dx, shaped(&[channels], dscale), shaped(&[channels], dshift)]
            },
        );
        graph.nodes.borrow_mut()[output.id].cancelling = cancelling;
        output
    }

    pub fn scale(self, factor: f32) -> Self {
        let times = move |x: &Values| x * f64::from(factor);
        self.op(
            "scale",
            &[],
            move |x, _| x.scale(factor),
            move |x| times(x[0]),
            move |_, dy| vec![times(dy)],
        )
    }

    pub fn detach(self) -> Self {
        // Finite differences must not see through it either.
        let value = self.value();
        self.op("detach", &[], |x, _| x.detach(), move |_| (*value).clone(), |_, _| Vec::new())
    }

    /// An op that keeps the elements and gives them `shape`.
    pub fn reshaped_by(
        self,
        shape: &[usize],
        op: fn(Var, &[usize]) -> mobigrad::Result<Var>,
    ) -> Self {
        let (given, shape) = (shape.to_vec(), shape.to_vec());
        self.op(
            "reshape",
            &[],
            move |x, _| op(x, &given),
            move |x| shaped(&shape, x[0].iter().copied()),
            |x, dy| vec![shaped(x[0].shape(), dy.iter().copied())],
        )
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        self.reshaped_by(shape, Var::reshape)
    }

    pub fn concat(self, others: &[Self]) -> Self {
        let last = Axis(self.shape().len() - 1);
        self.op(
            "concat",
            others,
            |x, others| Var::concat(&[vec![x], others].concat()),
            move |x| {
                row_major(concatenate(last, &Vec::from_iter(x.iter().map(|x| x.view()))).unwrap())
            },
            move |x, dy| {
                let parts = x.iter().scan(dy.view(), |rest, x| {
                    let part;
                    (part, *rest) = rest.clone().split_at(last, x.len_of(last));
                    Some(row_major(part.to_owned()))
                });
                parts.collect()
            },
        )
    }

    /// The sum or the mean over `axes`, which `op` takes on the tape.
    fn reduce(
        self,
        axes: std::ops::Range<usize>,
        is_mean: bool,
        op: impl Fn(Var) -> mobigrad::Result<Var> + Sync + 'static,
    ) -> Self {
        let (start, rank) = (Axis(axes.start), axes.len());
        let divisor = if is_mean { self.shape()[axes.clone()].iter().product() } else { 1 } as f64;
        self.op(
            &format!("reduce {axes:?}"),
            &[],
            move |x, _| op(x),
            move |x| row_major((0..rank).fold(x[0] / divisor, |sum, _| sum.sum_axis(start))),
            move |x, dy| {
                let dy = (0..rank).fold(dy / divisor, |dy, _| dy.insert_axis(start));
                vec![Values::zeros(x[0].shape()) + dy]
            },
        )
    }

    pub fn sum(self) -> Self {
        self.reduce(0..self.shape().len(), false, Var::sum)
    }

    pub fn mean(self) -> Self {
        self.reduce(0..self.shape().len(), true, Var::mean)
    }

    pub fn sum_axis(self, axis: usize) -> Self {
        self.reduce(axis..axis + 1, false, move |x| x.sum_axis(axis))
    }

    pub fn mean_axis(self, axis: usize) -> Self {
        self.reduce(axis..axis + 1, true, move |x| x.mean_axis(axis))
    }

    pub fn global_avg_pool(self) -> Self {
        self.reduce(1..3, true, Var::global_avg_pool)
    }

    /// The channel means of each image, as an image of one pixel.
    pub fn squeeze(self) -> Self {
        self.global_avg_pool().reshape(&[self.shape()[0], 1, 1, self.channels()])
    }
}

macro_rules! operator {
    ($operator:ident $method:ident, |$x:pat_param, $dy:ident| $gradients:expr) => {
        impl $operator for Expr<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.op(
                    stringify!($method),
                    &[other],
                    |a, mut b| a.$method(b.remove(0)),
                    |x| row_major(x[0].$method(x[1])),
                    |x, $dy| {
                        let $x = x;
                        let gradients = $gradients.into_iter().zip(x);
                        gradients.map(|(gradient, x)| unbroadcast(gradient, x.shape())).collect()
                    },
                )
            }
        }
    };
}

operator!(Add add, |_, dy| [dy.clone(), dy.clone()]);
operator!(Sub sub, |_, dy| [dy.clone(), -dy]);
operator!(Mul mul, |x, dy| [dy * x[1], dy * x[0]]);
operator!(Div div, |x, dy| [dy / x[1], -dy * x[0] / x[1] / x[1]]);
