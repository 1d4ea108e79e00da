use std::ops::Range;

use super::memory::Buffer;
use super::parallel::{self, Disjoint, Split, pieces};
use super::simd::{LINE, Simd, Vector, each_vector, vectorized};

/// Floats that are added up at a time, in the first-level cache.
const RUN: usize = 2048;

/// A sum that several parts of the work each compute a share of. The first part writes the total's
/// own buffer, and the others are added to it in order.
pub(crate) struct Partials<'a> {
    total: Disjoint<'a, f32>,
    len: usize,
    others: Buffer,
    parts: usize,
}

impl<'a> Partials<'a> {
    pub fn new(total: &'a mut [f32], parts: usize) -> Self {
        let len = total.len();
        let others = Buffer::scratch(parts.saturating_sub(1) * len);
        Self { total: Disjoint::new(total), len, others, parts }
    }

    /// The share of `part`, as long as the total. It starts out with arbitrary values.
    #[inline]
    pub fn share(&self, part: usize) -> *mut f32 {
        assert!(part < self.parts);
        match part.checked_sub(1) {
            None => self.total.at(0),
            Some(other) => self.others.start().wrapping_add(other * self.len),
        }
    }

    pub fn add_up(self, simd: Simd) {
        let each = Split::new(self.parts, self.parts);
        self.add_up_in(simd, each);
    }

    /// Adds up each of the `groups` of parts first, which gives the bits of one part for each group.
    pub fn add_up_in(self, simd: Simd, groups: Split) {
        if self.parts == 0 {
            // SAFETY: this is the whole total, and taking `self` has ended the use of the shares.
            return unsafe { self.total.part(0..self.len) }.fill(0.0);
        }
        let tasks = parallel::task_count(0, 2 * (self.parts - 1) * self.len);
        let split = Split::in_grains(self.len, LINE, tasks);
        parallel::for_each(split.parts, &|task| {
            vectorized!(simd, |v| for range in pieces(split.range(task), RUN) {
                let share = |part: usize| self.share(part).wrapping_add(range.start);
                for group in 0..groups.parts {
                    let Range { start, end } = groups.range(group);
                    let later = (start + 1..end).map(|part| [start, part]);
                    for [to, from] in later.chain((start > 0).then_some([0, start])) {
                        let (to, from) = (share(to), share(from));
                        // SAFETY: this range of every share is this task's alone.
                        each_vector!(v, 0..range.len(), |at, lanes| unsafe {
                            lanes.store(
                                lanes.load(to.add(at)) + lanes.load(from.add(at)),
                                to.add(at),
                            )
                        })
                    }
                }
            })
        });
    }
}
