//! The x86 instructions behind [`Vector`]'s additions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::sync::LazyLock;

use rten_simd::Isa;
use rten_simd::isa::{Avx2Isa, Avx512Isa};

use super::number::{self, ROUNDER};
use super::{Bf16, Floats, Lanes, Vector};

/// AMD's dot product does twice the work of a multiply-add in the same time. Intel's is the slower.
pub(super) fn has_fast_dot() -> bool {
    static HAS_IT: LazyLock<bool> = LazyLock::new(|| {
        is_x86_feature_detected!("avx512bf16") && __cpuid(0).ebx.to_le_bytes() == *b"Auth"
    });
    *HAS_IT
}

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
    unsafe fn load_bf16(self, lanes: Lanes<Self>, from: *const Bf16) -> Floats<Self> {
        // SAFETY: the caller's promise. `self` proves AVX2, and both types are one vector.
        unsafe {
            if !lanes.are_all() {
                return number::load_each(lanes, from);
            }
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            self.wrap(transmute::<__m256i, Raw<Self>>(_mm256_slli_epi32::<16>(words)))
        }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, lanes: Lanes<Self>, value: Floats<Self>, to: *mut Bf16) {
        // SAFETY: the caller's promise. `self` proves AVX2, and both types are one vector.
        unsafe {
            if !lanes.are_all() {
                return number::store_each(lanes, value, to);
            }
            let bits = transmute::<Raw<Self>, __m256i>(value.raw);
            let rounded = _mm256_add_epi32(bits, _mm256_set1_epi32(ROUNDER as i32));
            let upper = _mm256_shuffle_epi8(rounded, _mm256_set1_epi64x(0x0f0e_0b0a_0706_0302));
            let joined = _mm256_permute4x64_epi64::<0b1000>(upper);
            _mm_storeu_si128(to.cast(), _mm256_castsi256_si128(joined))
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
    const MAY_HAVE_DOT: bool = true;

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
    unsafe fn load_bf16(self, lanes: Lanes<Self>, from: *const Bf16) -> Floats<Self> {
        // SAFETY: the caller's promise. `self` proves AVX-512, and both types are one vector.
        unsafe {
            let halves = _mm512_castsi256_si512(_mm256_maskz_loadu_epi16(lanes.mask, from.cast()));
            let picks = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let words =
                _mm512_maskz_permutexvar_epi16(0xaaaa_aaaa, _mm512_slli_epi32::<16>(picks), halves);
            self.wrap(transmute::<__m512i, Raw<Self>>(words))
        }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, lanes: Lanes<Self>, value: Floats<Self>, to: *mut Bf16) {
        // SAFETY: the caller's promise, and `self` proves AVX-512.
        unsafe {
            let upper = _mm512_permutexvar_epi16(halves::<2, 0>(), rounded(value));
            _mm256_mask_storeu_epi16(to.cast(), lanes.mask, _mm512_castsi512_si256(upper))
        }
    }

    #[inline(always)]
    fn to_words(self, [low, high]: [Floats<Self>; 2]) -> Floats<Self> {
        // SAFETY: `self` proves AVX-512, and both types are one vector.
        self.wrap(unsafe {
            let words = _mm512_permutex2var_epi16(rounded(low), halves::<1, 31>(), rounded(high));
            transmute::<__m512i, Raw<Self>>(words)
        })
    }

    #[inline(always)]
    unsafe fn dot(self, [a, b]: [Floats<Self>; 2], sum: Floats<Self>) -> Floats<Self> {
        // The intrinsic would need a second copy of every kernel, compiled with its feature.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn dot([a, b, mut sum]: [__m512; 3]) -> __m512 {
            // SAFETY: the caller's promise.
            unsafe {
                asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
                     options(nostack, preserves_flags))
            };
            sum
        }
        // SAFETY: the caller's promise, and both types are one vector.
        self.wrap(unsafe {
            let operands = transmute::<[Raw<Self>; 3], [__m512; 3]>([a.raw, b.raw, sum.raw]);
            transmute::<__m512, Raw<Self>>(dot(operands))
        })
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::M32 {
        ((1u32 << count) - 1) as u16
    }
}

/// Bits whose upper halves are the values as bf16.
#[inline(always)]
fn rounded(value: Floats<Avx512Isa>) -> __m512i {
    // SAFETY: the vector proves AVX-512, and both types are one vector.
    unsafe {
        let bits = transmute::<Raw<Avx512Isa>, __m512i>(value.raw);
        _mm512_add_epi32(bits, _mm512_set1_epi32(ROUNDER as i32))
    }
}

/// Picks of 16-bit halves, from the first upper one on. Every second lies `OTHER` further.
#[inline(always)]
fn halves<const STEP: usize, const OTHER: usize>() -> __m512i {
    let picks = const {
        let (mut picks, mut at) = ([0; 32], 0);
        while at < picks.len() {
            picks[at] = (1 + STEP * at + at % 2 * OTHER) as u16;
            at += 1;
        }
        picks
    };
    // SAFETY: both types are 64 bytes of any bits.
    unsafe { transmute::<[u16; 32], __m512i>(picks) }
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
