//! Every call into the MPI library.

use std::time::Instant;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::{Request, Scope, scope};
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::link::Pace;
use super::session::Wire;
use crate::error::{Result, ensure, invalid};

/// The most elements in one call. MPI counts them, and in places their bytes, in 32 bits.
const PIECE: usize = 1 << 27;

struct Mpi {
    universe: Universe,
    pace: Pace,
}

/// Starts MPI on this thread, and has `at_exit` called as the process exits.
pub(super) fn connect(pace: Pace, at_exit: extern "C" fn()) -> Result<Box<dyn Wire>> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).ok_or_else(|| {
        invalid!(
            "this program has started MPI itself: leave that to mobigrad, or set MOBIGRAD_MPI=off \
             to make each rank a run of its own"
        )
    })?;
    ensure!(shutdown_hooks::add_shutdown_hook(at_exit), "no room for MPI's exit handler");
    Ok(Box::new(Mpi { universe, pace }))
}

impl Mpi {
    /// MPI's own blocking calls spin for as long as they wait.
    fn complete<'a, D: ?Sized>(&self, mut request: Request<'a, D, impl Scope<'a>>) {
        let start = Instant::now();
        while let Err(pending) = request.test() {
            request = pending;
            self.pace.pause(start);
        }
    }

    fn reduce<T: Equivalence>(&self, own: &[T], result: &mut [T], operation: SystemOperation) {
        let world = self.universe.world();
        for (own, result) in own.chunks(PIECE).zip(result.chunks_mut(PIECE)) {
            scope(|scope| {
                self.complete(world.immediate_all_reduce_into(scope, own, result, operation));
            });
        }
    }
}

impl Wire for Mpi {
    fn place(&self) -> (usize, usize) {
        let world = self.universe.world();
        (world.rank() as usize, world.size() as usize)
    }

    fn maximum(&self, own: &[i64], result: &mut [i64]) {
        self.reduce(own, result, SystemOperation::max());
    }

    fn sum_floats(&self, own: &[f32], result: &mut [f32]) {
        self.reduce(own, result, SystemOperation::sum());
    }

    fn sum_doubles(&self, own: &[f64], result: &mut [f64]) {
        self.reduce(own, result, SystemOperation::sum());
    }

    fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        let world = self.universe.world();
        let root = world.process_at_rank(root as i32);
        for piece in bytes.chunks_mut(PIECE) {
            scope(|scope| self.complete(root.immediate_broadcast_into(scope, piece)));
        }
    }
}
