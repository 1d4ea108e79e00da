//! Dropout's mask is a hash of each element's index, so the backward pass makes it again and no
//! mask is stored.

use super::parallel;
use super::simd::{LINE, Simd, vectorized};

/// Zeroes each element with probability `rate`, and scales the rest to keep the mean.
pub(crate) fn dropout(simd: Simd, input: &[f32], rate: f32, key: u64, output: &mut [f32]) {
    let threshold = (f64::from(rate) * 2f64.powi(32)) as u32;
    let scale = if rate < 1.0 { 1.0 / (1.0 - rate) } else { 0.0 };
    let tasks = parallel::part_count(0, 4 * input.len());
    parallel::for_each_part(output, LINE, tasks, |range, output| {
        let (first, input) = (range.start as u32, &input[range]);
        vectorized!(simd, |_v| {
            let (low, high, scale, threshold) = (key as u32, (key >> 32) as u32, scale, threshold);
            for (index, (to, &from)) in output.iter_mut().zip(input).enumerate() {
                let draw = mix(mix(first.wrapping_add(index as u32) ^ low).wrapping_add(high));
                *to = from * if draw < threshold { 0.0 } else { scale };
            }
        })
    });
}

/// MurmurHash3's 32-bit finaliser.
#[inline(always)]
fn mix(bits: u32) -> u32 {
    let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}
