//! What a rank's other threads can do.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amlink_engine::error::{foreign_handle, would_wait};
use amlink_engine::progress::shared::SharedState;
use amlink_engine::progress::step::InHandler;
use amlink_engine::record::{Payload, Tag, kind};
use amlink_engine::rma::atomic::COMPARE_SWAP;
use amlink_engine::rma::checked::{Action, start_for_thread};
use bytemuck::Pod;

use super::Rank;
#[cfg(doc)]
use crate::ErrorKind;
use crate::handlers::handle::Name;
use crate::handlers::message::{Message, Slice};
use crate::memory::atomic::action;
use crate::{Atomic, AtomicOp, GlobalPtr, Handler, Result, SliceHandler, ThreadFuture, TrySendError};

/// Lets any thread send, call and reach remote memory on a rank's behalf.
///
/// All of a rank's handles share one lane, so what one thread starts towards one rank runs there in order. Only `send` and
/// `send_slice` can wait. While a handle or one of its futures exists, no deadlock is reported.
///
/// ```
/// amlink_am::run(|rank| {
///     let square = rank.handler((), |(), x: u64, _cx| x * x)?;
///     let handle = rank.thread_handle();
///     let thread = std::thread::spawn(move || handle.call(square, 0, 12)?.wait());
///     assert_eq!(thread.join().unwrap()?, 144);
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
///
/// # Errors
///
/// Each method has the errors of the rank's own, and [`ErrorKind::Stale`] once the rank is finishing.
#[derive(Clone)]
pub struct ThreadHandle(Arc<Inner>);

struct Inner {
    shared: Arc<SharedState>,
    _counted: Arc<()>,
}

impl Rank {
    /// A handle for this rank's other threads. Quiescence covers everything that was started on it before.
    pub fn thread_handle(&self) -> ThreadHandle {
        let shared = self.worker().shared.clone();
        shared.threads.has_been_used.store(true, Relaxed);
        ThreadHandle(Arc::new(Inner { _counted: shared.threads.handles.clone(), shared }))
    }
}

impl ThreadHandle {
    #[inline(always)]
    pub(crate) fn shared(&self) -> &SharedState {
        &self.0.shared
    }

    /// The rank's number.
    pub fn id(&self) -> usize {
        self.shared().job.rank
    }

    /// The number of ranks in the job.
    pub fn ranks(&self) -> usize {
        self.shared().job.ranks
    }

    /// As [`Rank::send`]. It blocks the thread while the way is full, so a task should use [`ThreadHandle::try_send`] or a call.
    ///
    /// # Errors
    /// Also [`ErrorKind::WouldWait`] in a handler or a borrow.
    #[inline]
    #[track_caller]
    pub fn send<M: Message, R>(&self, handler: Handler<M, R>, to: usize, message: M) -> Result<()> {
        self.post(handler.name, to, Payload::body(&message.encode()?))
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
        self.post(handler.name, to, Payload::with_head(&message, items.bytes()))
    }

    /// As [`Rank::try_send`]. It also gives the message back while another thread is using the lane.
    pub fn try_send<M: Message, R>(
        &self,
        handler: Handler<M, R>,
        to: usize,
        message: M,
    ) -> Result<(), TrySendError<M>> {
        let send = |bytes: M::Bytes<'_>| {
            self.shared().try_send_for_thread(to, handler.name.send(), Payload::body(&bytes))
        };
        let sent = self.check(handler.name).and_then(|()| send(message.encode()?));
        TrySendError::unless(sent, message)
    }

    /// As [`Rank::call`]. If the way is full, the message waits in this rank's memory and the thread goes on.
    pub fn call<M: Message, R: Message>(
        &self,
        handler: Handler<M, R>,
        to: usize,
        message: M,
    ) -> Result<ThreadFuture<R>> {
        self.start_call(handler.name, to, Payload::body(&message.encode()?))
    }

    /// [`ThreadHandle::call`] with a slice of any length.
    pub fn call_slice<M: Pod, X: Slice + ?Sized, R: Message>(
        &self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
    ) -> Result<ThreadFuture<R>> {
        self.start_call(handler.name, to, Payload::with_head(&message, items.bytes()))
    }

    #[inline]
    fn check(&self, handler: Name) -> Result<()> {
        if handler.key == self.shared().job.key { Ok(()) } else { Err(foreign_handle("handler")) }
    }

    #[inline]
    #[track_caller]
    fn post(&self, handler: Name, to: usize, payload: Payload<'_>) -> Result<()> {
        if InHandler::now() {
            return Err(would_wait("a thread handle's `send`"));
        }
        self.check(handler)?;
        self.shared().send_for_thread(to, handler.send(), payload)
    }

    fn start_call<R: Message>(
        &self,
        handler: Name,
        to: usize,
        payload: Payload<'_>,
    ) -> Result<ThreadFuture<R>> {
        self.check(handler)?;
        let ticket = self.shared().call_for_thread(to, |ticket, send| {
            send(Tag::new(kind::THREAD_CALL, handler.id, ticket), payload)
        })?;
        Ok(ThreadFuture::new(self, ticket, to, R::decode))
    }
}

/// # Remote memory
///
/// These always go through the owner's handlers, which check them. So a bad pointer, or an array that is freed or lent, is the
/// future's error. An access is complete when its future is, and [`Rank::complete`] does not wait for it.
impl ThreadHandle {
    fn access<T, R>(
        &self,
        ptr: GlobalPtr<T>,
        count: usize,
        action: Action<'_>,
        read: fn(&[u8]) -> Result<R>,
    ) -> Result<ThreadFuture<R>> {
        let ticket = start_for_thread(self.shared(), ptr.address().target(count), action)?;
        Ok(ThreadFuture::new(self, ticket, ptr.rank(), read))
    }

    /// Reads a value.
    pub fn get<T: Pod>(&self, from: GlobalPtr<T>) -> Result<ThreadFuture<T>> {
        self.access(from, 1, Action::Get, T::decode)
    }

    /// Reads `len` consecutive elements at one rank.
    pub fn get_slice<T: Pod>(&self, from: GlobalPtr<T>, len: usize) -> Result<ThreadFuture<Vec<T>>> {
        self.access(from, len, Action::Get, |bytes| Ok(bytemuck::pod_collect_to_vec(bytes)))
    }

    /// Writes a value.
    pub fn put<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<ThreadFuture<()>> {
        self.put_slice(to, &[value])
    }

    /// Writes consecutive elements at one rank. `items` may be used again as soon as this returns.
    pub fn put_slice<T: Pod>(&self, to: GlobalPtr<T>, items: &[T]) -> Result<ThreadFuture<()>> {
        self.access(to, items.len(), Action::Put(bytemuck::cast_slice(items)), |_| Ok(()))
    }

    /// As [`Rank::fetch_update`].
    pub fn fetch_update<T: Atomic>(
        &self,
        ptr: GlobalPtr<T>,
        op: AtomicOp,
        operand: T,
    ) -> Result<ThreadFuture<T>> {
        self.access(ptr, 1, action(op as u32, operand, operand), |word| u64::decode(word).map(T::from_word))
    }

    /// As [`Rank::compare_swap`].
    pub fn compare_swap<T: Atomic>(&self, ptr: GlobalPtr<T>, expected: T, new: T) -> Result<ThreadFuture<T>> {
        self.access(ptr, 1, action(COMPARE_SWAP, new, expected), |word| u64::decode(word).map(T::from_word))
    }
}

impl std::fmt::Debug for ThreadHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}
