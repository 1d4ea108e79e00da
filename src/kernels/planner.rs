//! How many tasks a kernel's work is cut into.
//!
//! The *parts* of a sum fix its bits, so they follow from the shape alone. Any other cut, such as one
//! by channel, changes no sum and follows the threads.

use super::parallel;

/// Counts that leave few of 2, 6, 8, 10, 12, 16 or 64 threads idle in the last round.
const EVEN_COUNTS: [usize; 9] = [1, 2, 4, 8, 16, 32, 48, 96, 192];
/// The cycles that it takes to hand out and set up a task.
const TASK_CYCLES: f64 = 2000.0;
/// The share of a task by which the slowest of many threads ends after the others, as on a mix of fast and
/// slow cores.
const STRAGGLING: f64 = 0.3;

/// The size of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    cycles: usize,
}

impl Work {
    pub fn new(multiply_adds: usize, floats_moved: usize) -> Self {
        Self { cycles: multiply_adds / 32 + floats_moved / 4 }
    }

    /// A count that grows with the square root of the work, so that parts get longer as well as more
    /// numerous. Small work has one, and skips the pool.
    pub fn parts(self) -> usize {
        if parallel::stays_whole() { 1 } else { even_count((self.cycles / 1500).isqrt()) }
    }

    /// Into how many slices to cut each of `parts`, which has `most` equal pieces, so that the threads
    /// end soonest. Each slice after the first repeats this `share` of the work.
    pub fn slices(self, parts: usize, most: usize, share: f64) -> usize {
        let counts = 1..=most.min(4 * parallel::threads()).max(1);
        let cycles = |slices: usize| {
            let widest = (most.div_ceil(slices) * slices) as f64 / most.max(1) as f64;
            self.cycles_in(parts * slices, widest - 1.0 + (slices - 1) as f64 * share)
        };
        counts.min_by(|&a, &b| cycles(a).total_cmp(&cycles(b))).unwrap_or(1)
    }

    /// The tasks for work that has no sum across them.
    pub fn tasks(self) -> usize {
        let parts = self.parts();
        parts * self.slices(parts, if parts > 1 { 12 } else { 1 }, 0.0)
    }

    /// The time of the work and a `repeated` share of it, as `tasks` on the current threads.
    pub fn cycles_in(self, tasks: usize, repeated: f64) -> f64 {
        let (tasks, threads) = (tasks.max(1), parallel::threads());
        let waiting = STRAGGLING * threads.saturating_sub(2) as f64 / threads as f64;
        let each = self.cycles as f64 * (1.0 + repeated) / tasks as f64 + TASK_CYCLES;
        (tasks.div_ceil(threads) as f64 + waiting) * each
    }
}

/// The largest count up to `most` that threads share evenly, and at least one.
pub(crate) fn even_count(most: usize) -> usize {
    EVEN_COUNTS.into_iter().rfind(|&count| count <= most).unwrap_or(1)
}

/// The smallest such count from `fewest` on.
pub(crate) fn even_count_from(fewest: usize) -> usize {
    let largest = EVEN_COUNTS[EVEN_COUNTS.len() - 1];
    let listed = EVEN_COUNTS.into_iter().find(|&count| count >= fewest);
    listed.unwrap_or(fewest.next_multiple_of(largest))
}
