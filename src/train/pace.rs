//! How often a run rewrites its files. Each holds every epoch, so writing them after each of very
//! many short epochs would take a time that grows as their square.

use std::time::{Duration, Instant};

/// Up to this many epochs, each is saved. Later, no more than one in this many is unsaved.
const ALWAYS: usize = 100;
/// An epoch is saved in any case if that adds no more than one part in this many to the time.
const PATIENCE: u32 = 50;

pub(super) struct Pace {
    epochs: usize,
    ended: Instant,
    took: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { epochs: 0, ended: Instant::now(), took: Duration::ZERO }
    }
}

impl Pace {
    pub fn is_due(&self, epochs: usize) -> bool {
        epochs - self.epochs >= epochs.div_ceil(ALWAYS)
            || self.ended.elapsed() >= PATIENCE * self.took
    }

    /// Notes that `epochs` are saved, by work that began at `start`.
    pub fn saved(&mut self, epochs: usize, start: Instant) {
        *self = Self { epochs, ended: Instant::now(), took: start.elapsed() };
    }
}
