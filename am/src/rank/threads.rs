//! Sending from a rank's other threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amlink_engine::error::{foreign_handle, would_wait};
use amlink_engine::locks::lock;
use amlink_engine::progress::shared::SharedState;
use amlink_engine::progress::step::InHandler;
use amlink_engine::record::{Payload, Tag};
use bytemuck::Pod;

use super::Rank;
use crate::handlers::message::{Message, Slice};
use crate::{Error, ErrorKind, Handler, Result, SliceHandler};

/// Lets any thread send on a rank's behalf. All of a rank's handles share one lane, under a lock.
///
/// While one exists, no deadlock is reported.
#[derive(Clone)]
pub struct ThreadHandle {
    shared: Arc<SharedState>,
    _counted: Arc<()>,
}

impl Rank {
    /// A handle for this rank's other threads. Quiescence covers every send on it that returned before.
    pub fn thread_handle(&self) -> ThreadHandle {
        ThreadHandle { shared: self.worker().shared.clone(), _counted: self.worker().shared.handles.clone() }
    }
}

impl ThreadHandle {
    /// The rank's number.
    pub fn id(&self) -> usize {
        self.shared.job.rank
    }

    /// The number of ranks in the job.
    pub fn ranks(&self) -> usize {
        self.shared.job.ranks
    }

    /// As [`Rank::send`].
    ///
    /// # Errors
    /// Also [`ErrorKind::Stale`] once the rank is finishing, and [`ErrorKind::WouldWait`] in a handler or a borrow.
    #[inline]
    #[track_caller]
    pub fn send<M: Message, R>(&self, handler: Handler<M, R>, to: usize, message: M) -> Result<()> {
        self.post(handler.name.key, to, handler.name.send(), Payload::body(&message.encode()?))
    }

    /// As [`Rank::send_slice`].
    ///
    /// # Errors
    /// As [`ThreadHandle::send`].
    #[inline]
    #[track_caller]
    pub fn send_slice<M: Pod, X: Slice + ?Sized, R>(
        &self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
    ) -> Result<()> {
        let payload = Payload { head: bytemuck::bytes_of(&message), body: items.bytes() };
        self.post(handler.name.key, to, handler.name.send(), payload)
    }

    #[inline]
    #[track_caller]
    fn post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        let shared = &*self.shared;
        if InHandler::now() {
            return Err(would_wait("a thread handle's `send`"));
        }
        if key != shared.job.key {
            return Err(foreign_handle("handler"));
        }
        let lane = lock(&shared.threads);
        // The last round of quiescence takes this lock after the flag is set, so it counts every send that gets past here.
        if shared.closed.load(Relaxed) {
            shared.job.check()?;
            return Err(Error::new(ErrorKind::Stale, "this thread handle's rank has finished"));
        }
        if lane.push(to, tag, payload) { Ok(()) } else { lane.send(shared, to, tag, payload) }
    }
}

impl std::fmt::Debug for ThreadHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}
