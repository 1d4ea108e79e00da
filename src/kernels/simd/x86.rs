//! The x86 instructions behind [`Vector`]'s additions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use rten_simd::Isa;
use rten_simd::isa::{Avx2Isa, Avx512Isa};

use super::{Floats, LINE, Vector};

// `inline(never)` has no effect beside `target_feature`, so it is on the `enter` that calls these.
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

macro_rules! pin {
    ($feature:literal, $register:ident, $type:ty) => {
        #[inline(always)]
        fn pin(self, value: Floats<Self>) -> Floats<Self> {
            #[inline]
            #[target_feature(enable = $feature)]
            fn pinned(mut value: $type) -> $type {
                // SAFETY: there is no instruction.
                unsafe { asm!("/* {} */", inout($register) value, options(nostack, preserves_flags)) };
                value
            }
            // SAFETY: `self` proves the feature, and both types are the same floats.
            self.wrap(unsafe { transmute::<$type, Raw<Self>>(pinned(transmute::<Raw<Self>, $type>(value.raw))) })
        }
    };
}

type Raw<V> = <V as Isa>::F32;

impl Vector for Avx2Isa {
    const REGISTERS: usize = 16;

    pin!("avx", ymm_reg, __m256);

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only on a CPU with these features.
        unsafe { with_avx2(body) }
    }

    #[inline(always)]
    unsafe fn stream(self, value: Floats<Self>, to: *mut f32) {
        // SAFETY: the caller's promise, and both types are eight floats.
        unsafe { _mm256_stream_ps(to, transmute::<Raw<Self>, __m256>(value.raw)) }
    }

    #[inline(always)]
    fn fence(self) {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { _mm_sfence() }
    }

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
    fn permute(self, value: Floats<Self>, lanes: &[u32; LINE]) -> Floats<Self> {
        // SAFETY: `self` proves the feature, the array holds a vector, and the types are the same floats.
        unsafe {
            let (value, lanes) = (
                transmute::<Raw<Self>, __m256>(value.raw),
                _mm256_loadu_si256(lanes.as_ptr().cast()),
            );
            self.wrap(transmute::<__m256, Raw<Self>>(_mm256_permutevar8x32_ps(value, lanes)))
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

    pin!("avx512f", zmm_reg, __m512);

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only on a CPU with these features.
        unsafe { with_avx512(body) }
    }

    #[inline(always)]
    unsafe fn stream(self, value: Floats<Self>, to: *mut f32) {
        // SAFETY: the caller's promise, and both types are sixteen floats.
        unsafe { _mm512_stream_ps(to, transmute::<Raw<Self>, __m512>(value.raw)) }
    }

    #[inline(always)]
    fn fence(self) {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    fn zip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        // SAFETY: `self` proves AVX-512, and both types are sixteen floats.
        unsafe {
            let [a, b] = transmute::<[Raw<Self>; 2], [__m512; 2]>([a.raw, b.raw]);
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            let [first, second] = transmute::<[__m512; 2], [Raw<Self>; 2]>([
                _mm512_permutex2var_ps(a, low, b),
                _mm512_permutex2var_ps(a, high, b),
            ]);
            [self.wrap(first), self.wrap(second)]
        }
    }

    #[inline(always)]
    fn permute(self, value: Floats<Self>, lanes: &[u32; LINE]) -> Floats<Self> {
        // SAFETY: `self` proves the feature, the array holds a vector, and the types are the same floats.
        unsafe {
            let (value, lanes) = (
                transmute::<Raw<Self>, __m512>(value.raw),
                _mm512_loadu_si512(lanes.as_ptr().cast()),
            );
            self.wrap(transmute::<__m512, Raw<Self>>(_mm512_permutexvar_ps(lanes, value)))
        }
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::M32 {
        ((1u32 << count) - 1) as u16
    }
}
