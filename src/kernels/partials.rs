use super::memory::Buffer;
use super::parallel::{self, Disjoint};
use super::simd::{LINE, Simd, vectorized};

/// A sum that several parts of the work each compute a share of. The first part writes the total's
/// own buffer, and the others are added to it in order.
pub(crate) struct Partials<'a> {
    total: &'a mut [f32],
    others: Buffer,
    starts: [Disjoint<f32>; 2],
    parts: usize,
}

impl<'a> Partials<'a> {
    pub fn new(total: &'a mut [f32], parts: usize) -> Self {
        let mut others = Buffer::scratch(parts.saturating_sub(1) * total.len());
        let starts = [Disjoint::new(total), Disjoint::new(&mut others)];
        Self { total, others, starts, parts }
    }

    /// The share of `part`, as long as the total. It starts out with arbitrary values.
    #[inline]
    pub fn share(&self, part: usize) -> *mut f32 {
        assert!(part < self.parts);
        match part.checked_sub(1) {
            None => self.starts[0].at(0),
            Some(other) => self.starts[1].at(other * self.total.len()),
        }
    }

    pub fn add_up(self, simd: Simd) {
        let (len, others) = (self.total.len(), &*self.others);
        match self.parts {
            0 => self.total.fill(0.0),
            1 => {}
            parts => {
                let tasks = parallel::task_count(0, parts * len);
                parallel::for_each_part(self.total, LINE, tasks, |range, total| {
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
