//! Adds up the gradients of the output channels that share an input channel.

use crate::kernels::parallel::pieces;
use crate::kernels::simd::{Vector, outlined};

/// Replaces each `multiplier` neighbours in `values` by their sum, and returns the buffer whose
/// front then holds the sums. `spare` is at least half as long.
#[inline(always)]
pub(super) fn sum_groups<'a, V: Vector>(
    v: V,
    mut values: &'a mut [f32],
    mut spare: &'a mut [f32],
    mut multiplier: usize,
) -> &'a mut [f32] {
    outlined!(v, {
        let mut len = values.len();
        while multiplier > 1 {
            let from = &values[..len];
            // The compiler turns small constant factors into vector shuffles.
            let factor = match multiplier {
                _ if multiplier.is_multiple_of(2) => add_pairs(v, from, spare),
                _ if multiplier.is_multiple_of(3) => add_neighbours(from, spare, 3),
                _ if multiplier.is_multiple_of(5) => add_neighbours(from, spare, 5),
                _ if multiplier.is_multiple_of(7) => add_neighbours(from, spare, 7),
                _ => add_neighbours(from, spare, multiplier),
            };
            (len, multiplier) = (len / factor, multiplier / factor);
            std::mem::swap(&mut values, &mut spare);
        }
        values
    })
}

#[inline(always)]
fn add_pairs<V: Vector>(v: V, from: &[f32], to: &mut [f32]) -> usize {
    let whole = (from.len() / 2).min(to.len()) / V::LANES * V::LANES;
    for vector in pieces(0..whole, V::LANES) {
        // SAFETY: `whole` sums are within `to`, and their pairs within `from`.
        unsafe {
            let pairs = from.as_ptr().add(2 * vector.start);
            let [even, odd] = v.unzip(v.load(pairs), v.load(pairs.add(V::LANES)));
            (even + odd).store(to.as_mut_ptr().add(vector.start));
        }
    }
    add_neighbours(&from[2 * whole..], &mut to[whole..], 2)
}

#[inline(always)]
fn add_neighbours(from: &[f32], to: &mut [f32], count: usize) -> usize {
    let len = (from.len() / count).min(to.len());
    let (from, to) = (from.as_ptr(), &mut to[..len]);
    for (index, sum) in to.iter_mut().enumerate() {
        // SAFETY: `len * count` is within `from`. A bounds check would stop the vectoriser.
        *sum = (0..count).map(|offset| unsafe { *from.add(index * count + offset) }).sum();
    }
    count
}
