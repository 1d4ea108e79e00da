//! Narrow panels, which take two steps of the depth at a time.
//!
//! A panel of one vector needs a load for each multiply-add, and one of a vector and a half leaves
//! lanes idle. So two neighbouring left values are broadcast together, against two rows of the filter
//! that are interleaved, and each pair of lanes is added up at the end.

use std::ops::Range;

use super::panels::Panels;
use super::tile::Right;
use crate::geometry::{Tap, Walk};
use crate::kernels::memory::Buffer;
use crate::kernels::simd::{Floats, LINE, Simd, Vector, vectorized};

/// The axis that a matrix product sums over.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    pub len: usize,
    /// The left operand has it in runs of this many neighbouring floats.
    pub run: usize,
}

/// The depth under `rows` of `taps`. A pixel of few channels has no padding, so its row is one run.
fn depth_of(rows: usize, taps: &[Tap], channels: usize) -> Depth {
    let is_one_run =
        channels < LINE && taps.windows(2).all(|pair| pair[1].offset == pair[0].offset + 1);
    let run = channels * if is_one_run { taps.len().max(1) } else { 1 };
    Depth { len: rows * taps.len() * channels, run }
}

/// The same for each pair of phases.
pub(super) fn depths_of([rows, columns]: &[Walk; 2], channels: usize) -> Vec<Depth> {
    let across =
        |rows: usize| columns.phases.iter().map(move |phase| depth_of(rows, &phase.taps, channels));
    rows.phases.iter().flat_map(|phase| across(phase.taps.len())).collect()
}

/// The rows of a paired panel. A run of odd length ends with a step of its own.
fn steps(Depth { len, run }: Depth) -> usize {
    if run % 2 == 0 { len / 2 } else { (len + len / run) / 2 }
}

impl Panels {
    /// The floats in the paired panels of one matrix.
    #[inline]
    pub fn paired_len(&self, depth: Depth) -> usize {
        steps(depth) * (2 * (self.count() - self.first_paired)).next_multiple_of(self.lanes)
    }

    /// The paired panel of `columns`, among those from `start` on.
    #[inline(always)]
    pub fn paired(&self, start: *const f32, depth: Depth, columns: &Range<usize>) -> Right {
        let vectors = self.vectors(&(0..2 * columns.len()));
        let start = start.wrapping_add(2 * (columns.start - self.first_paired) * steps(depth));
        Right { start, pitch: vectors * self.lanes, vectors, bias: None }
    }

    /// A packed operand of matrices of these depths: all their panels, which `fill` writes, and then
    /// the paired ones again.
    pub fn pack(&self, simd: Simd, depths: &[Depth], fill: impl FnOnce(&mut [f32])) -> Buffer {
        assert_eq!(self.lanes, simd.register_file().0);
        assert!(depths.iter().all(|depth| depth.len.is_multiple_of(depth.run)));
        let len = depths.iter().map(|depth| depth.len * self.padded()).sum();
        let mut packed = Buffer::scratch(
            len + depths.iter().map(|&depth| self.paired_len(depth)).sum::<usize>(),
        );
        fill(&mut packed[..len]);
        let first = self.columns.partition_point(|columns| columns.start < self.first_paired);
        let mut matrix = packed.as_mut_ptr();
        let mut start = matrix.wrapping_add(len);
        for &depth in depths {
            for columns in &self.columns[first..] {
                let from = self.packed(matrix, depth.len, columns);
                let to = self.paired(start, depth, columns);
                // SAFETY: both panels lie within matrices of this depth.
                vectorized!(simd, |v| unsafe { interleave(v, from, depth, to) });
            }
            matrix = matrix.wrapping_add(depth.len * self.padded());
            start = start.wrapping_add(self.paired_len(depth));
        }
        packed
    }
}

/// # Safety
/// Both panels have this depth.
#[inline(always)]
unsafe fn interleave<V: Vector>(v: V, from: Right, Depth { len, run }: Depth, to: Right) {
    let (mut at, mut row, mut run_end) = (to.start.cast_mut(), 0, run);
    while row < len {
        let is_pair = row + 1 < run_end;
        for vector in 0..from.vectors {
            // SAFETY: the caller's promise.
            unsafe {
                let first = from.start.add(row * from.pitch + vector * V::LANES);
                // The odd value at the end of a run is broadcast to both lanes of a pair.
                let half = v.load(first) * v.splat(0.5);
                let [low, high] = if is_pair {
                    v.zip(v.load(first), v.load(first.add(from.pitch)))
                } else {
                    v.zip(half, half)
                };
                low.store(at.add(2 * vector * V::LANES));
                if 2 * vector + 1 < to.vectors {
                    high.store(at.add((2 * vector + 1) * V::LANES));
                }
            }
        }
        (at, row) = (at.wrapping_add(to.pitch), row + 1 + usize::from(is_pair));
        if row == run_end {
            run_end += run;
        }
    }
}

/// Each row's sums of neighbouring lanes.
#[inline(always)]
pub(super) fn add_pairs<V: Vector, const ROWS: usize, const VECTORS: usize, const HALF: usize>(
    v: V,
    sums: [[Floats<V>; VECTORS]; ROWS],
) -> [[Floats<V>; HALF]; ROWS] {
    let mut added = [[v.zero(); HALF]; ROWS];
    for (added, sums) in added.iter_mut().zip(&sums) {
        for (added, pair) in added.iter_mut().zip(sums.chunks(2)) {
            let [even, odd] = v.unzip(pair[0], *pair.get(1).unwrap_or(&v.zero()));
            *added = v.pin(even + odd);
        }
    }
    added
}
