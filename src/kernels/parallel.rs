//! Runs a kernel's tasks on the current rayon pool.
//!
//! The [planner](super::planner) cuts them, so that no result depends on the threads. A step launches
//! hundreds of kernels, some only microseconds long, and waking a parked thread takes longer than
//! that. So the caller works too, and its helpers linger briefly for its next launch.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::planner::Work;
use super::rehearsal;
use crate::lock;

const LINGER: Duration = Duration::from_micros(300);

/// `total` items in `parts` runs of nearly equal length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    total: usize,
    grain: usize,
    pub parts: usize,
}

impl Split {
    pub fn new(total: usize, parts: usize) -> Self {
        Self::in_grains(total, 1, parts)
    }

    /// Every run but the last is a multiple of `grain`. No run is empty.
    pub fn in_grains(total: usize, grain: usize, parts: usize) -> Self {
        Self { total, grain, parts: parts.max(1).min(total.div_ceil(grain)) }
    }

    #[inline]
    pub fn range(&self, part: usize) -> Range<usize> {
        let grains = self.total.div_ceil(self.grain);
        let edge = |part: usize| (grains * part / self.parts * self.grain).min(self.total);
        edge(part)..edge(part + 1)
    }
}

/// The threads that a launch from here would have.
pub(crate) fn threads() -> usize {
    if INSIDE_TASK.get() {
        1
    } else {
        rehearsal::cores().unwrap_or_else(rayon::current_num_threads)
    }
}

/// [`Work::parts`], for work whose bits may depend on the cut.
pub(crate) fn part_count(multiply_adds: usize, floats_moved: usize) -> usize {
    Work::new(multiply_adds, floats_moved).parts()
}

/// [`Work::tasks`], for work whose bits do not.
pub(crate) fn task_count(multiply_adds: usize, floats_moved: usize) -> usize {
    Work::new(multiply_adds, floats_moved).tasks()
}

/// `range` in consecutive pieces of at most `size`.
#[inline(always)]
pub(crate) fn pieces(
    range: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let Range { mut start, end } = range;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let piece = start..end.min(start + size);
            start = piece.end;
            (piece.start < piece.end).then_some(piece)
        },
    )
}

/// Rows that are numbered through a batch, as each image's index and its own rows.
#[inline]
pub(crate) fn by_image(
    rows: Range<usize>,
    height: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let images = rows.start / height..rows.end.div_ceil(height);
    images.map(move |image| {
        (image, rows.start.saturating_sub(image * height)..height.min(rows.end - image * height))
    })
}

/// A borrowed buffer, of which tasks write parts that do not overlap.
pub(crate) struct Disjoint<'a, T>(*mut T, PhantomData<&'a mut [T]>);

// SAFETY: it only carries an address. Each use is unsafe, and keeps to its task's part.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(buffer: &'a mut [T]) -> Self {
        Self(buffer.as_mut_ptr(), PhantomData)
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> *mut T {
        self.0.wrapping_add(index)
    }

    /// # Safety
    /// `range` lies in the buffer, and nothing else uses that part.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the parts are disjoint")]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(range.start), range.len()) }
    }
}

/// Calls `work` once for each task, and returns when all are done.
pub(crate) fn for_each(tasks: usize, work: &(dyn Fn(usize) + Sync)) {
    if tasks <= 1 || threads() == 1 {
        return (0..tasks).for_each(work);
    } else if rehearsal::cores().is_some() {
        return rehearsal::run(tasks, &|task| {
            INSIDE_TASK.set(true);
            let result = catch_unwind(AssertUnwindSafe(|| work(task)));
            INSIDE_TASK.set(false);
            result.unwrap_or_else(|panic| resume_unwind(panic))
        });
    }
    // SAFETY: the set is finished at once.
    unsafe { TaskSet::new(tasks, work) }.finish();
}

/// As [`for_each`], after `first` has run on this thread. Until then the helpers take a task whenever
/// the launches of `first` leave them idle.
pub(crate) fn for_each_behind(tasks: usize, work: &(dyn Fn(usize) + Sync), first: impl FnOnce()) {
    if tasks == 0 || threads() == 1 {
        first();
        return for_each(tasks, work);
    }
    // SAFETY: the set is finished below, whether or not `first` panics.
    let set = unsafe { TaskSet::new(tasks, work) };
    let outer = TEAM.with(|team| lock(&team.behind).replace(set.clone()));
    let result = catch_unwind(AssertUnwindSafe(first));
    TEAM.with(|team| *lock(&team.behind) = outer);
    set.finish();
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// What `work` gives for each task. The kernels that it calls are not cut into parts.
pub(crate) fn map_whole<T: Send>(tasks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            STAYS_WHOLE.set(self.0);
        }
    }
    let mut results: Vec<_> = (0..tasks).map(|_| None).collect();
    for_each_part(&mut results, 1, tasks, |task, result| {
        let _restore = Restore(STAYS_WHOLE.replace(true));
        result[0] = Some(work(task.start));
    });
    results.into_iter().flatten().collect()
}

pub(super) fn stays_whole() -> bool {
    STAYS_WHOLE.get()
}

/// Calls `work` on runs of `buffer`, each a multiple of `grain`, with the run's place in it.
pub(crate) fn for_each_part<T: Send>(
    buffer: &mut [T],
    grain: usize,
    tasks: usize,
    work: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    let split = Split::in_grains(buffer.len(), grain.max(1), tasks);
    let buffer = Disjoint::new(buffer);
    for_each(split.parts, &|task| {
        // SAFETY: the runs of a split lie within its total and do not overlap.
        work(split.range(task), unsafe { buffer.part(split.range(task)) })
    });
}

/// Calls `work` on each item, as a task of its own. With a single one, what it launches is shared.
pub(crate) fn for_each_item<T: Send>(items: impl Iterator<Item = T>, work: impl Fn(T) + Sync) {
    let mut items: Vec<_> = items.map(Some).collect();
    let tasks = items.len().min(64);
    for_each_part(&mut items, 1, tasks, |_, items| {
        items.iter_mut().flat_map(Option::take).for_each(&work)
    });
}

thread_local! {
    static TEAM: Arc<Team> = Arc::default();
    static INSIDE_TASK: Cell<bool> = const { Cell::new(false) };
    static STAYS_WHOLE: Cell<bool> = const { Cell::new(false) };
}

type TaskFn = dyn Fn(usize) + Sync;

/// The tasks that one thread takes first. Neighbouring tasks then share a cache.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Share {
    fn new(tasks: Range<usize>) -> Self {
        Self { next: AtomicUsize::new(tasks.start), end: tasks.end }
    }

    fn claim(&self) -> Option<usize> {
        // Reading first spares an empty share's line from going round all the cores.
        let has_any = self.next.load(SeqCst) < self.end;
        has_any.then(|| self.next.fetch_add(1, SeqCst)).filter(|&task| task < self.end)
    }
}

struct TaskSet {
    work: *const TaskFn,
    shares: Vec<Share>,
    tasks: usize,
    seats: AtomicUsize,
    done: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `work` points to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for TaskSet {}
// SAFETY: as for `Send`.
unsafe impl Sync for TaskSet {}

impl TaskSet {
    /// # Safety
    /// [`Self::finish`] is called before `work` goes.
    unsafe fn new(tasks: usize, work: &(dyn Fn(usize) + Sync)) -> Arc<Self> {
        let shares = Split::new(tasks, threads());
        Arc::new(Self {
            // SAFETY: only the lifetime changes. `work` is called for claimed tasks alone, and
            // `finish` waits for all of them, whether or not one panics.
            work: unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), *const TaskFn>(work) },
            shares: (0..shares.parts).map(|part| Share::new(shares.range(part))).collect(),
            tasks,
            seats: AtomicUsize::new(1),
            done: AtomicUsize::new(0),
            panic: Mutex::new(None),
        })
    }

    /// Works on it with this thread's helpers until all is done.
    fn finish(self: &Arc<Self>) {
        TEAM.with(|team| team.post(self));
        self.run(0, usize::MAX);
        while self.done.load(SeqCst) < self.tasks {
            pause(|| self.done.load(SeqCst) == self.tasks);
        }
        if let Some(panic) = lock(&self.panic).take() {
            resume_unwind(panic);
        }
    }

    /// Works through the share of `seat`, then through what is left of the others, for at `most` so
    /// many tasks. Returns whether there were any.
    fn run(&self, seat: usize, most: usize) -> bool {
        let was_inside = INSIDE_TASK.replace(true);
        let claims = (0..self.shares.len()).flat_map(|turn| {
            std::iter::from_fn(move || self.shares[(seat + turn) % self.shares.len()].claim())
        });
        let mut finished = 0;
        for task in claims.take(most) {
            // SAFETY: `finish` cannot return before this task is counted as done.
            let work = unsafe { &*self.work };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(task))) {
                *lock(&self.panic) = Some(panic);
            }
            finished += 1;
        }
        self.done.fetch_add(finished, SeqCst);
        INSIDE_TASK.set(was_inside);
        finished > 0
    }
}

/// The helpers of one calling thread.
#[derive(Default)]
struct Team {
    set: Mutex<Option<Arc<TaskSet>>>,
    /// What they do when they have nothing else.
    behind: Mutex<Option<Arc<TaskSet>>>,
    posted: AtomicUsize,
    helpers: AtomicUsize,
}

impl Team {
    fn post(self: &Arc<Self>, set: &Arc<TaskSet>) {
        *lock(&self.set) = Some(set.clone());
        self.posted.fetch_add(1, SeqCst);
        for _ in self.helpers.load(SeqCst) + 1..set.shares.len() {
            self.helpers.fetch_add(1, SeqCst);
            let team = self.clone();
            rayon::spawn(move || team.help());
        }
    }

    fn help(&self) {
        loop {
            let seen = self.posted.load(SeqCst);
            let set = lock(&self.set).clone();
            if let Some(set) = set {
                set.run(set.seats.fetch_add(1, SeqCst), usize::MAX);
            }
            let has_news = || self.posted.load(SeqCst) != seen;
            let behind = lock(&self.behind).clone();
            while !has_news() && behind.as_ref().is_some_and(|set| set.run(0, 1)) {}
            let idle = Instant::now();
            while !has_news() && idle.elapsed() < LINGER {
                pause(has_news);
            }
            if !has_news() {
                self.helpers.fetch_sub(1, SeqCst);
                // A task set posted just now still counted on this helper.
                if !has_news() {
                    return;
                }
                self.helpers.fetch_add(1, SeqCst);
            }
        }
    }
}

/// Spins briefly, then offers the core to any thread that has real work.
fn pause(is_over: impl Fn() -> bool) {
    for _ in 0..200 {
        if is_over() {
            return;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
}
