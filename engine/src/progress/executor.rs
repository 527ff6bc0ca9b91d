//! Futures on the rank's own thread. The wait loop is their executor.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use super::step::Engine;
use super::wait::Wait;
use super::worker::Worker;
use crate::Result;
use crate::job::context::JobContext;

struct RankWaker {
    /// Both sides swap it, so the poll that follows sees what every waker did before.
    is_woken: AtomicBool,
    job: Arc<JobContext>,
}

impl Wake for RankWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, AcqRel) {
            self.job.wake([self.job.rank]);
        }
    }
}

impl RankWaker {
    fn take(&self) -> bool {
        self.is_woken.load(Relaxed) && self.is_woken.swap(false, AcqRel)
    }
}

/// Counts a call of [`Worker::block_on`], however that ends.
struct Running<'w>(&'w Worker);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.executors.update(|count| count - 1);
    }
}

impl Worker {
    /// Polls `future` whenever it has been woken, and waits in between.
    #[track_caller]
    pub fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.may_wait("waiting for a future")?;
        let state = Arc::new(RankWaker { is_woken: false.into(), job: self.shared.job.clone() });
        let (waker, mut future) = (Waker::from(state.clone()), pin!(future));
        self.executors.update(|count| count + 1);
        let _running = Running(self);
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            if state.take() {
                // A future that keeps waking itself would otherwise stop all progress.
                self.poll("waiting for a future")?;
            } else {
                self.wait(Wait::new("a future"), |_| Ok(state.take().then_some(())))?;
            }
        }
    }

    /// For a future whose event wakes no waker: offers the core, and asks to be polled again.
    pub fn poll_again(&self, waker: &Waker) -> Poll<()> {
        self.relax();
        waker.wake_by_ref();
        Poll::Pending
    }

    /// For a future: `look` says whether its operation has ended, and otherwise leaves `waker` with it.
    ///
    /// Another executor than ours would never run the step. So under one, each poll does that, and asks for the next at once.
    #[inline]
    pub fn poll_completion(
        &self,
        waker: &Waker,
        look: impl FnOnce(&mut Engine, &Waker) -> Result<Poll<()>>,
    ) -> Poll<Result<()>> {
        self.may_wait("waiting for a future")?;
        if self.executors.get() > 0 {
            return look(&mut self.engine(), waker)?.map(Ok);
        }
        if !self.poll("waiting for a future")? {
            self.relax();
        }
        let poll = look(&mut self.engine(), Waker::noop())?;
        poll.is_pending().then(|| waker.wake_by_ref());
        poll.map(Ok)
    }
}
