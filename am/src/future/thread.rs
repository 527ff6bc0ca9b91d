//! The futures of thread handles.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;

use amlink_engine::error::would_wait;
use amlink_engine::progress::step::InHandler;

use crate::{Result, ThreadHandle};

/// The reply to something that a [`ThreadHandle`] has started. Any executor can run it, on any thread.
///
/// Polling it never waits, and it gives an error if the job fails or its rank finishes. With [`Offload::Off`](crate::Offload::Off)
/// nothing else would receive the reply, so each poll runs the rank's handlers and asks to be polled again at once. Dropping it
/// discards the reply; the operation still happens.
#[must_use = "await it, or wait for it"]
pub struct ThreadFuture<T> {
    handle: ThreadHandle,
    /// Absent once it has given its result.
    ticket: Option<u32>,
    peer: usize,
    read: fn(&[u8]) -> Result<T>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> ThreadFuture<T> {
    pub(crate) fn new(handle: &ThreadHandle, ticket: u32, peer: usize, read: fn(&[u8]) -> Result<T>) -> Self {
        Self { handle: handle.clone(), ticket: Some(ticket), peer, read }
    }

    /// Blocks this thread until the result is here, for a thread that has no executor.
    ///
    /// # Errors
    /// Also [`ErrorKind::WouldWait`](crate::ErrorKind::WouldWait) in a handler or a borrow.
    pub fn wait(mut self) -> Result<T> {
        if InHandler::now() {
            return Err(would_wait("waiting for a reply"));
        }
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => std::thread::park(),
            }
        }
    }
}

impl<T> Future for ThreadFuture<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let ticket = self.ticket.take().expect("a future is not polled after its end");
        let poll = self.handle.shared().poll_for_thread((ticket, self.peer), cx.waker(), self.read);
        self.ticket = poll.is_pending().then_some(ticket);
        poll
    }
}

impl<T> Drop for ThreadFuture<T> {
    fn drop(&mut self) {
        self.ticket.inspect(|&ticket| self.handle.shared().detach_for_thread(ticket));
    }
}

impl<T> std::fmt::Debug for ThreadFuture<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadFuture").field("peer", &self.peer).finish_non_exhaustive()
    }
}
