//! Softmax, the norms within an image, and batched matrix products.

use mobigrad::Var;
use mobigrad::ndarray::Axis;

use super::ops::{row_major, unbroadcast};
use super::{Expr, Values, by_channel, channel_sums, flat, shaped};

fn row_sums(values: &Values) -> Values {
    let last = Axis(values.ndim() - 1);
    values.sum_axis(last).insert_axis(last)
}

pub fn log_softmax(logits: &Values) -> Values {
    let last = Axis(logits.ndim() - 1);
    let shifted = logits - logits.fold_axis(last, f64::MIN, |a, b| a.max(*b)).insert_axis(last);
    &shifted - row_sums(&shifted.exp()).ln()
}

/// The mean of `value` over the set of each element, where `set` numbers those.
fn means(len: usize, set: impl Fn(usize) -> usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut sums = vec![[0.0; 2]; len];
    (0..len).for_each(|i| sums[set(i)] = [sums[set(i)][0] + value(i), sums[set(i)][1] + 1.0]);
    (0..len).map(|i| sums[set(i)][0] / sums[set(i)][1]).collect()
}

/// Two matrices as `[.., rows, depth, 1]` and `[.., 1, depth, columns]`.
fn lined_up(x: &[&Values]) -> [Values; 2] {
    [x[0].clone().insert_axis(Axis(x[0].ndim())), x[1].clone().insert_axis(Axis(x[1].ndim() - 2))]
}

impl Expr<'_> {
    pub fn softmax(self) -> Self {
        self.op(
            "softmax",
            &[],
            |x, _| x.softmax(),
            |x| log_softmax(x[0]).exp(),
            |x, dy| {
                let y = log_softmax(x[0]).exp();
                vec![(dy - row_sums(&(dy * &y))) * y]
            },
        )
    }

    pub fn log_softmax(self) -> Self {
        self.op(
            "log_softmax",
            &[],
            |x, _| x.log_softmax(),
            |x| log_softmax(x[0]),
            |x, dy| vec![dy - log_softmax(x[0]).exp() * row_sums(dy)],
        )
    }

    pub fn kl_divergence(self, teacher: Self, temperature: f64) -> Self {
        let rows = (self.value().len() / self.channels()) as f64;
        let softened = move |x: &[&Values]| [0, 1].map(|at| log_softmax(&(x[at] / temperature)));
        let terms = |[own, taught]: &[Values; 2]| taught.exp() * (taught - own);
        self.op(
            "kl_divergence",
            &[teacher],
            move |x, teacher| x.kl_divergence(&teacher[0], temperature as f32),
            move |x| shaped(&[], [terms(&softened(x)).sum() * temperature.powi(2) / rows]),
            move |x, dy| {
                let (both, factor) = (softened(x), dy * temperature / rows);
                let (terms, [own, taught]) = (terms(&both), both.map(|it| it.exp()));
                vec![(own - &taught) * &factor, (&terms - taught * row_sums(&terms)) * &factor]
            },
        )
    }

    /// A group norm with new parameters, or with no groups a layer norm.
    pub fn image_norm(self, groups: Option<usize>) -> Self {
        let (channels, len) = (self.channels(), self.value().len());
        let image = len / self.shape()[0];
        let set = move |i: usize| {
            groups.map_or(i / channels, |groups| {
                i / image * groups + i % channels / (channels / groups)
            })
        };
        let normalize = move |x: &[f64]| {
            let mean = means(len, set, |i| x[i]);
            let deviation = Vec::from_iter(
                means(len, set, |i| (x[i] - mean[i]).powi(2)).iter().map(|it| (it + 1e-3).sqrt()),
            );
            (Vec::from_iter((0..len).map(|i| (x[i] - mean[i]) / deviation[i])), deviation)
        };
        self.op(
            &format!("norm of {groups:?} groups"),
            &[self.graph.x(&[channels]), self.graph.x(&[channels])],
            move |x, affine| match groups {
                Some(groups) => x.group_norm(groups, &affine[0], &affine[1], 1e-3),
                None => x.layer_norm(&affine[0], &affine[1], 1e-3),
            },
            move |x| {
                let z = normalize(flat(x[0])).0;
                by_channel(x[0].shape(), |i, c| z[i] * flat(x[1])[c] + flat(x[2])[c])
            },
            move |x, dy| {
                let (shape, (z, deviation), dy) = (dy.shape(), normalize(flat(x[0])), flat(dy));
                let dz = |i: usize| dy[i] * flat(x[1])[i % channels];
                let (first, second) = (means(len, set, dz), means(len, set, |i| dz(i) * z[i]));
                let dx =
                    by_channel(shape, |i, _| (dz(i) - first[i] - z[i] * second[i]) / deviation[i]);
                let sums =
                    [channel_sums(shape, |i, _| dy[i] * z[i]), channel_sums(shape, |i, _| dy[i])];
                [dx].into_iter().chain(sums.map(|sums| shaped(&[channels], sums))).collect()
            },
        )
    }

    pub fn matmul(self, other: Self) -> Self {
        self.op(
            "matmul",
            &[other],
            |x, other| Var::matmul(x, &other[0]),
            |x| {
                let [a, b] = lined_up(x);
                let terms = &a * &b;
                row_major(terms.sum_axis(Axis(terms.ndim() - 2)))
            },
            |x, dy| {
                let ([a, b], dy) = (lined_up(x), dy.clone().insert_axis(Axis(dy.ndim() - 1)));
                let parts = [unbroadcast(&dy * &b, a.shape()), unbroadcast(&dy * &a, b.shape())];
                parts.into_iter().zip(x).map(|(part, x)| shaped(x.shape(), part)).collect()
            },
        )
    }
}
