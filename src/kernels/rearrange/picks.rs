//! Any one rearrangement of every row of a matrix, by shuffles in registers.
//!
//! Each vector of output is blended from a few loads. Short rows go several to a vector. Loop order:
//! blocks of rows, vectors of output, rows. A vector's shuffles stay in registers over a block.

use super::Writing;
use crate::kernels::parallel::{self, pieces};
use crate::kernels::simd::{Floats, LINE, Simd, Vector, vectorized};

/// The floats of a block, which stays in the first-level cache.
const BLOCK: usize = 2048;

/// One load, and the lanes of an output vector that it fills.
#[derive(Clone, Copy)]
pub(in crate::kernels) struct Shuffle {
    pub from: usize,
    /// The bits of each lane's place in the load, or a negative number.
    pub picks: [f32; LINE],
}

/// Writes element `picks[i]` of each row of `from`, or a zero, to element `i` of that row of `to`.
pub(super) fn pick(
    simd: Simd,
    from: &[f32],
    picks: &[Option<usize>],
    writing: Writing,
    to: &mut [f32],
) {
    let (width, lanes) = (picks.len(), simd.register_file().0);
    let (rows, pitch) = (to.len() / width, from.len() / (to.len() / width));
    let group =
        if width < 4 * lanes { lanes >> width.trailing_zeros().min(lanes.ilog2()) } else { 1 };
    let source = |at: usize| picks[at % width].map(|pick| at / width * pitch + pick);
    let plan: Vec<_> =
        pieces(0..group * width, lanes).map(|vector| shuffles(vector.map(source), lanes)).collect();
    // A load is a whole vector, so the last rows are moved one value at a time.
    let vectored = from.len().saturating_sub(lanes) / (group * pitch) * group;
    let (most, rest) = to.split_at_mut(vectored * width);
    let tasks = parallel::task_count(0, 2 * rows * (width + pitch));
    parallel::for_each_part(most, group * width, tasks, |range, to| {
        let (from_step, to_step) = (group * pitch, group * width);
        let groups = (BLOCK / from_step.max(to_step)).max(4);
        let blocks = (range.start / width * pitch..)
            .step_by(groups * from_step)
            .zip(to.chunks_mut(groups * to_step));
        vectorized!(simd, |v| for (start, to) in blocks {
            for (shuffles, vector) in plan.iter().zip(pieces(0..to_step, lanes)) {
                let column = Column {
                    from: &from[start..],
                    from_step,
                    to: &mut *to,
                    to_step,
                    vector,
                    writing,
                };
                match shuffles[..] {
                    [a] => column.blend(v, [a]),
                    [a, b] => column.blend(v, [a, b]),
                    [a, b, c] => column.blend(v, [a, b, c]),
                    [a, b, c, d] => column.blend(v, [a, b, c, d]),
                    _ => column.blend_any(
                        v,
                        shuffles,
                        #[inline(always)]
                        |at| v.read(&shuffles[at].picks, v.zero()),
                    ),
                }
            }
        })
    });
    for (at, to) in rest.iter_mut().enumerate() {
        let value = source(at).map_or(0.0, |source| from[vectored * pitch + source]);
        *to = if writing == Writing::Add { *to + value } else { value };
    }
}

/// One vector of each of a block's groups of rows.
struct Column<'a> {
    from: &'a [f32],
    from_step: usize,
    to: &'a mut [f32],
    to_step: usize,
    vector: std::ops::Range<usize>,
    writing: Writing,
}

impl Column<'_> {
    #[inline(always)]
    fn blend<V: Vector, const LOADS: usize>(self, v: V, shuffles: [Shuffle; LOADS]) {
        let mut picks = [v.zero(); LOADS];
        for (picks, shuffle) in picks.iter_mut().zip(&shuffles) {
            *picks = v.read(&shuffle.picks, v.zero());
        }
        self.blend_any(
            v,
            &shuffles,
            #[inline(always)]
            |at| picks[at],
        );
    }

    #[inline(always)]
    fn blend_any<V: Vector>(self, v: V, shuffles: &[Shuffle], picks: impl Fn(usize) -> Floats<V>) {
        let (groups, lanes) = (self.to.len() / self.to_step, v.lanes(self.vector.len()));
        let reach = (groups - 1) * self.from_step + V::LANES;
        assert!(
            self.vector.end <= self.to_step
                && shuffles.iter().all(|it| it.from + reach <= self.from.len())
        );
        let place = self.vector.start * self.from_step / self.to_step;
        for group in 0..groups {
            let mut blended = v.zero();
            // SAFETY: both were just checked for the last group.
            unsafe {
                for (at, shuffle) in shuffles.iter().enumerate() {
                    let from = self.from.as_ptr().add(group * self.from_step + shuffle.from);
                    blended =
                        blended.when(picks(at).lt(v.zero()), v.permute(v.load(from), picks(at)));
                }
                let to = self.to.as_mut_ptr().add(group * self.to_step + self.vector.start);
                // The processor does not foresee the next block from loads in this order.
                v.prefetch(
                    self.from.as_ptr().wrapping_add((groups + group) * self.from_step + place),
                );
                v.prefetch(to.wrapping_add(groups * self.to_step));
                lanes.store(
                    if self.writing == Writing::Add { blended + lanes.load(to) } else { blended },
                    to,
                );
            }
        }
    }
}

/// The fewest loads that cover the `sources` of one vector.
pub(in crate::kernels) fn shuffles(
    given: impl Iterator<Item = Option<usize>>,
    lanes: usize,
) -> Vec<Shuffle> {
    let (mut sources, mut shuffles) = ([None; LINE], Vec::new());
    sources.iter_mut().zip(given).for_each(|(source, given)| *source = given);
    while let Some(&from) = sources.iter().flatten().min() {
        let mut picks = [-1.0; LINE];
        for (pick, source) in picks.iter_mut().zip(&mut sources) {
            if let Some(source) = source.take_if(|source| *source < from + lanes) {
                *pick = f32::from_bits((source - from) as u32);
            }
        }
        shuffles.push(Shuffle { from, picks });
    }
    shuffles
}
