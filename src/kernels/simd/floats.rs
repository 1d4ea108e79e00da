use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};
use rten_simd::{Simd, SimdUnaryOp};

use super::{LINE, Vector};

/// Powers of `e` below this count as zero where they are probabilities, so that no gradient is denormal.
const NEGLIGIBLE: f32 = -50.0;

/// One vector of floats.
#[derive(Clone, Copy)]
pub(crate) struct Floats<V: Vector> {
    pub raw: V::F32,
    pub v: V,
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Vector> std::ops::$operator for Floats<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.v.wrap(self.v.f32().$method(self.raw, other.raw))
            }
        }

        impl<V: Vector> std::ops::$operator<f32> for Floats<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                std::ops::$operator::$method(self, self.v.splat(other))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> std::ops::Neg for Floats<V> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.xor(self.v.splat(-0.0))
    }
}

impl<V: Vector> Floats<V> {
    /// One of `rten_vecmath`'s functions, which are right over the whole range of floats.
    #[inline(always)]
    pub fn map(self, function: impl SimdUnaryOp<f32>) -> Self {
        self.v.wrap(function.eval(self.v, self.raw))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.v.wrap(self.v.f32().abs(self.raw))
    }

    /// The compiler makes one instruction of the loop.
    #[inline(always)]
    pub fn sqrt(self) -> Self {
        let (values, mut roots) = (self.raw.to_array(), [0.0; LINE]);
        for lane in 0..V::LANES {
            roots[lane] = values[lane].sqrt();
        }
        // SAFETY: the array holds the widest vector.
        unsafe { self.v.load(roots.as_ptr()) }
    }

    /// # Safety
    /// `to` is valid for a whole vector.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { self.v.f32().store_ptr(self.raw, to) }
    }

    /// `self * factor + addend`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.v.wrap(self.v.f32().mul_add(self.raw, factor.raw, addend.raw))
    }

    #[inline(always)]
    pub fn lt(self, other: Self) -> V::M32 {
        self.v.f32().lt(self.raw, other.raw)
    }

    #[inline(always)]
    pub fn eq(self, other: Self) -> V::M32 {
        self.v.f32().eq(self.raw, other.raw)
    }

    /// `self` in the lanes of `mask`, and `otherwise` in the rest.
    #[inline(always)]
    pub fn when(self, mask: V::M32, otherwise: Self) -> Self {
        self.v.wrap(self.v.f32().select(self.raw, otherwise.raw, mask))
    }

    /// The lanes strictly between `low` and `high`.
    #[inline(always)]
    pub fn between(self, low: f32, high: f32) -> V::M32 {
        self.v.m32().and(self.v.splat(low).lt(self), self.lt(self.v.splat(high)))
    }

    /// The larger of the two. A NaN in `self` stays.
    #[inline(always)]
    pub fn at_least(self, floor: Self) -> Self {
        if V::MIN_MAX_KEEP_NAN {
            self.v.wrap(self.v.f32().max(floor.raw, self.raw))
        } else {
            floor.when(self.lt(floor), self)
        }
    }

    /// The larger of the two, or `self` if `other` is NaN.
    #[inline(always)]
    pub fn raised_to(self, other: Self) -> Self {
        if cfg!(target_arch = "x86_64") {
            self.at_least(other)
        } else {
            other.when(self.lt(other), self)
        }
    }

    /// The lanes whose bits are the integer `bits`.
    #[inline(always)]
    pub fn has_bits(self, bits: i32) -> V::M32 {
        self.v.i32().eq(self.raw.reinterpret_cast(), self.v.i32().splat(bits))
    }

    /// Zero, with this value's sign.
    #[inline(always)]
    pub fn sign_bit(self) -> Self {
        self.v.wrap(self.v.f32().and(self.raw, self.v.splat(-0.0).raw))
    }

    #[inline(always)]
    pub fn xor(self, other: Self) -> Self {
        self.v.wrap(self.v.f32().xor(self.raw, other.raw))
    }

    /// A NaN stays.
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        let (raised, high) = (self.at_least(self.v.splat(low)), self.v.splat(high));
        if V::MIN_MAX_KEEP_NAN {
            self.v.wrap(self.v.f32().min(high.raw, raised.raw))
        } else {
            high.when(high.lt(raised), raised)
        }
    }

    #[inline(always)]
    pub fn has_nan(self) -> bool {
        !self.v.m32().all(self.eq(self))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.v.f32().sum(self.raw)
    }

    /// The highest lane. None may be NaN.
    #[inline(always)]
    pub fn max(self) -> f32 {
        let mut highest = self;
        for _ in 0..V::LANES.ilog2() {
            let [low, high] = self.v.zip(highest, highest);
            highest = low.raised_to(high);
        }
        highest.raw.to_array()[0]
    }

    /// `e` to this power. The relative error is that of rounding the power, and 3 units in the last
    /// place. Beyond 80 either way, the result is only some value that is as large or as small.
    #[inline(always)]
    pub fn exp(self) -> Self {
        (self * self.v.splat(std::f32::consts::LOG2_E)).exp2()
    }

    /// As [`Self::exp`], for a power that is at most 0 and makes a probability.
    #[inline(always)]
    pub fn exp_or_zero(self) -> Self {
        self.v.zero().when(self.lt(self.v.splat(NEGLIGIBLE)), self.exp())
    }

    /// `ln(1 + e^x)`, as `max(x, 0) + 2 atanh(s)` with `s = e / (2 + e)` and `e = exp(-|x|)`.
    #[inline(always)]
    pub fn softplus(self) -> Self {
        let (v, small) = (self.v, (-self.abs()).exp_or_zero());
        let s = small / (small + 2.0);
        let mut series = v.zero();
        for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
            series = series.mul_add(s * s, v.splat(2.0 / odd));
        }
        series.mul_add(s, self.at_least(v.zero()))
    }

    /// As [`Self::exp`], for the base 2.
    #[inline(always)]
    pub fn exp2(self) -> Self {
        // A polynomial fitted to the relative error of 2^r for |r| <= 1/2, highest power first.
        const FIT: [f32; 6] = [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.69314694, 1.0];
        let [whole, fraction] = self.v.split_power(self);
        let mut series = self.v.splat(FIT[0]);
        for &coefficient in &FIT[1..] {
            series = series.mul_add(fraction, self.v.splat(coefficient));
        }
        self.v.times_power(series, whole)
    }
}
