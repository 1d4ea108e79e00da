//! The Arm instructions behind [`Vector`]'s additions.

use std::arch::aarch64::*;
use std::arch::asm;

use rten_simd::isa::ArmNeonIsa;

use super::{Floats, Vector};

impl Vector for ArmNeonIsa {
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn prefetch(self, at: *const f32) {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) at.addr(), options(nomem, nostack, preserves_flags))
        };
    }

    #[inline(always)]
    fn zip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        // SAFETY: `self` proves NEON.
        unsafe { [self.wrap(vzip1q_f32(a.raw, b.raw)), self.wrap(vzip2q_f32(a.raw, b.raw))] }
    }

    #[inline(always)]
    fn permute(self, value: Floats<Self>, picks: Floats<Self>) -> Floats<Self> {
        // SAFETY: `self` proves NEON.
        unsafe {
            // The table lookup picks bytes, and lane `i` is bytes `4 * i` to `4 * i + 3`.
            let picks = vreinterpretq_u32_f32(picks.raw);
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), picks, 0x0404_0404);
            let picked = vqtbl1q_u8(vreinterpretq_u8_f32(value.raw), vreinterpretq_u8_u32(bytes));
            self.wrap(vreinterpretq_f32_u8(picked))
        }
    }
}
