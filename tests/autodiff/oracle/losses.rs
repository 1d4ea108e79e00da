//! The losses, by the formulas in PyTorch's documentation.

use mobigrad::ndarray::Axis;
use mobigrad::ops::CrossEntropy;
use mobigrad::{Result, Var};

use super::rows::log_softmax;
use super::{Expr, Values, by_channel, flat, shaped};
use crate::trial::narrow;

impl Expr<'_> {
    /// Cross-entropy for random targets, with random class weights if `is_weighted`.
    pub fn cross_entropy(self, is_soft: bool, smoothing: f32, is_weighted: bool) -> Self {
        let (graph, shape, classes) = (self.graph, self.shape(), self.channels());
        let labels = Vec::from_iter((0..shape[0]).map(|_| graph.dice.borrow_mut().below(classes)));
        let weights = graph.noise(&[classes], if is_weighted { [0.1, 3.0] } else { [1.0; 2] });
        let mut loss = CrossEntropy::new().label_smoothing(smoothing);
        if is_weighted {
            loss = loss.class_weights(narrow(&weights).into_iter().collect());
        }
        let (targets, divisor) = if is_soft {
            (graph.noise(&shape, [0.0, 2.0 / classes as f64]), shape[0] as f64)
        } else {
            let one_hot = by_channel(&shape, |i, c| u8::from(labels[i / classes] == c).into());
            (one_hot, labels.iter().map(|&label| weights[label]).sum())
        };
        let (given, smoothing) = (narrow(&targets), f64::from(smoothing));
        let terms = (targets * (1.0 - smoothing) + smoothing / classes as f64) * weights / divisor;
        let (totals, terms_again) = (terms.sum_axis(Axis(1)).insert_axis(Axis(1)), terms.clone());
        self.op(
            "cross_entropy",
            &[],
            move |x, _| {
                if is_soft { loss.soft_loss(x, given.view()) } else { loss.loss(x, &labels) }
            },
            move |x| shaped(&[], [-(log_softmax(x[0]) * &terms).sum()]),
            move |x, dy| vec![(log_softmax(x[0]).exp() * &totals - &terms_again) * dy],
        )
    }

    /// The mean of a loss that `each` gives for one element, followed by its two slopes.
    fn mean_loss(
        self,
        targets: Self,
        op: impl Fn(Var, &Var) -> Result<Var> + Sync + 'static,
        each: impl Fn(f64, f64) -> [f64; 3] + Copy + Sync + 'static,
    ) -> Self {
        let part = move |x: &[&Values], index: usize| {
            let pairs = flat(x[0]).iter().zip(flat(x[1]));
            shaped(x[0].shape(), pairs.map(|(&x, &t)| each(x, t)[index])) / x[0].len() as f64
        };
        self.op(
            "loss",
            &[targets],
            move |x, targets| op(x, &targets[0]),
            move |x| shaped(&[], [part(x, 0).sum()]),
            move |x, dy| vec![part(x, 1) * dy, part(x, 2) * dy],
        )
    }

    pub fn binary_cross_entropy(self, targets: Self) -> Self {
        self.mean_loss(targets, Var::binary_cross_entropy, |x, t| {
            let loss = t * (-x).exp().ln_1p() + (1.0 - t) * x.exp().ln_1p();
            [loss, 1.0 / (1.0 + (-x).exp()) - t, -x]
        })
    }

    pub fn huber(self, targets: Self, delta: f64) -> Self {
        self.mean_loss(
            targets,
            move |x, t| x.huber_loss(t, delta as f32),
            move |x, t| match x - t {
                gap if gap.abs() <= delta => [gap * gap / 2.0, gap, -gap],
                gap => {
                    [delta * (gap.abs() - delta / 2.0), delta * gap.signum(), -delta * gap.signum()]
                }
            },
        )
    }

    /// torchvision's formula, with slopes by central differences.
    pub fn focal(self, targets: Self, alpha: Option<f32>, gamma: f32) -> Self {
        let loss = move |x: f64, t: f64| {
            let p = 1.0 / (1.0 + (-x).exp());
            let entropy = t * (-x).exp().ln_1p() + (1.0 - t) * x.exp().ln_1p();
            let weight = alpha.map_or(1.0, |a| f64::from(a) * t + (1.0 - f64::from(a)) * (1.0 - t));
            weight * entropy * (1.0 - p * t - (1.0 - p) * (1.0 - t)).powf(gamma.into())
        };
        self.mean_loss(
            targets,
            move |x, t| x.focal_loss(t, alpha, gamma),
            move |x, t| {
                let slope = |dx: f64, dt: f64| (loss(x + dx, t + dt) - loss(x - dx, t - dt)) / 2e-6;
                [loss(x, t), slope(1e-6, 0.0), slope(0.0, 1e-6)]
            },
        )
    }

    pub fn mean_squared_error(self, targets: Self) -> Self {
        self.mean_loss(targets, Var::mean_squared_error, |x, t| {
            [(x - t).powi(2), 2.0 * (x - t), 2.0 * (t - x)]
        })
    }
}
