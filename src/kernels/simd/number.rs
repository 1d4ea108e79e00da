//! Loads and stores of either number format. In a register every value is `f32`.

use super::{Floats, LINE, Lanes, Vector};

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bf16(u16);

/// Added to a float's bits, it rounds their upper half to the nearest, with ties away from zero. The
/// NaNs that arithmetic makes stay NaNs.
pub(super) const ROUNDER: u32 = 0x8000;

/// What tensors and tiles hold.
pub(crate) trait Number: Copy {
    /// As [`Lanes::load`].
    unsafe fn load<V: Vector>(lanes: Lanes<V>, from: *const Self) -> Floats<V>;

    /// As [`Lanes::store_or_stream`]. Only `f32` may stream.
    unsafe fn store<V: Vector>(lanes: Lanes<V>, value: Floats<V>, to: *mut Self, streams: bool);
}

impl Number for f32 {
    #[inline(always)]
    unsafe fn load<V: Vector>(lanes: Lanes<V>, from: *const Self) -> Floats<V> {
        // SAFETY: the caller's promise.
        unsafe { lanes.load(from) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(lanes: Lanes<V>, value: Floats<V>, to: *mut Self, streams: bool) {
        // SAFETY: the caller's promise.
        unsafe { lanes.store_or_stream(value, to, streams) }
    }
}

impl Number for Bf16 {
    #[inline(always)]
    unsafe fn load<V: Vector>(lanes: Lanes<V>, from: *const Self) -> Floats<V> {
        // SAFETY: the caller's promise.
        unsafe { lanes.v.load_bf16(lanes, from) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(lanes: Lanes<V>, value: Floats<V>, to: *mut Self, _: bool) {
        // SAFETY: the caller's promise.
        unsafe { lanes.v.store_bf16(lanes, value, to) }
    }
}

/// [`Vector::load_bf16`] for any instruction set.
#[inline(always)]
pub(super) unsafe fn load_each<V: Vector>(lanes: Lanes<V>, from: *const Bf16) -> Floats<V> {
    let (mut halves, mut words) = ([Bf16(0); LINE], [0u32; LINE]);
    // SAFETY: the caller's promise, and the arrays hold the widest vector.
    unsafe {
        lanes.copy(from, halves.as_mut_ptr());
        for lane in 0..V::LANES {
            words[lane] = u32::from(halves[lane].0) << 16;
        }
        lanes.v.load(words.as_ptr().cast())
    }
}

/// [`Vector::store_bf16`] for any instruction set.
#[inline(always)]
pub(super) unsafe fn store_each<V: Vector>(lanes: Lanes<V>, value: Floats<V>, to: *mut Bf16) {
    let (words, mut halves) = (rten_simd::Simd::to_array(value.raw), [Bf16(0); LINE]);
    for lane in 0..V::LANES {
        halves[lane] = Bf16((words[lane].to_bits().wrapping_add(ROUNDER) >> 16) as u16);
    }
    // SAFETY: the caller's promise.
    unsafe { lanes.copy(halves.as_ptr(), to) }
}
