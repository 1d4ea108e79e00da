//! A tiny grey version of an image, and the search for images whose sketches look alike.

use rayon::prelude::*;

use super::Picture;
use super::picture::luma;
use crate::error::Result;
use crate::model::Interpolation;
use crate::tape::mix_seed;

const SIDE: usize = 16;
pub(super) const CELLS: usize = SIDE * SIDE;
/// Each sketch is held against this many of its neighbours, in the order of each of its hashes.
const NEIGHBOURS: usize = 4;
const HASHES: usize = CELLS / 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sketch(pub [u8; CELLS]);

/// How far two sketches are apart, in levels of grey.
#[derive(Clone, Copy)]
pub(super) struct Distance {
    pub most: u8,
    pub root_mean_square: f32,
}

impl Sketch {
    pub fn of(picture: &Picture) -> Result<Self> {
        let small = picture.resized(picture.whole(), [SIDE; 2], Interpolation::Bilinear)?;
        let grey = |cell: usize| match small.channels {
            1 => small.bytes[cell],
            _ => luma(small.bytes.as_chunks().0[cell]),
        };
        Ok(Self(std::array::from_fn(grey)))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn distance(&self, other: &Self) -> Distance {
        let gaps = self.0.iter().zip(&other.0).map(|(&own, &other)| own.abs_diff(other));
        let squares: u32 = gaps.clone().map(|gap| u32::from(gap).pow(2)).sum();
        let root_mean_square = (squares as f32 / CELLS as f32).sqrt();
        Distance { most: gaps.fold(0, u8::max), root_mean_square }
    }

    /// The signs of random projections: a Hadamard transform of the cells with their signs mixed.
    fn hashes(&self, mean: &[f32; CELLS], signs: &[f32; CELLS]) -> [u32; HASHES] {
        let mut values: [f32; CELLS] =
            std::array::from_fn(|cell| signs[cell] * (f32::from(self.0[cell]) - mean[cell]));
        for half in (0..CELLS.ilog2()).map(|level| 1 << level) {
            for (low, high) in values.chunks_exact_mut(2 * half).map(|run| run.split_at_mut(half)) {
                low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
            }
        }
        let bits =
            |run: &[f32]| run.iter().fold(0, |bits, &value| bits << 1 | u32::from(value > 0.0));
        std::array::from_fn(|hash| bits(&values[32 * hash..][..32]))
    }
}

/// The pairs of `sketches` that may be one image, nearest first. The work grows as the number of
/// sketches, even if all look alike.
pub(super) fn lookalikes(sketches: &[&Sketch]) -> Vec<([usize; 2], Distance)> {
    // Without the mean, frames of one scene would all have the same hashes.
    let mut sums = [0u64; CELLS];
    for sketch in sketches {
        sums.iter_mut().zip(sketch.0).for_each(|(sum, cell)| *sum += u64::from(cell));
    }
    let mean = sums.map(|sum| sum as f32 / sketches.len() as f32);
    let signs =
        std::array::from_fn(|cell| if mix_seed(0, cell as u64) & 1 == 0 { 1.0 } else { -1.0 });
    let hashes: Vec<_> = sketches.par_iter().map(|sketch| sketch.hashes(&mean, &signs)).collect();
    let in_order_of = |hash: usize| {
        let mut order: Vec<_> = (0..sketches.len()).collect();
        order.sort_unstable_by_key(|&index| (hashes[index][hash], index));
        let mut pairs = Vec::new();
        for (place, &first) in order.iter().enumerate() {
            for &second in order[place + 1..].iter().take(NEIGHBOURS) {
                let distance = sketches[first].distance(sketches[second]);
                if distance.most <= 16 && distance.root_mean_square <= 4.0 {
                    pairs.push(([first.min(second), first.max(second)], distance));
                }
            }
        }
        pairs
    };
    let mut pairs: Vec<_> = (0..HASHES).into_par_iter().flat_map_iter(in_order_of).collect();
    pairs.sort_unstable_by_key(|(pair, distance)| (distance.root_mean_square.to_bits(), *pair));
    pairs.dedup_by_key(|(pair, _)| *pair);
    pairs
}
