//! How a thread that does not hold the engine makes the next step count as work.

use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex};
use std::task::Wake;

use crate::job::context::JobContext;
use crate::locks::lock;

/// As a [`Wake`], it makes the rank's waits look again. It holds nothing of the user's, so a user's value may hold it.
pub struct Notifier {
    pub job: Arc<JobContext>,
    /// This flag is set with release and taken with acquire, so the step sees what the notifying thread did before.
    is_set: AtomicBool,
    /// The callers whose replies were dropped, with their tickets.
    dropped: Mutex<Vec<(usize, u32)>>,
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}

impl Notifier {
    pub(crate) fn new(job: Arc<JobContext>) -> Arc<Self> {
        Arc::new(Self { job, is_set: AtomicBool::new(false), dropped: Mutex::default() })
    }

    fn notify(&self) {
        self.is_set.store(true, Release);
        fence(SeqCst);
        self.job.hand_over_backlog();
    }

    /// Has the next step tell `caller` that its call will get no reply.
    pub fn drop_reply(&self, caller: usize, ticket: u32) {
        lock(&self.dropped).push((caller, ticket));
        self.notify();
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    /// Clears the notification, and returns the dropped replies.
    pub(crate) fn take(&self) -> Vec<(usize, u32)> {
        self.is_set.swap(false, Acquire);
        std::mem::take(&mut lock(&self.dropped))
    }
}
