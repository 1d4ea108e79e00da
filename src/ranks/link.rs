//! The one thread that calls MPI. Open MPI moves data only while it is being called, so this thread
//! is what lets gradients travel during the backward pass.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::session::Session;
use crate::error::{Result, invalid};
use crate::lock;

type Task = Box<dyn FnOnce(&mut Session) + Send>;

pub(super) struct Link {
    /// `None` ends the thread.
    tasks: mpsc::Sender<Option<Task>>,
    pace: Pace,
    thread: Thread,
    handle: Mutex<Option<JoinHandle<()>>>,
}

/// How often the thread asks MPI whether an operation is done.
#[derive(Clone, Default)]
pub(super) struct Pace {
    is_awaited: Arc<AtomicBool>,
}

/// The result of a task, to come.
pub(crate) struct Ticket<T> {
    link: Option<&'static Link>,
    result: mpsc::Receiver<Result<T>>,
}

impl Link {
    pub fn start() -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Option<Task>>();
        let ((report, connected), pace) = (mpsc::channel(), Pace::default());
        let shared = pace.clone();
        let serve = move || {
            let wire = super::mpi::connect(shared, leave);
            let _ = report.send(wire.as_ref().err().cloned());
            let Ok(mut session) = wire.map(Session::new) else { return };
            queue.into_iter().map_while(|task| task).for_each(|task| task(&mut session));
            session.leave();
        };
        let handle = thread::Builder::new().name("mpi".to_owned()).spawn(serve);
        let handle = handle.map_err(|cause| invalid!("no thread for MPI: {cause}"))?;
        connected.recv().unwrap_or_else(|_| Some(stopped())).map_or(Ok(()), Err)?;
        Ok(Self { tasks, pace, thread: handle.thread().clone(), handle: Some(handle).into() })
    }

    /// Queues `task`. Tasks run in the order in which they were queued.
    pub fn run<T: Send + 'static>(
        &'static self,
        task: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        let (reply, result) = mpsc::channel();
        // If the thread is gone, so is `reply`, and the ticket says so.
        let _ = self.tasks.send(Some(Box::new(move |session| drop(reply.send(task(session))))));
        Ticket { link: Some(self), result }
    }
}

/// Runs as the process exits. A launcher takes a rank that has not ended MPI for one that crashed.
extern "C" fn leave() {
    if let Some(Ok(link)) = super::LINK.get() {
        let _ = link.tasks.send(None);
        let _ = lock(&link.handle).take().map(JoinHandle::join);
    }
}

fn stopped() -> crate::Error {
    invalid!("MPI has stopped")
}

impl Pace {
    /// Waits before the next question about an operation that began at `start`. Asking without a
    /// break would take half of a core from the kernels, so it is done only while they are idle.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code))]
    pub fn pause(&self, start: Instant) {
        if self.is_awaited.load(Relaxed) && start.elapsed() < Duration::from_millis(20) {
            thread::yield_now();
        } else {
            thread::park_timeout(Duration::from_micros(200));
        }
    }
}

impl<T> Ticket<T> {
    pub(super) fn ready(value: T) -> Self {
        let (reply, result) = mpsc::channel();
        let _ = reply.send(Ok(value));
        Self { link: None, result }
    }

    pub fn wait(self) -> Result<T> {
        let set_awaited =
            |is_awaited| self.link.inspect(|link| link.pace.is_awaited.store(is_awaited, Relaxed));
        set_awaited(true).inspect(|link| link.thread.unpark());
        let result = self.result.recv();
        set_awaited(false);
        result.unwrap_or_else(|_| Err(stopped()))
    }
}
