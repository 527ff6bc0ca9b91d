//! Learning that an operation has ended. Calls, gets, atomics, transfers and collectives all keep a [`Completion`].

mod notifier;
pub mod replies;
pub mod thread_replies;

use std::task::{Poll, Waker};

pub use notifier::Notifier;

/// Whether an operation has ended, and who is to be told. It is kept with its operation, under the engine's lock.
///
/// A blocking wait needs no waker, because it looks again after every step that did work.
#[derive(Default)]
pub struct Completion {
    is_complete: bool,
    /// Nobody will collect the result, so the operation is freed when it ends.
    is_detached: bool,
    waker: Option<Waker>,
}

impl Completion {
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Ends the operation. Returns true if the caller must now free it.
    #[inline(always)]
    pub(crate) fn complete(&mut self) -> bool {
        self.is_complete = true;
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
        self.is_detached
    }

    /// Says that nobody will collect the result. Returns true if the caller must now free the operation.
    #[inline]
    pub(crate) fn detach(&mut self) -> bool {
        self.is_detached = true;
        self.is_complete
    }

    /// If the operation has not ended, the step that ends it will wake `waker`, which must not use the engine.
    pub fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.waker = (!self.is_complete).then(|| waker.clone());
        if self.is_complete { Poll::Ready(()) } else { Poll::Pending }
    }
}
