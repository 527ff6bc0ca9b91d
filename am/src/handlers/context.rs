//! What a handler can do: send on, reply now or later, and reach its rank's memory.

use std::marker::PhantomData;
use std::sync::Arc;

use amlink_engine::buffer::Segments;
use amlink_engine::completion::Notifier;
use amlink_engine::completion::replies::encode_failure;
use amlink_engine::error::{foreign_handle, no_such_rank};
use amlink_engine::outbox::Outbox;
use amlink_engine::record::{ANSWERED, FAILED, Payload, Tag};
use bytemuck::Pod;

use super::continuation::Continuations;
use super::handle::{Handler, Name, SliceHandler};
use super::message::{Message, Slice};
use super::sealed::Sealed;
use crate::{Error, Result};

/// A handler's view of its rank.
///
/// Its sends never wait: what finds no room is kept, in order, and goes out later. A send that cannot succeed ends the job with a
/// message that says why.
///
/// ```
/// amlink_am::run(|rank| {
///     let total = rank.state(0)?;
///     let add = rank.handler(total, |total, x: usize, _cx| *total += x)?;
///     let forward = rank.handler((), move |(), x: usize, cx| cx.send(add, 0, x))?;
///     rank.send(forward, rank.ranks() - 1, 1)?;
///     let total = rank.quiesce_with(total, |total| *total)?;
///     assert_eq!(total, if rank.id() == 0 { rank.ranks() } else { 0 });
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
pub struct Context<'a> {
    outbox: &'a mut Outbox,
    pub(crate) segments: &'a Segments,
    notifier: &'a Arc<Notifier>,
    pub(super) continuations: &'a mut Continuations,
    sender: usize,
    /// The caller's ticket, while a reply is still owed.
    pub(super) ticket: Option<u32>,
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub(crate) fn new(
        (outbox, segments, notifier): (&'a mut Outbox, &'a Segments, &'a Arc<Notifier>),
        continuations: &'a mut Continuations,
        sender: usize,
        ticket: Option<u32>,
    ) -> Self {
        Self { outbox, segments, notifier, continuations, sender, ticket }
    }

    /// A copy that the compiler can keep in registers, and knows to owe no reply.
    #[inline(always)]
    pub(crate) fn one_way(&mut self) -> Context<'_> {
        Context::new((self.outbox, self.segments, self.notifier), self.continuations, self.sender, None)
    }

    /// The rank that sent this message.
    #[inline]
    pub fn sender(&self) -> usize {
        self.sender
    }

    /// The rank that runs this handler.
    #[inline]
    pub fn id(&self) -> usize {
        self.outbox.job.rank
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.outbox.job.ranks
    }

    /// Sends a one-way message.
    #[inline(always)]
    pub fn send<M: Message, R>(&mut self, handler: Handler<M, R>, to: usize, message: M) {
        self.note_forwarding(to);
        self.post_value(handler.name.key, to, handler.name.send(), message);
    }

    #[inline(always)]
    pub(super) fn note_forwarding(&mut self, to: usize) {
        if to != self.sender {
            self.outbox.forwarded_to = Some(to);
        }
    }

    /// Sends a one-way message with a slice.
    #[inline(always)]
    pub fn send_slice<M: Pod, X: Slice + ?Sized, R>(
        &mut self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
    ) {
        let Name { key, .. } = handler.name;
        self.note_forwarding(to);
        self.post(key, to, handler.name.send(), Ok(Payload::with_head(&message, items.bytes())));
    }

    /// Takes over the duty to reply. Return the result from the handler, in place of a value.
    ///
    /// `keep` gets the [`Reply`], to answer at once or to store in state. If the message was sent one way, the
    /// answer goes nowhere.
    pub fn defer<R: Message>(&mut self, keep: impl FnOnce(Reply<R>, &mut Self)) -> Deferred<R> {
        let (notifier, caller, ticket) = (self.notifier.clone(), self.sender, self.ticket.take());
        keep(Reply { notifier, caller, ticket, _type: PhantomData }, self);
        Deferred(PhantomData)
    }

    /// Answers a call that was deferred.
    pub fn reply<R: Message>(&mut self, mut reply: Reply<R>, value: R) {
        if let Some((key, caller, tag)) = reply.address() {
            self.post_value(key, caller, tag, value);
            reply.answered();
        }
    }

    /// Fails a call that was deferred. Its caller gets the error's kind and message. If the message was sent one way, the error
    /// ends the job.
    pub fn reply_error<R>(&mut self, mut reply: Reply<R>, error: Error) {
        match reply.ticket {
            _ if reply.notifier.job.key != self.outbox.job.key => self.cannot_send(&foreign_handle("reply")),
            Some(ticket) => self.post_failure(reply.caller, ticket, &error),
            None => _ = self.outbox.job.fail(error.kind(), &format!("failed in a handler: {error}")),
        }
        reply.answered();
    }

    #[inline]
    pub(crate) fn reply_with_bytes(&mut self, bytes: &[u8]) {
        if let Some(ticket) = self.ticket.take() {
            self.post(
                self.outbox.job.key,
                self.sender,
                Tag::reply(ANSWERED, ticket),
                Ok(Payload::body(bytes)),
            );
        }
    }

    #[cold]
    pub(super) fn post_failure(&mut self, caller: usize, ticket: u32, error: &Error) {
        self.post(
            self.outbox.job.key,
            caller,
            Tag::reply(FAILED, ticket),
            Ok(Payload::body(&encode_failure(error))),
        );
    }

    #[inline(always)]
    pub(super) fn post_value(&mut self, key: u32, to: usize, tag: Tag, message: impl Message) {
        match message.encode() {
            Ok(bytes) => self.post(key, to, tag, Ok(Payload::body(&bytes))),
            Err(error) => self.post(key, to, tag, Err(error)),
        }
    }

    #[inline(always)]
    pub(super) fn post(&mut self, key: u32, to: usize, tag: Tag, payload: Result<Payload<'_>>) {
        let payload = match &*self.outbox.job {
            job if key != job.key => Err(foreign_handle("handler or reply")),
            job if to >= job.ranks => Err(no_such_rank(to, job.ranks)),
            _ => payload,
        };
        if let Err(error) = payload.and_then(|payload| self.outbox.send(to, tag, payload)) {
            self.cannot_send(&error);
        }
    }

    #[cold]
    pub(super) fn cannot_send(&self, error: &Error) {
        self.outbox.job.fail(error.kind(), &format!("failed to send from a handler: {error}"));
    }

    #[cold]
    pub(crate) fn cannot_run(&self, handler: &str, error: &Error) {
        let cause = format!("cannot run {handler} for rank {}: {error}", self.sender);
        self.outbox.job.fail(error.kind(), &cause);
    }

    #[inline(always)]
    pub(crate) fn is_congested(&self) -> bool {
        self.outbox.is_congested()
    }

    /// Whether no further handler should run now.
    #[inline(always)]
    pub(super) fn must_pause(&self) -> bool {
        self.is_congested() | self.outbox.status().has_failed()
    }
}

/// The duty to answer one call. Pass it to [`Context::reply`] or [`Rank::reply`](crate::Rank::reply).
///
/// Holding it does not delay quiescence. Dropping it fails the call with [`NoReply`](crate::ErrorKind::NoReply).
/// If another thread is to drop it while every rank waits, that thread needs a
/// [`ThreadHandle`](crate::ThreadHandle), or the wait is reported as a deadlock.
pub struct Reply<R> {
    notifier: Arc<Notifier>,
    caller: usize,
    ticket: Option<u32>,
    _type: PhantomData<fn(R)>,
}

impl<R> Reply<R> {
    /// The rank that waits for it.
    pub fn caller(&self) -> usize {
        self.caller
    }

    /// The key of the rank that owes it, the caller and the tag, unless the message was sent one way.
    pub(crate) fn address(&self) -> Option<(u32, usize, Tag)> {
        Some((self.notifier.job.key, self.caller, Tag::reply(ANSWERED, self.ticket?)))
    }

    pub(crate) fn answered(&mut self) {
        self.ticket = None;
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.notifier.drop_reply(self.caller, ticket);
        }
    }
}

impl<R> std::fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reply").field("caller", &self.caller).finish_non_exhaustive()
    }
}

/// What a handler returns after [`Context::defer`].
#[derive(Debug)]
#[must_use = "return it from the handler"]
pub struct Deferred<R>(PhantomData<fn(R)>);

/// What a handler can return: its reply, which is `()` for most, or [`Deferred`].
#[diagnostic::on_unimplemented(
    message = "a handler cannot reply with `{Self}`",
    note = "end the handler with a semicolon, or return plain data, a `Serde` or an `Items`",
    note = "to return a `Result`, register the handler with `try_handler`"
)]
pub trait Outcome: Sealed<Deferred<()>> + 'static {
    /// What the caller gets.
    type Reply: Message;
    #[doc(hidden)]
    fn deliver(self, cx: &mut Context<'_>);
}

impl<R: Message> Sealed<Deferred<()>> for R {}
#[diagnostic::do_not_recommend]
impl<R: Message> Outcome for R {
    type Reply = R;

    #[inline(always)]
    fn deliver(self, cx: &mut Context<'_>) {
        if let Some(ticket) = cx.ticket.take() {
            cx.post_value(cx.outbox.job.key, cx.sender, Tag::reply(ANSWERED, ticket), self);
        }
    }
}

impl<R> Sealed<Deferred<()>> for Deferred<R> {}
impl<R: Message> Outcome for Deferred<R> {
    type Reply = R;

    #[inline(always)]
    fn deliver(self, cx: &mut Context<'_>) {
        // Only a `Deferred` kept from an earlier message leaves a ticket here.
        if let Some(ticket) = cx.ticket.take() {
            cx.notifier.drop_reply(cx.sender, ticket);
        }
    }
}
