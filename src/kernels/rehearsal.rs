//! Predicts launches on more cores than there are. Their tasks are cut for those cores and timed one
//! at a time, and then dealt out as [`parallel`](super::parallel) deals them.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Instant;

use super::parallel::{self, Split};

/// Some work, such as a step, that is run several times for one number of cores.
pub(crate) struct Rehearsal {
    cores: usize,
    /// What it takes to start and to gather them.
    launch_seconds: f64,
    /// For each launch of the work and each of its tasks, the times so far.
    times: Vec<Vec<Vec<f64>>>,
    launches: usize,
    saved_seconds: f64,
}

thread_local!(static CURRENT: RefCell<Option<Rehearsal>> = const { RefCell::new(None) });

impl Rehearsal {
    pub fn new(cores: usize, launch_seconds: f64) -> Self {
        Self { cores, launch_seconds, times: Vec::new(), launches: 0, saved_seconds: 0.0 }
    }

    /// Runs `work` on this thread alone.
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Lent<'a>(&'a mut Rehearsal);
        impl Drop for Lent<'_> {
            fn drop(&mut self) {
                CURRENT.take().into_iter().for_each(|own| *self.0 = own);
            }
        }
        let own = std::mem::replace(self, Self::new(self.cores, self.launch_seconds));
        CURRENT.set(Some(Self { launches: 0, ..own }));
        let _lent = Lent(self);
        work()
    }

    /// The time of the next launch, with each task at its median so far. Among sixteen tasks some one
    /// is nearly always interrupted, which says more of this machine than of the work.
    fn predict(&mut self, seconds: &[f64]) -> f64 {
        self.launches += 1;
        self.times.resize(self.times.len().max(self.launches), Vec::new());
        let times = &mut self.times[self.launches - 1];
        times.resize(seconds.len(), Vec::new());
        let medians = times.iter_mut().zip(seconds).map(|(times, &latest)| {
            times.insert(times.partition_point(|&time| time < latest), latest);
            times[times.len() / 2]
        });
        self.launch_seconds + finish(&medians.collect::<Vec<_>>(), self.cores)
    }
}

pub(super) fn cores() -> Option<usize> {
    CURRENT.with_borrow(|current| current.as_ref().map(|rehearsal| rehearsal.cores))
}

/// Measures time as it passes, and in a rehearsal as it would pass on those cores.
pub(crate) struct Stopwatch(Instant, f64);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), saved_seconds())
    }

    pub fn seconds(&self) -> f64 {
        self.0.elapsed().as_secs_f64() - (saved_seconds() - self.1)
    }
}

fn saved_seconds() -> f64 {
    CURRENT.with_borrow(|current| current.as_ref().map_or(0.0, |rehearsal| rehearsal.saved_seconds))
}

pub(super) fn run(tasks: usize, work: &dyn Fn(usize)) {
    let start = Instant::now();
    let mut last = start;
    let timed = (0..tasks).map(|task| {
        work(task);
        let began = std::mem::replace(&mut last, Instant::now());
        (last - began).as_secs_f64()
    });
    let seconds: Vec<f64> = timed.collect();
    CURRENT.with_borrow_mut(|current| {
        let rehearsal = current.as_mut().expect("only a rehearsal comes here");
        let predicted = rehearsal.predict(&seconds);
        rehearsal.saved_seconds += start.elapsed().as_secs_f64() - predicted;
    });
}

/// When the last of `cores` ends. Each works through its own share, and then through the next ones.
fn finish(seconds: &[f64], cores: usize) -> f64 {
    let split = Split::new(seconds.len(), cores);
    let mut shares: Vec<Range<usize>> = (0..split.parts).map(|core| split.range(core)).collect();
    let mut clocks = vec![0.0f64; split.parts];
    for _ in seconds {
        let core = (0..split.parts).min_by(|&a, &b| clocks[a].total_cmp(&clocks[b])).unwrap_or(0);
        let task = (0..split.parts).find_map(|turn| shares[(core + turn) % split.parts].next());
        clocks[core] += task.map_or(0.0, |task| seconds[task]);
    }
    clocks.into_iter().fold(0.0, f64::max)
}

/// What a launch costs on the current threads, beyond its tasks: the median of many short ones.
pub(crate) fn launch_seconds() -> f64 {
    // A task is long enough for every thread to take one.
    const TASK_SECONDS: f64 = 10e-6;
    let spin = |_| {
        let start = Instant::now();
        while start.elapsed().as_secs_f64() < TASK_SECONDS {}
    };
    let launches = (0..2000).map(|_| {
        let start = Instant::now();
        parallel::for_each(parallel::threads(), &spin);
        start.elapsed().as_secs_f64() - TASK_SECONDS
    });
    let mut seconds: Vec<f64> = launches.collect();
    *seconds.select_nth_unstable_by(1000, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::finish;

    #[test]
    fn a_core_that_ends_early_takes_what_is_left_of_the_next_share() {
        assert_eq!(finish(&[1.0, 1.0, 1.0, 5.0, 2.0, 2.0], 2), 7.0);
        assert_eq!(finish(&[1.0, 2.0, 3.0], 1), 6.0);
        assert_eq!(finish(&[1.0, 2.0, 3.0], 64), 3.0);
        assert_eq!(finish(&[1.0; 32], 12), 3.0);
    }
}
