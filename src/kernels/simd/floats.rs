use rten_simd::Simd;
use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};

use super::Vector;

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
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> Floats<V> {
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

    #[inline(always)]
    pub fn max(self) -> f32 {
        self.raw.to_array().into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    /// `e` to this power. The relative error is that of rounding the power, and 3 units in the last
    /// place. Beyond 80 either way, the result is only some value that is as large or as small.
    #[inline(always)]
    pub fn exp(self) -> Self {
        (self * self.v.splat(std::f32::consts::LOG2_E)).exp2()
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
