//! Functions of one or two elements.

use std::f64::consts::PI;

use mobigrad::{Result, Var};

use super::ops::{row_major, unbroadcast};
use super::{Expr, Values};

/// An op on the tape, its value and slope, and where its kinks are.
pub struct Unary(pub fn(Var) -> Result<Var>, pub fn(f64) -> [f64; 2], pub &'static [f64]);

fn step(is_up: bool) -> f64 {
    u8::from(is_up).into()
}

/// By its series, which is exact enough up to about 6.
fn normal_distribution(x: f64) -> f64 {
    let terms = (1..200)
        .scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + density(x) * terms.sum::<f64>()
}

fn density(x: f64) -> f64 {
    (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

impl Unary {
    pub const ABS: Self = Self(Var::abs, |x| [x.abs(), step(x > 0.0) - step(x < 0.0)], &[0.0]);
    pub const CLAMP: Self = Self(
        |x| x.clamp(-0.5, 1.25),
        |x| [x.clamp(-0.5, 1.25), step((-0.5..=1.25).contains(&x))],
        &[-0.5, 1.25],
    );
    pub const EXP: Self = Self(Var::exp, |x| [x.exp(); 2], &[]);
    pub const GELU: Self = Self(
        Var::gelu,
        |x| [x * normal_distribution(x), normal_distribution(x) + x * density(x)],
        &[],
    );
    pub const LEAKY_RELU: Self =
        Self(|x| x.leaky_relu(0.25), |x| if x > 0.0 { [x, 1.0] } else { [x / 4.0, 0.25] }, &[0.0]);
    pub const LOG: Self = Self(Var::log, |x| [x.ln(), x.recip()], &[]);
    pub const SHIFT: Self = Self(|x| x.shift(0.75), |x| [x + 0.75, 1.0], &[]);
    pub const SQRT: Self = Self(Var::sqrt, |x| [x.sqrt(), 0.5 / x.sqrt()], &[]);
    pub const TANH: Self = Self(Var::tanh, |x| [x.tanh(), x.cosh().powi(-2)], &[]);
}

#[derive(Clone, Copy)]
pub enum Binary {
    Minimum,
    Maximum,
}

impl Expr<'_> {
    pub fn unary(self, &Unary(on_tape, naive, kinks): &Unary) -> Self {
        kinks.iter().for_each(|kink| self.value().for_each(|x| self.graph.approach(x - kink)));
        self.op(
            "unary",
            &[],
            move |x, _| on_tape(x),
            move |x| x[0].mapv(|x| naive(x)[0]),
            move |x, dy| vec![x[0].mapv(|x| naive(x)[1]) * dy],
        )
    }

    pub fn binary(self, op: Binary, other: Self) -> Self {
        (&*self.value() - &*other.value()).for_each(|&gap| self.graph.approach(gap));
        let (on_tape, sign) = match op {
            Binary::Minimum => (Var::minimum as fn(Var, &Var) -> Result<Var>, -1.0),
            Binary::Maximum => (Var::maximum as _, 1.0),
        };
        let first_share = move |x: &[&Values]| {
            (x[0] - x[1]).mapv(|gap| if gap == 0.0 { 0.5 } else { step(sign * gap > 0.0) })
        };
        self.op(
            "extreme",
            &[other],
            move |x, other| on_tape(x, &other[0]),
            move |x| row_major(first_share(x) * (x[0] - x[1]) + x[1]),
            move |x, dy| {
                let first = first_share(x) * dy;
                vec![
                    unbroadcast(first.clone(), x[0].shape()),
                    unbroadcast(dy - first, x[1].shape()),
                ]
            },
        )
    }
}
