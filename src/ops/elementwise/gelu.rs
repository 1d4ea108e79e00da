use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::UnaryOp;
use crate::Var;
use crate::error::Result;
use crate::graph::Unary;
use crate::kernels::formulas::UnaryFormula;
use crate::kernels::{Floats, Vector};

impl Var {
    /// Each element times the normal distribution function there: GELU with no approximation.
    pub fn gelu(self) -> Result<Var> {
        Gelu.on(self)
    }
}

#[derive(Clone, Copy)]
struct Gelu;

impl UnaryOp for Gelu {
    const NAME: &str = "gelu";
    const FLOPS: [usize; 2] = [5, 11];

    fn node(self) -> Unary {
        Unary::Gelu
    }
}

impl UnaryFormula for Gelu {
    #[inline(always)]
    fn value<V: Vector>(self, x: Floats<V>) -> Floats<V> {
        let (distance, tail) = normal_tail(x);
        (-distance).mul_add(tail, x.at_least(x.v.zero()))
    }

    #[inline(always)]
    fn gradient<V: Vector>(self, x: Floats<V>, gradient: Floats<V>) -> Floats<V> {
        let density = (x * x * -0.5).exp_or_zero() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
        let tail = normal_tail(x).1;
        let distribution = tail.when(x.lt(x.v.zero()), -tail + 1.0);
        gradient * x.mul_add(density, distribution)
    }
}

/// The size of `x`, and the normal distribution's share beyond that. Their product is within 2e-7.
#[inline(always)]
fn normal_tail<V: Vector>(x: Floats<V>) -> (Floats<V>, Floats<V>) {
    // A polynomial fitted to the share's binary logarithm up to `END`, highest power first.
    const FIT: [f32; 7] = [
        2.503524e-5,
        -6.9917296e-4,
        0.007853825,
        -0.053070337,
        -0.45901406,
        -1.1511289,
        -0.9999995,
    ];
    const END: f32 = 6.0;
    let (v, distance) = (x.v, x.abs().clamp(0.0, END));
    let mut power = v.splat(FIT[0]);
    for &coefficient in &FIT[1..] {
        power = power.mul_add(distance, v.splat(coefficient));
    }
    (distance, power.exp2().when(distance.lt(v.splat(END)), v.zero()))
}
