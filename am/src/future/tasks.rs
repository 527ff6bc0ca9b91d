//! Sets of local tasks. Each task has its own waker, so only those that can go on are polled.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use amlink_engine::locks::lock;
use amlink_engine::progress::worker::Worker;

use crate::{Rank, Result};

/// The slots whose tasks have been woken, and who waits for the set.
#[derive(Default)]
struct Woken {
    slots: VecDeque<usize>,
    waiter: Option<Waker>,
}

struct TaskWaker {
    slot: usize,
    /// Both sides swap it, so the poll that follows sees what every waker did before.
    is_queued: AtomicBool,
    woken: Arc<Mutex<Woken>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, AcqRel) {
            let mut woken = lock(&self.woken);
            woken.slots.push_back(self.slot);
            let waiter = woken.waiter.take();
            drop(woken);
            waiter.into_iter().for_each(Waker::wake);
        }
    }
}

/// A slot and its waker serve one task after another. A late wake-up only costs the next a poll.
struct Slot<'a, T> {
    task: Option<Pin<Box<dyn Future<Output = Result<T>> + 'a>>>,
    number: usize,
    state: Arc<TaskWaker>,
    waker: Waker,
}

/// Tasks that run on the rank's own thread and each give a `T`: operations under way, or `async` blocks that await many in turn.
///
/// They run while the set is waited for or awaited, and a task that is waiting costs nothing. They may borrow local variables.
/// Dropping the set drops its tasks.
///
/// ```
/// amlink_am::run(|rank| {
///     let halve = rank.handler((), |(), x: u64, _cx| x / 2)?;
///     let mut tasks = rank.tasks();
///     for start in [8, 100] {
///         tasks.spawn(async move {
///             let half = rank.call(halve, 0, start)?.await?;
///             rank.call(halve, rank.ranks() - 1, half)?.await
///         });
///     }
///     assert_eq!(tasks.wait_all()?, [2, 25]);
///     rank.barrier()
/// })
/// .unwrap();
/// ```
#[doc(alias("when_all", "when_any", "JoinSet", "FuturesUnordered", "spawn_local"))]
pub struct Tasks<'a, T> {
    worker: &'a Worker,
    slots: Vec<Slot<'a, T>>,
    free: Vec<usize>,
    woken: Arc<Mutex<Woken>>,
    /// The slots that are to be polled next.
    due: VecDeque<usize>,
    /// The results that a wait for all has collected, until it returns them.
    ended: Vec<(usize, T)>,
    spawned: usize,
}

impl Rank {
    /// An empty set of tasks.
    pub fn tasks<T>(&self) -> Tasks<'_, T> {
        let (slots, free, woken, due, ended, spawned) = Default::default();
        Tasks { worker: self.worker(), slots, free, woken, due, ended, spawned }
    }
}

impl<'a, T> Tasks<'a, T> {
    /// Adds a task, and returns its number. The first has 0.
    pub fn spawn(&mut self, task: impl IntoFuture<Output = Result<T>, IntoFuture: 'a>) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            let state = Arc::new(TaskWaker {
                slot: self.slots.len(),
                is_queued: false.into(),
                woken: self.woken.clone(),
            });
            self.slots.push(Slot { task: None, number: 0, waker: state.clone().into(), state });
            self.slots.len() - 1
        });
        self.slots[slot].task = Some(Box::pin(task.into_future()));
        self.slots[slot].number = self.spawned;
        self.due.push_back(slot);
        self.spawned += 1;
        self.spawned - 1
    }

    /// The number of tasks whose results have not been returned.
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len() + self.ended.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Runs the tasks until one ends. It takes up those that have been woken only once, so a task that keeps waking itself cannot
    /// keep the executor from its other work.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<(usize, T)>>> {
        if self.free.len() == self.slots.len() {
            return Poll::Ready(Ok(None));
        }
        if self.due.is_empty() {
            std::mem::swap(&mut self.due, &mut lock(&self.woken).slots);
        }
        while let Some(index) = self.due.pop_front() {
            let Slot { task, number, state, waker } = &mut self.slots[index];
            state.is_queued.swap(false, AcqRel);
            if let Some(Poll::Ready(output)) =
                task.as_mut().map(|task| task.as_mut().poll(&mut Context::from_waker(waker)))
            {
                *task = None;
                self.free.push(index);
                return Poll::Ready(output.map(|value| Some((*number, value))));
            }
        }
        let mut woken = lock(&self.woken);
        if woken.slots.is_empty() {
            woken.waiter = Some(cx.waker().clone());
        } else {
            drop(woken);
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// The number and the result of the next task to end, or `None` if the set is empty.
    ///
    /// # Errors
    /// That of a task which fails. The other tasks stay in the set.
    pub async fn any(&mut self) -> Result<Option<(usize, T)>> {
        match self.ended.pop() {
            Some(ended) => Ok(Some(ended)),
            None => poll_fn(|cx| self.poll_next(cx)).await,
        }
    }

    /// The results of all the tasks, in the order of their numbers.
    ///
    /// # Errors
    /// As [`Tasks::any`]. The results so far stay in the set too.
    pub async fn all(&mut self) -> Result<Vec<T>> {
        while let Some(ended) = poll_fn(|cx| self.poll_next(cx)).await? {
            self.ended.push(ended);
        }
        self.ended.sort_unstable_by_key(|&(number, _)| number);
        Ok(self.ended.drain(..).map(|(_, value)| value).collect())
    }

    /// Waits for [`Tasks::any`].
    #[track_caller]
    pub fn wait_any(&mut self) -> Result<Option<(usize, T)>> {
        self.worker.block_on(self.any())
    }

    /// Waits for [`Tasks::all`].
    #[track_caller]
    pub fn wait_all(&mut self) -> Result<Vec<T>> {
        self.worker.block_on(self.all())
    }
}

impl<'a, T, F: IntoFuture<Output = Result<T>, IntoFuture: 'a>> Extend<F> for Tasks<'a, T> {
    fn extend<I: IntoIterator<Item = F>>(&mut self, tasks: I) {
        tasks.into_iter().for_each(|task| _ = self.spawn(task));
    }
}

impl<T> std::fmt::Debug for Tasks<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tasks").field("len", &self.len()).finish_non_exhaustive()
    }
}
