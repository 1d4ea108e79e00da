//! Measures the machine's limits: the two sides of the roofline.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Precision;
use super::memory::Pool;
use super::parallel::{self, pieces};
use super::simd::{LINE, Simd, Vector, vectorized};
use crate::cost::Device;
use crate::error::Result;

/// Floats in each buffer of the memory probes: 256 MB, well past any one core's caches.
const BUFFER_LEN: usize = 64 << 20;

/// The measured limits of this machine, on the current thread pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// The vector path.
    pub simd: String,
    /// The threads that worked at once.
    pub threads: usize,
    /// Multiply-adds in registers, at 2 FLOPs each. [In bf16](Self::measure_in) they are those of the
    /// dot product, where the kernels use it.
    pub fma_gflops_per_s: f64,
    /// Reading memory.
    pub read_gb_per_s: f64,
    /// Copying memory, counting bytes read plus bytes written, with the faster kind of store.
    pub memory_gb_per_s: f64,
}

impl Machine {
    /// Runs each of the four probes for about `budget`, and keeps its best time.
    pub fn measure(budget: Duration) -> Result<Self> {
        Self::measure_in(Precision::F32, budget)
    }

    /// The same for a runtime of this precision.
    pub fn measure_in(precision: Precision, budget: Duration) -> Result<Self> {
        let (simd, threads) = (Simd::detect()?, rayon::current_num_threads());
        let pool = Pool::new(0);
        // Both buffers together take at most a quarter of the free memory.
        let len = (crate::budget::available_bytes() / 32).min(BUFFER_LEN as u64) as usize;
        let len = len.next_multiple_of(4 * LINE * threads).max(LINE);
        let (mut from, mut to) = (pool.take(len)?, pool.take(len)?);
        // Some CPUs move zeros faster than other values.
        parallel::for_each_part(&mut from, LINE, threads, |range, part| {
            part.iter_mut().zip(range).for_each(|(value, index)| *value = index as f32);
        });
        let read = best_rate(budget, 4 * len, || {
            parallel::for_each_part(&mut to, LINE, threads, |range, _| {
                black_box(vectorized!(simd, |v| read(v, &from[range])));
            });
        });
        let [plain, streamed] = [false, true].map(|streams| {
            best_rate(budget, 8 * len, || {
                parallel::for_each_part(&mut to, LINE, threads, |range, to| {
                    vectorized!(simd, |v| copy(v, &from[range], to, streams));
                });
            })
        });
        Ok(Self {
            simd: simd.name().to_owned(),
            threads,
            fma_gflops_per_s: Self::peak_in(precision, budget)?,
            read_gb_per_s: read,
            memory_gb_per_s: plain.max(streamed),
        })
    }

    /// A quick measure for the start of a run, whose peak memory it must not raise. A small buffer
    /// is copied to and fro with streaming stores, which on x86 leave none of it in the caches.
    /// Elsewhere the bandwidth may be a cache's.
    pub(crate) fn glance(precision: Precision) -> Result<Self> {
        let (simd, threads) = (Simd::detect()?, rayon::current_num_threads());
        let (pool, len) = (Pool::new(0), (1 << 20) * threads.clamp(2, 16).div_ceil(2));
        let (mut from, mut to) = (pool.take(len)?, pool.take(len)?);
        from.iter_mut().zip(0..).for_each(|(value, index)| *value = index as f32);
        let mut round = || {
            parallel::for_each_part(&mut to, LINE, threads, |range, to| {
                vectorized!(simd, |v| copy(v, &from[range], to, true));
            });
            std::mem::swap(&mut from, &mut to);
        };
        round();
        let gb_per_s = best_rate(Duration::from_millis(8), 8 * len, round);
        Ok(Self {
            simd: simd.name().to_owned(),
            threads,
            fma_gflops_per_s: Self::peak_in(precision, Duration::from_millis(20))?,
            read_gb_per_s: gb_per_s,
            memory_gb_per_s: gb_per_s,
        })
    }

    /// The FMA peak alone, in GFLOP/s. It needs no memory.
    pub fn measure_fma(budget: Duration) -> Result<f64> {
        Self::peak_in(Precision::F32, budget)
    }

    pub(crate) fn peak_in(precision: Precision, budget: Duration) -> Result<f64> {
        const ROUNDS: usize = 500_000;
        let (simd, threads) =
            (Simd::detect()?.multiplying(precision), rayon::current_num_threads());
        let (lanes, operands) = (simd.register_file().0, simd.operands());
        // The dot product takes longer, so it needs more chains.
        let chains = CHAINS * operands.per_word();
        let flops = 2 * chains * operands.per_word() * lanes * ROUNDS * threads;
        Ok(best_rate(budget, flops, || {
            parallel::for_each(threads, &|_| {
                black_box(vectorized!(simd, |v| match operands {
                    Precision::F32 => multiply_add::<_, CHAINS>(v, ROUNDS),
                    Precision::Bf16 => multiply_add::<_, { 2 * CHAINS }>(v, ROUNDS),
                }));
            });
        }))
    }

    /// These limits for the cost model. The bandwidth is the higher of the two measured.
    pub fn device(&self) -> Device {
        let gb_per_s = self.memory_gb_per_s.max(self.read_gb_per_s);
        Device { gflops_per_s: self.fma_gflops_per_s, gb_per_s }
    }
}

/// Billions of `amount` a second.
fn best_rate(budget: Duration, amount: usize, mut work: impl FnMut()) -> f64 {
    work();
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while best == Duration::MAX || start.elapsed() < budget {
        let before = Instant::now();
        work();
        best = best.min(before.elapsed());
    }
    amount as f64 / best.as_secs_f64() / 1e9
}

/// Enough independent chains to fill the FMA units, and few enough for 16 registers.
const CHAINS: usize = if cfg!(target_arch = "aarch64") { 24 } else { 12 };

/// Twice the [`CHAINS`] are for a CPU with the dot product, and use it.
#[inline(always)]
fn multiply_add<V: Vector, const COUNT: usize>(v: V, rounds: usize) -> f32 {
    let (factor, addend) = (v.splat(black_box(0.999)), v.splat(black_box(0.001)));
    let mut chains = [v.zero(); COUNT];
    for chain in &mut chains {
        *chain = v.splat(black_box(0.5));
    }
    for _ in 0..rounds {
        for chain in &mut chains {
            *chain = match COUNT {
                CHAINS => factor.mul_add(addend, *chain),
                // SAFETY: the path's operands are bf16.
                _ => unsafe { v.dot([factor, addend], *chain) },
            };
        }
    }
    let mut total = v.zero();
    for chain in chains {
        total = total + chain;
    }
    total.sum()
}

/// Floats between a load and the prefetch that goes with it.
const AHEAD: usize = 1024;

#[inline(always)]
fn read<V: Vector>(v: V, from: &[f32]) -> f32 {
    // Several streams keep more lines in flight than one.
    let (mut sums, len) = ([v.zero(); 4], from.len() / 4 / LINE * LINE);
    for vector in pieces(0..len, V::LANES) {
        for (stream, sum) in sums.iter_mut().enumerate() {
            let at = from.as_ptr().wrapping_add(stream * len + vector.start);
            v.prefetch(at.wrapping_add(AHEAD));
            // SAFETY: four streams of `len` whole vectors fit in the slice.
            *sum = *sum + unsafe { v.load(at) };
        }
    }
    (sums[0] + sums[1] + sums[2] + sums[3]).sum()
}

#[inline(always)]
fn copy<V: Vector>(v: V, from: &[f32], to: &mut [f32], streams: bool) {
    assert!(to.as_ptr().addr().is_multiple_of(4 * LINE));
    for (from, to) in from.chunks_exact(V::LANES).zip(to.chunks_exact_mut(V::LANES)) {
        v.prefetch(from.as_ptr().wrapping_add(AHEAD));
        // SAFETY: both chunks are a vector long, and `to` is aligned.
        unsafe {
            let values = v.load(from.as_ptr());
            if streams { v.stream(values, to.as_mut_ptr()) } else { values.store(to.as_mut_ptr()) }
        }
    }
    v.fence();
}
