use super::memory::Buffer;
use super::parallel::{self, Disjoint};
use super::simd::{LINE, Simd, vectorized};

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
        let (len, others) = (self.len, &*self.others);
        // SAFETY: this is the whole total, and taking `self` has ended the use of the shares.
        let total = unsafe { self.total.part(0..len) };
        match self.parts {
            0 => total.fill(0.0),
            1 => {}
            parts => {
                let tasks = parallel::task_count(0, parts * len);
                parallel::for_each_part(total, LINE, tasks, |range, total| {
                    vectorized!(simd, |_v| for other in 0..parts - 1 {
                        let share = &others[other * len..][range.clone()];
                        for (sum, value) in total.iter_mut().zip(share) {
                            *sum += value;
                        }
                    })
                });
            }
        }
    }
}
