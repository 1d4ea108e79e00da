//! Converts between a short tensor and a table that repeats each of its rows several times.

use crate::kernels::simd::{Floats, LINE, Simd, Vector, each_vector, vectorized};

/// Writes each row of `short`, which is `width` long, `repeats` times. `table` has a line to spare.
pub(super) fn expand(simd: Simd, short: &[f32], [repeats, width]: [usize; 2], table: &mut [f32]) {
    assert!(short.len() * repeats + LINE <= table.len() && short.len().is_multiple_of(width));
    let table = table.as_mut_ptr();
    // SAFETY: each load is in a row. Each store starts within the table's rows, and what it writes
    // past its own rows is overwritten by the next or falls in the spare line.
    vectorized!(simd, |v| unsafe {
        let (mut to, repeats, width) = (table, repeats, width);
        if width > 1 {
            for row in short.chunks_exact(width) {
                for _ in 0..repeats {
                    each_vector!(v, 0..width, |at, lanes| {
                        lanes.load(row.as_ptr().add(at)).store(to.add(at))
                    });
                    to = to.add(width);
                }
            }
        } else {
            for &value in short {
                each_vector!(v, 0..repeats, |at, _lanes| v.splat(value).store(to.add(at)));
                to = to.add(repeats);
            }
        }
    })
}

/// The reverse of [`expand`]: writes `scale` times the sum of each row's repeats.
pub(in crate::kernels) fn sum_repeats(
    simd: Simd,
    table: &[f32],
    [repeats, width]: [usize; 2],
    scale: f32,
    short: &mut [f32],
) {
    assert!(short.len() * repeats <= table.len() && short.len().is_multiple_of(width));
    // SAFETY: the lanes are in a row of `short`, or in one of its repeats in the table.
    vectorized!(simd, |v| unsafe {
        let (mut from, repeats, width, scale) = (table.as_ptr(), repeats, width, v.splat(scale));
        if width == 1 {
            for sums in short.chunks_mut(v.width()) {
                v.write(run_sums(v, from, sums.len(), repeats) * scale, sums);
                from = from.add(sums.len() * repeats);
            }
            return;
        }
        for row in short.chunks_exact_mut(width) {
            each_vector!(v, 0..width, |at, lanes| {
                let mut sum = v.zero();
                for repeat in 0..repeats {
                    sum = sum + lanes.load(from.add(repeat * width + at));
                }
                lanes.store(sum * scale, row.as_mut_ptr().add(at))
            });
            from = from.add(repeats * width);
        }
    })
}

/// The sum of each of up to a vector of consecutive runs, one to a lane.
///
/// # Safety
/// `from` is valid for all the runs, and there is at least one.
#[inline(always)]
unsafe fn run_sums<V: Vector>(v: V, from: *const f32, runs: usize, len: usize) -> Floats<V> {
    let mut sums = [v.zero(); LINE];
    each_vector!(v, 0..len, |at, lanes| {
        for (run, sum) in sums[..V::LANES].iter_mut().enumerate() {
            // SAFETY: the lanes are in one of the runs.
            *sum = *sum + unsafe { lanes.load(from.add(run.min(runs - 1) * len + at)) };
        }
    });
    // Each round halves the number of vectors, and of the lanes that a run has in one.
    for round in 1..V::LANES.ilog2() + 1 {
        for index in 0..V::LANES >> round {
            let [low, high] = v.zip(sums[index], sums[index + (V::LANES >> round)]);
            sums[index] = low + high;
        }
    }
    sums[0]
}
