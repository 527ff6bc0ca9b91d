//! Requests whose work the program does itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};

use amlink_am::internal::worker;
use amlink_am::{Rank, ThreadHandle};
use amlink_engine::locks::lock;
use amlink_engine::progress::step::Engine;

use super::pending::PendingOperation;
use super::raw::RawRequest;
use super::{Request, Scope};
use crate::{Result, Status};

/// What a request and its promise share.
#[derive(Default)]
pub struct GeneralisedState {
    pub status: OnceLock<Status>,
    pub is_cancelled: AtomicBool,
    /// Of the task that awaits the request. The status is set before this is taken, and read after it is set.
    task: Mutex<Option<Waker>>,
}

impl PendingOperation for Arc<GeneralisedState> {
    fn settle(&mut self, _: &mut Engine) -> Option<Result<Status>> {
        self.status.get().copied().map(Ok)
    }

    fn poll(&self, _: &mut Engine, waker: &Waker) -> Poll<()> {
        *lock(&self.task) = Some(waker.clone());
        if self.status.get().is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn cancel(&self) -> bool {
        self.is_cancelled.store(true, Relaxed);
        true
    }
}

/// Ends a generalised request, from any thread. Dropping it ends the request as cancelled.
///
/// While one exists, no deadlock is reported.
#[doc(alias("MPI_Grequest_complete"))]
pub struct Promise {
    generalised: Arc<GeneralisedState>,
    /// It makes the rank's wait look again.
    waker: Waker,
    _rank: ThreadHandle,
}

impl<'s> Scope<'s, '_> {
    /// A request that ends when its promise says so, and can be waited for together with any others.
    pub fn generalised_request(self) -> (Request<'s>, Promise) {
        let (promise, state) = Promise::new(self.rank);
        (Request { raw: RawRequest::of_operation(self.rank, state), items: None }, promise)
    }
}

impl Promise {
    /// A promise, and what its request looks at.
    pub(crate) fn new(rank: &Rank) -> (Self, Arc<GeneralisedState>) {
        let (state, waker) =
            (Arc::<GeneralisedState>::default(), worker(rank).shared.notifier.clone().into());
        (Self { generalised: state.clone(), waker, _rank: rank.thread_handle() }, state)
    }

    /// Ends the request, with a status that counts these bytes.
    pub fn complete(self, bytes: usize) {
        self.generalised.status.get_or_init(|| Status::of_bytes(bytes));
    }

    /// Whether the request has been cancelled or dropped. To agree to that, drop this.
    pub fn is_cancelled(&self) -> bool {
        self.generalised.is_cancelled.load(Relaxed)
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.generalised.status.get_or_init(|| Status { cancelled: true, ..Status::EMPTY });
        self.waker.wake_by_ref();
        let task = lock(&self.generalised.task).take();
        task.into_iter().for_each(Waker::wake);
    }
}

impl std::fmt::Debug for Promise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Promise").field("is_cancelled", &self.is_cancelled()).finish_non_exhaustive()
    }
}
