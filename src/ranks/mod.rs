//! The processes of an MPI job, and what they do together. A process on its own is a job of one
//! rank, for which every operation here returns at once.

mod launcher;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
mod placement;
mod session;

use std::ops::Range;
use std::sync::OnceLock;

use link::Link;
pub(crate) use link::Ticket;
use placement::Placement;

use crate::error::{Error, Result, ensure};

/// This process's place among those that `mpirun` or `srun` started.
///
/// [`Source::load`](crate::data::Source::load), [`RunFolder`](crate::train::RunFolder) and the
/// [`Trainer`](crate::train::Trainer) find it by themselves. A program needs it only for its own
/// output:
///
/// ```
/// if mobigrad::Ranks::current()?.is_first() {
///     println!("printed once, however many ranks there are");
/// }
/// # Ok::<(), mobigrad::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Ranks {
    index: usize,
    count: usize,
    placement: Option<Placement>,
    link: Option<&'static Link>,
}

// MPI can be started only once in a process, and must last until it exits.
static LINK: OnceLock<Result<Link>> = OnceLock::new();
static JOINED: OnceLock<Result<Ranks>> = OnceLock::new();

impl Ranks {
    /// A process that works alone, whatever started it.
    pub(crate) const ALONE: Self = Self { index: 0, count: 1, placement: None, link: None };

    /// The job of this process. Under a launcher the first call starts MPI and waits for the other
    /// ranks, or fails in a build without the `mpi` feature.
    pub fn current() -> Result<Self> {
        JOINED.get_or_init(|| launcher::ranks().map_or(Ok(Self::ALONE), Self::join)).clone()
    }

    fn join(launched: usize) -> Result<Self> {
        let link = LINK.get_or_init(Link::start).as_ref().map_err(Error::clone)?;
        let (index, count) = link.run(|session| Ok(session.place())).wait()?;
        ensure!(
            count == launched,
            "{launched} ranks were started, and MPI connected {count}: use the launcher of the MPI \
             library that this program was built with"
        );
        let ranks = Self { index, count, placement: None, link: Some(link) };
        let placement = Placement::among(ranks)?;
        placement.size_global_pool();
        Ok(Self { placement: Some(placement), ..ranks })
    }

    /// This rank's number, from 0.
    pub fn index(self) -> usize {
        self.index
    }

    /// The number of ranks.
    pub fn count(self) -> usize {
        self.count
    }

    /// Whether this is rank 0, which alone hears events and writes files.
    pub fn is_first(self) -> bool {
        self.index == 0
    }

    /// The threads that this rank can have without crowding out others, unless it is the only one.
    pub fn threads(self) -> Option<usize> {
        self.placement.map(|placement| placement.threads)
    }

    /// The cores of this machine that the launcher's binding keeps its ranks from using.
    pub fn idle_cores(self) -> usize {
        self.placement.map_or(0, |placement| placement.idle_cores)
    }

    /// The ranks on this machine, this one included.
    pub(crate) fn on_this_machine(self) -> usize {
        self.placement.map_or(1, |placement| placement.neighbours)
    }

    /// This rank's run of `len` items. Every run but the last is a multiple of `grain`, which is 1
    /// or 2. The last ranks get none where that keeps the others from getting only one.
    pub(crate) fn share(self, len: usize, grain: usize) -> Range<usize> {
        let parts = (len / 2).clamp(1, self.count);
        // Rounding up keeps a spare grain from the last run, which takes the odd item.
        let edge = |part: usize| {
            if part < parts { (len / grain * part).div_ceil(parts) * grain } else { len }
        };
        edge(self.index)..edge(self.index + 1)
    }

    /// Runs `work` on every rank. If it fails on one, the others fail at their next operation or at
    /// its end, with that rank's error. So nobody is left waiting, and all can go on afterwards.
    pub(crate) fn together<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(link) = self.link else { return work() };
        // A rank that never gets here has failed in an enclosing call, which must be the one to end.
        self.add_up(&mut [0.0])?;
        let result = work();
        let error = result.as_ref().err().cloned();
        let others = link.run(move |session| session.conclude(error)).wait();
        result.and_then(|value| others.map(|()| value))
    }

    /// Replaces `values` with their sums over the ranks.
    pub(crate) fn add_up(self, values: &mut [f64]) -> Result<()> {
        let Some(link) = self.link else { return Ok(()) };
        let own = values.to_vec();
        values.copy_from_slice(&link.run(move |session| session.sum_doubles(&own)).wait()?);
        Ok(())
    }

    /// The sums of `own` over the ranks.
    pub(crate) fn sum(self, own: Vec<f32>) -> Result<Vec<f32>> {
        let room = vec![0.0; own.len()];
        self.start_sum([own, room]).wait().map(|[_, sum]| sum)
    }

    /// Starts to sum `own` over the ranks into `sum`, of the same length, while the caller works on.
    pub(crate) fn start_sum(self, [own, mut sum]: [Vec<f32>; 2]) -> Ticket<[Vec<f32>; 2]> {
        match self.link {
            Some(link) => {
                link.run(move |session| session.sum_floats(&own, &mut sum).map(|()| [own, sum]))
            }
            None => Ticket::ready([sum, own]),
        }
    }

    /// The `bytes` of rank `root`. Those of the others are ignored.
    pub(crate) fn broadcast(self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Some(link) = self.link else { return Ok(bytes) };
        link.run(move |session| session.broadcast(root, bytes)).wait()
    }

    /// The `value` of rank 0.
    pub(crate) fn of_first(self, value: f64) -> Result<f64> {
        let mut values = [if self.is_first() { value } else { 0.0 }];
        self.add_up(&mut values).map(|()| values[0])
    }
}

impl std::fmt::Debug for Ranks {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "rank {} of {}", self.index, self.count)
    }
}

#[cfg(not(feature = "mpi"))]
mod mpi {
    use crate::error::{Result, invalid};

    pub fn connect(
        _: super::link::Pace,
        _: extern "C" fn(),
    ) -> Result<Box<dyn super::session::Wire>> {
        Err(invalid!(
            "this is one of several ranks of an MPI job, and mobigrad was built without its `mpi` \
             feature: build it with `--features mpi`, or set MOBIGRAD_MPI=off to make each rank a \
             run of its own"
        ))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Ranks;

    proptest! {
        #[test]
        fn shares_hold_each_item_once(len in 1usize..200, count in 1usize..70, grain in 1usize..=2) {
            let share = |index| Ranks { index, count, ..Ranks::ALONE }.share(len, grain);
            let shares: Vec<_> = (0..count).map(share).collect();
            prop_assert!(shares.iter().cloned().flatten().eq(0..len));
            prop_assert!(!shares[0].is_empty());
            let busy: Vec<_> = shares.iter().filter(|share| !share.is_empty()).collect();
            prop_assert!(len < 2 * count || busy.len() == count);
            for share in &busy {
                prop_assert!(share.len() >= len.min(2) && share.start % grain == 0);
                prop_assert!(share.len().abs_diff(len / busy.len()) <= grain);
            }
        }
    }
}
