//! The x86 instructions behind [`Vector`]'s additions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use rten_simd::Isa;
use rten_simd::isa::{Avx2Isa, Avx512Isa};

use super::{Floats, Vector};

// `inline(never)` has no effect beside `target_feature`, so it is on the `enter` that calls these.
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline(always)]
pub(super) fn opaque(mut index: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags)) };
    index
}

/// The methods that differ between the instruction sets only in names.
macro_rules! common {
    ($with:ident, $feature:literal, $register:ident, [$floats:ty, $integers:ty], $stream:ident,
     |$value:ident, $picks:ident| $permute:expr) => {
        #[inline(never)]
        fn enter<R>(self, body: impl FnOnce() -> R) -> R {
            // SAFETY: `self` exists only on a CPU with these features.
            unsafe { $with(body) }
        }

        #[inline(always)]
        unsafe fn stream(self, value: Floats<Self>, to: *mut f32) {
            // SAFETY: the caller's promise, and both types are the same floats.
            unsafe { $stream(to, transmute::<Raw<Self>, $floats>(value.raw)) }
        }

        #[inline(always)]
        fn fence(self) {
            // SAFETY: every x86-64 CPU has SSE.
            unsafe { _mm_sfence() }
        }

        #[inline(always)]
        fn pin(self, value: Floats<Self>) -> Floats<Self> {
            #[inline]
            #[target_feature(enable = $feature)]
            fn pinned(mut value: $floats) -> $floats {
                // SAFETY: there is no instruction.
                unsafe { asm!("/* {} */", inout($register) value, options(nostack, preserves_flags)) };
                value
            }
            // SAFETY: `self` proves the feature, and both types are the same floats.
            self.wrap(unsafe { transmute::<$floats, Raw<Self>>(pinned(transmute::<Raw<Self>, $floats>(value.raw))) })
        }

        #[inline(always)]
        fn permute(self, value: Floats<Self>, picks: Floats<Self>) -> Floats<Self> {
            // SAFETY: `self` proves the feature, and all the types are one vector of any bits.
            unsafe {
                let $value = transmute::<Raw<Self>, $floats>(value.raw);
                let $picks = transmute::<Raw<Self>, $integers>(picks.raw);
                self.wrap(transmute::<$floats, Raw<Self>>($permute))
            }
        }
    };
}

type Raw<V> = <V as Isa>::F32;

impl Vector for Avx2Isa {
    const REGISTERS: usize = 16;

    common!(with_avx2, "avx", ymm_reg, [__m256, __m256i], _mm256_stream_ps, |value, picks| {
        _mm256_permutevar8x32_ps(value, picks)
    });

    #[inline(always)]
    fn zip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        // SAFETY: `self` proves AVX, and both types are eight floats.
        unsafe {
            let [a, b] = transmute::<[Raw<Self>; 2], [__m256; 2]>([a.raw, b.raw]);
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let [first, second] = transmute::<[__m256; 2], [Raw<Self>; 2]>([
                _mm256_permute2f128_ps::<0x20>(low, high),
                _mm256_permute2f128_ps::<0x31>(low, high),
            ]);
            [self.wrap(first), self.wrap(second)]
        }
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::M32 {
        let index = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
        // SAFETY: the array is one vector long.
        unsafe { self.load(index.as_ptr()) }.lt(self.splat(count as i32 as f32))
    }
}

impl Vector for Avx512Isa {
    const REGISTERS: usize = 32;
    const FREE_MASKS: bool = true;

    common!(
        with_avx512,
        "avx512f",
        zmm_reg,
        [__m512, __m512i],
        _mm512_stream_ps,
        |value, picks| _mm512_permutexvar_ps(picks, value)
    );

    #[inline(always)]
    fn zip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        // SAFETY: `self` proves AVX-512.
        unsafe {
            pick_twice(
                a,
                b,
                _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
                8,
            )
        }
    }

    #[inline(always)]
    fn unzip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        // SAFETY: `self` proves AVX-512.
        unsafe {
            pick_twice(
                a,
                b,
                _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30),
                1,
            )
        }
    }

    #[inline(always)]
    fn split_power(self, power: Floats<Self>) -> [Floats<Self>; 2] {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
        // SAFETY: `self` proves AVX-512, and both types are sixteen floats.
        unsafe {
            let power = transmute::<Raw<Self>, __m512>(power.raw);
            let [whole, fraction] = transmute::<[__m512; 2], [Raw<Self>; 2]>([
                _mm512_roundscale_ps::<NEAREST>(power),
                _mm512_reduce_ps::<NEAREST>(power),
            ]);
            [self.wrap(whole), self.wrap(fraction)]
        }
    }

    #[inline(always)]
    fn times_power(self, value: Floats<Self>, whole: Floats<Self>) -> Floats<Self> {
        // SAFETY: `self` proves AVX-512, and both types are sixteen floats.
        unsafe {
            let [value, whole] = transmute::<[Raw<Self>; 2], [__m512; 2]>([value.raw, whole.raw]);
            self.wrap(transmute::<__m512, Raw<Self>>(_mm512_scalef_ps(value, whole)))
        }
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::M32 {
        ((1u32 << count) - 1) as u16
    }
}

/// The lanes of `a` followed by `b` that `picks` name, and those that lie `shift` lanes further on.
#[inline(always)]
fn pick_twice(
    a: Floats<Avx512Isa>,
    b: Floats<Avx512Isa>,
    picks: __m512i,
    shift: i32,
) -> [Floats<Avx512Isa>; 2] {
    // SAFETY: the vectors prove AVX-512, and both types are sixteen floats.
    unsafe {
        let [low, high] = transmute::<[Raw<Avx512Isa>; 2], [__m512; 2]>([a.raw, b.raw]);
        let [first, second] = transmute::<[__m512; 2], [Raw<Avx512Isa>; 2]>([
            _mm512_permutex2var_ps(low, picks, high),
            _mm512_permutex2var_ps(low, _mm512_add_epi32(picks, _mm512_set1_epi32(shift)), high),
        ]);
        [a.v.wrap(first), a.v.wrap(second)]
    }
}
