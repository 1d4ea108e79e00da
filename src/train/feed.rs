//! Makes the next batch while a step runs, on the threads that the step leaves idle.

use std::time::{Duration, Instant};

use crate::Ranks;
use crate::data::{Batch, Batches};
use crate::error::Result;

/// A batch's number, and the size that its images are resized to.
type Key = (usize, Option<[usize; 2]>);

type Share = Option<(usize, Batch)>;

/// For one pass over some [`Batches`].
pub(super) struct Feed {
    ranks: Ranks,
    ready: Option<(Key, Result<Share>)>,
}

impl Feed {
    pub fn new(ranks: Ranks) -> Self {
        Self { ranks, ready: None }
    }

    /// Calls `work` on this rank's [share](Batches::share) of batch `index`, if it has one. Returns the
    /// seconds that were spent on batches alone.
    pub fn serve(
        &mut self,
        batches: &Batches,
        index: usize,
        work: impl FnOnce(usize, Batch) -> Result<()>,
    ) -> Result<f64> {
        let (start, ranks, size) = (Instant::now(), self.ranks, batches.resized());
        let ready = self.ready.take().filter(|(key, _)| *key == (index, size));
        let share = ready.map_or_else(|| batches.share(index, ranks), |(_, share)| share)?;
        let (mut job, mut working) = (share.map(|share| (share, work)), Ok(Duration::ZERO));
        let mut step = || {
            if let Some(((first, batch), work)) = job.take() {
                let start = Instant::now();
                working = work(first, batch).map(|()| start.elapsed());
            }
        };
        if index + 1 < batches.count() {
            self.ready =
                Some(((index + 1, size), batches.share_behind(index + 1, ranks, &mut step)));
        }
        step();
        Ok((start.elapsed() - working?).as_secs_f64())
    }
}
