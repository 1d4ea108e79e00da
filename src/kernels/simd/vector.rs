use rten_simd::ops::{BitOps, IntOps};
use rten_simd::{Isa, Simd};

use super::{Bf16, Floats, LINE, number};

/// An instruction set. A value of the type is proof that the CPU has it.
///
/// `rten_simd` supplies the arithmetic. This adds the few operations that it lacks, each with a
/// portable default.
pub(crate) trait Vector: Isa {
    const LANES: usize = size_of::<Self::F32>() / 4;
    const REGISTERS: usize;
    /// Whether a masked load or store is as fast as a plain one.
    const FREE_MASKS: bool = false;
    /// Whether `min` and `max` return their second operand when it is NaN.
    const MIN_MAX_KEEP_NAN: bool = true;
    /// Whether some CPUs with this instruction set have [`Self::dot`].
    const MAY_HAVE_DOT: bool = false;

    /// Runs `body` as a function of its own, compiled for this instruction set. The boundary keeps
    /// code small, and gives an inner loop all the registers.
    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    /// Stores past the caches, where the instruction set can.
    ///
    /// # Safety
    /// `to` is valid for a vector and aligned to one. [`Self::fence`] comes before any other access.
    #[inline(always)]
    unsafe fn stream(self, value: Floats<Self>, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { value.store(to) }
    }

    /// `value`, computed before any later load. Left alone, the compiler moves all the loads of a
    /// loop's body to its top, which spills a tile that fills the registers.
    #[inline(always)]
    fn pin(self, value: Floats<Self>) -> Floats<Self> {
        value
    }

    /// Hints that the line at any address will be read soon.
    #[inline(always)]
    fn prefetch(self, at: *const f32) {
        self.f32().prefetch(at);
    }

    /// Orders earlier streaming stores before later stores.
    #[inline(always)]
    fn fence(self) {}

    /// `a0 b0 a1 b1 ...`, as two vectors.
    #[inline(always)]
    fn zip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        let (a, b) = (a.raw.to_array(), b.raw.to_array());
        let mut zipped = [0.0; 2 * LINE];
        for lane in 0..Self::LANES {
            (zipped[2 * lane], zipped[2 * lane + 1]) = (a[lane], b[lane]);
        }
        // SAFETY: the array holds two of the widest vectors.
        unsafe { [self.load(zipped.as_ptr()), self.load(zipped.as_ptr().add(Self::LANES))] }
    }

    /// The lanes of `value` that the bits of `picks` name.
    #[inline(always)]
    fn permute(self, value: Floats<Self>, picks: Floats<Self>) -> Floats<Self> {
        let (values, picks, mut picked) = (value.raw.to_array(), picks.raw.to_array(), [0.0; LINE]);
        for lane in 0..Self::LANES {
            picked[lane] = values[picks[lane].to_bits() as usize % Self::LANES];
        }
        // SAFETY: the array holds the widest vector.
        unsafe { self.load(picked.as_ptr()) }
    }

    /// The even and the odd lanes of `a` followed by `b`: the inverse of [`Self::zip`].
    #[inline(always)]
    fn unzip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        // Each zip rotates the bits of a lane's index, and one more would bring them full circle.
        let mut pair = [a, b];
        for _ in 0..Self::LANES.ilog2() {
            pair = self.zip(pair[0], pair[1]);
        }
        pair
    }

    /// A power of two as its nearest integer, in a form for [`Self::times_power`], and the rest.
    #[inline(always)]
    fn split_power(self, power: Floats<Self>) -> [Floats<Self>; 2] {
        // Adding this leaves the nearest integer, with the exponent's bias, in the low bits.
        let (rounder, power) = (self.splat(12_582_912.0 + 127.0), power.clamp(-116.0, 116.0));
        let rounded = power + rounder;
        [rounded, power - (rounded - rounder)]
    }

    /// `value` times two to the integer from [`Self::split_power`].
    #[inline(always)]
    fn times_power(self, value: Floats<Self>, whole: Floats<Self>) -> Floats<Self> {
        let power = self.i32().shift_left::<23>(whole.raw.reinterpret_cast());
        value * self.wrap(power.reinterpret_cast())
    }

    /// The two floats at `from`, over and over.
    ///
    /// # Safety
    /// `from` is valid for them.
    #[inline(always)]
    unsafe fn splat_pair(self, from: *const f32) -> Floats<Self> {
        // SAFETY: the caller's promise, and the array holds the widest vector.
        unsafe { self.load([from.cast::<u64>().read_unaligned(); LINE / 2].as_ptr().cast()) }
    }

    /// As [`Lanes::load`].
    #[inline(always)]
    unsafe fn load_bf16(self, lanes: Lanes<Self>, from: *const Bf16) -> Floats<Self> {
        // SAFETY: the caller's promise.
        unsafe { number::load_each(lanes, from) }
    }

    /// As [`Lanes::store`].
    #[inline(always)]
    unsafe fn store_bf16(self, lanes: Lanes<Self>, value: Floats<Self>, to: *mut Bf16) {
        // SAFETY: the caller's promise.
        unsafe { number::store_each(lanes, value, to) }
    }

    /// Both values as bf16 in each lane, the first in its lower half: an operand of [`Self::dot`].
    #[inline(always)]
    fn to_words(self, _: [Floats<Self>; 2]) -> Floats<Self> {
        unreachable!("only a path with the dot product pairs values")
    }

    /// `sum` plus both products of the two bf16 in each lane of two operands.
    ///
    /// # Safety
    /// The CPU has it, as [`Simd::operands`](super::Simd::operands) says.
    #[inline(always)]
    unsafe fn dot(self, _: [Floats<Self>; 2], _sum: Floats<Self>) -> Floats<Self> {
        unreachable!("this path has no dot product")
    }

    /// A byte for each lane, as the low bits of the lanes.
    ///
    /// # Safety
    /// `from` is valid for a byte for each lane.
    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> Floats<Self> {
        let mut words = [0u32; LINE];
        // SAFETY: the caller's promise, and the array holds the widest vector.
        unsafe {
            for (lane, word) in words[..Self::LANES].iter_mut().enumerate() {
                *word = u32::from(*from.add(lane));
            }
            self.load(words.as_ptr().cast())
        }
    }

    /// Up to a vector of `values`, with `otherwise` in the lanes past their end.
    #[inline(always)]
    fn read(self, values: &[f32], otherwise: Floats<Self>) -> Floats<Self> {
        let lanes = self.lanes(values.len());
        // SAFETY: the lanes are in the slice.
        lanes.select(unsafe { lanes.load(values.as_ptr()) }, otherwise)
    }

    /// Writes as many lanes as `to` has room for.
    #[inline(always)]
    fn write(self, value: Floats<Self>, to: &mut [f32]) {
        // SAFETY: the lanes are in the slice.
        unsafe { self.lanes(to.len()).store(value, to.as_mut_ptr()) }
    }

    /// [`Self::LANES`], where only a value is at hand.
    #[inline(always)]
    fn width(self) -> usize {
        Self::LANES
    }

    #[inline(always)]
    fn wrap(self, raw: Self::F32) -> Floats<Self> {
        Floats { raw, v: self }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats<Self> {
        self.wrap(self.f32().splat(value))
    }

    #[inline(always)]
    fn zero(self) -> Floats<Self> {
        self.splat(0.0)
    }

    /// # Safety
    /// `from` is valid for a whole vector.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Floats<Self> {
        // SAFETY: the caller's promise.
        self.wrap(unsafe { self.f32().load_ptr(from) })
    }

    /// The first `remaining` lanes, or all of them.
    #[inline(always)]
    fn lanes(self, remaining: usize) -> Lanes<Self> {
        let count = remaining.min(Self::LANES);
        Lanes { v: self, count, mask: self.first_lanes(count) }
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::M32 {
        self.f32().first_n_mask(count)
    }
}

/// The leading lanes of a vector. Memory behind the others is never touched.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<V: Vector> {
    pub(super) v: V,
    pub count: usize,
    pub(super) mask: V::M32,
}

impl<V: Vector> Lanes<V> {
    #[inline(always)]
    pub fn are_all(self) -> bool {
        self.count == V::LANES
    }

    /// The other lanes are zero.
    ///
    /// # Safety
    /// `from` is valid for `count` floats.
    #[inline(always)]
    pub unsafe fn load(self, from: *const f32) -> Floats<V> {
        // SAFETY: either form reads `count` floats.
        unsafe {
            if !V::FREE_MASKS && self.are_all() {
                self.v.load(from)
            } else {
                self.v.wrap(self.v.f32().load_ptr_mask(from, self.mask))
            }
        }
    }

    /// # Safety
    /// `to` is valid for `count` floats.
    #[inline(always)]
    pub unsafe fn store(self, value: Floats<V>, to: *mut f32) {
        // SAFETY: either form writes `count` floats.
        unsafe {
            if !V::FREE_MASKS && self.are_all() {
                value.store(to);
            } else {
                self.v.f32().store_ptr_mask(value.raw, to, self.mask);
            }
        }
    }

    /// As [`Self::store`], or past the caches if `streams`, which only a vector of a line may ask for.
    ///
    /// # Safety
    /// As for [`Self::store`], and if it streams as for [`Vector::stream`].
    #[inline(always)]
    pub unsafe fn store_or_stream(self, value: Floats<V>, to: *mut f32, streams: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            if V::LANES == LINE && streams {
                self.v.stream(value, to)
            } else {
                self.store(value, to)
            }
        }
    }

    /// Stores the low byte of each lane's bits.
    ///
    /// # Safety
    /// `to` is valid for `count` bytes.
    #[inline(always)]
    pub unsafe fn store_bytes(self, value: Floats<V>, to: *mut u8) {
        let (words, mut bytes) = (value.raw.to_array(), [0; LINE]);
        for lane in 0..V::LANES {
            bytes[lane] = words[lane].to_bits() as u8;
        }
        // SAFETY: the caller's promise.
        unsafe { self.copy(bytes.as_ptr(), to) }
    }

    /// Stores `first + lane + bits` for each lane's bits, past the caches if `streams`.
    ///
    /// # Safety
    /// `to` is valid for `count` indices. If it streams, those are all lanes, as for [`Vector::stream`].
    #[inline(always)]
    pub unsafe fn store_indices(self, value: Floats<V>, first: usize, to: *mut i64, streams: bool) {
        let (words, mut indices) = (value.raw.to_array(), [0; LINE]);
        for lane in 0..V::LANES {
            indices[lane] = (first + lane) as i64 + i64::from(words[lane].to_bits());
        }
        // SAFETY: the caller's promise.
        unsafe {
            if !streams {
                return self.copy(indices.as_ptr(), to);
            }
            for half in [0, V::LANES] {
                self.v.stream(
                    self.v.load(indices.as_ptr().cast::<f32>().add(half)),
                    to.cast::<f32>().add(half),
                );
            }
        }
    }

    /// A whole vector's worth is copied with a constant length, which makes it one store.
    #[inline(always)]
    pub(super) unsafe fn copy<T>(self, from: *const T, to: *mut T) {
        // SAFETY: either form writes `count` elements, which the caller vouches for.
        unsafe {
            if self.are_all() {
                to.copy_from_nonoverlapping(from, V::LANES);
            } else {
                to.copy_from_nonoverlapping(from, self.count);
            }
        }
    }

    /// `value` in these lanes and `otherwise` in the rest.
    #[inline(always)]
    pub fn select(self, value: Floats<V>, otherwise: Floats<V>) -> Floats<V> {
        value.when(self.mask, otherwise)
    }
}

impl Vector for rten_simd::isa::GenericIsa {
    const REGISTERS: usize = 16;
    const MIN_MAX_KEEP_NAN: bool = false;
}
