//! Calls: messages whose handler's result comes back.

use super::Rank;
use crate::handlers::message::{Message, Slice};
use crate::progress::engine::InHandler;
use crate::progress::record::{Kind, MAX_CALLS, Payload, Tag};
use crate::progress::wait::{Role, Wait};
use crate::{Error, ErrorKind, Handler, Result, SliceHandler};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

/// The numbers by which replies find their calls.
#[derive(Default)]
pub struct Tickets {
    free: Vec<u32>,
    issued: u32,
    /// Calls that nobody waits for. Each ticket is free again once its reply has come.
    abandoned: Vec<u32>,
    /// The length at which `abandoned` is next searched. Doubling it keeps the cost linear.
    sweep_at: usize,
}

/// A call whose reply has not been collected. Dropping it discards the reply; the handler still runs.
#[must_use = "wait for the reply, or use `send`"]
#[derive(Debug)]
pub struct Pending<'r, R> {
    rank: &'r Rank,
    ticket: u32,
    peer: u32,
    _type: PhantomData<fn() -> R>,
}

impl Rank {
    /// Sends a message, and returns a handle on the handler's reply. Many calls can be outstanding.
    ///
    /// # Errors
    /// As [`Rank::send`]; and [`ErrorKind::Limit`] with 2²⁴ calls outstanding.
    #[inline(always)]
    #[track_caller]
    pub fn call<M: Message, R: Message>(
        &self,
        handler: Handler<M, R>,
        to: usize,
        message: M,
    ) -> Result<Pending<'_, R>> {
        let ticket = self.ticket()?;
        let sent =
            self.post_value(handler.name.key, to, Tag::new(Kind::Call, handler.name.id, ticket), message);
        self.pending(sent, ticket, to)
    }

    /// [`Rank::call`] with a slice of any length.
    ///
    /// # Errors
    /// As [`Rank::call`].
    #[inline]
    #[track_caller]
    pub fn call_slice<M: Pod, X: Slice + ?Sized, R: Message>(
        &self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
    ) -> Result<Pending<'_, R>> {
        let payload = Payload { head: bytemuck::bytes_of(&message), body: items.bytes() };
        self.request(handler.name.key, to, Kind::Call, handler.name.id, payload)
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn request<R>(
        &self,
        key: u32,
        to: usize,
        kind: Kind,
        target: u32,
        payload: Payload<'_>,
    ) -> Result<Pending<'_, R>> {
        let ticket = self.ticket()?;
        self.pending(self.post(key, to, Tag::new(kind, target, ticket), payload), ticket, to)
    }

    #[inline(always)]
    fn pending<R>(&self, sent: Result<()>, ticket: u32, to: usize) -> Result<Pending<'_, R>> {
        sent.inspect_err(|_| self.tickets.borrow_mut().free.push(ticket))?;
        Ok(Pending::of_ticket(self, ticket, to))
    }

    #[inline(always)]
    fn ticket(&self) -> Result<u32> {
        let free = self.tickets.borrow_mut().free.pop();
        free.map_or_else(|| self.new_ticket(), Ok)
    }

    #[cold]
    fn new_ticket(&self) -> Result<u32> {
        let Tickets { free, issued, abandoned, sweep_at } = &mut *self.tickets.borrow_mut();
        if abandoned.len() > *sweep_at && !InHandler::now() {
            let replies = &mut self.hub.engine().targets.replies;
            free.extend(abandoned.extract_if(.., |&mut ticket| replies.take(ticket, |_| ()).is_some()));
            *sweep_at = 2 * abandoned.len() + 64;
        }
        if let Some(ticket) = free.pop() {
            return Ok(ticket);
        }
        if *issued as usize == MAX_CALLS {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("{MAX_CALLS} calls and gets are outstanding, which is the limit"),
            ));
        }
        *issued += 1;
        Ok(*issued - 1)
    }
}

impl<R: Message> Pending<'_, R> {
    /// Waits for the reply.
    ///
    /// # Errors
    /// [`ErrorKind::NoReply`] if the handler dropped its [`Reply`](crate::Reply); [`ErrorKind::Encoding`] if serde
    /// refuses the reply.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        self.wait_with(R::decode)
    }
}

impl<'r, R> Pending<'r, R> {
    pub(crate) fn into_ticket(self) -> u32 {
        std::mem::ManuallyDrop::new(self).ticket
    }

    #[inline(always)]
    pub(crate) fn of_ticket(rank: &'r Rank, ticket: u32, peer: usize) -> Self {
        Self { rank, ticket, peer: peer as u32, _type: PhantomData }
    }

    /// Polls once, and returns whether the reply is here, so that [`Pending::wait`] would not wait.
    pub fn test(&self) -> Result<bool> {
        self.rank.may_wait("testing for a reply")?;
        self.rank.hub.poll(Role::Rank);
        Ok(self.rank.hub.engine().targets.replies.has(self.ticket))
    }

    /// Waits at most `limit`, and returns whether the reply is here. The call stays outstanding either way.
    #[track_caller]
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        self.rank.may_wait("waiting for a reply")?;
        let start = Instant::now();
        self.rank.hub.poll(Role::Rank);
        self.rank.hub.wait(Wait { timed: true, ..Wait::on("a reply", self.peer as usize) }, |waiter| {
            if waiter.engine().is_some_and(|engine| engine.targets.replies.has(self.ticket)) {
                return Ok(Some(true));
            }
            let left = limit.saturating_sub(start.elapsed());
            waiter.look_again_within(left);
            Ok(left.is_zero().then_some(false))
        })
    }

    #[inline]
    #[track_caller]
    pub(crate) fn wait_with<T>(self, mut read: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
        let (rank, ticket, peer) = (self.rank, self.ticket, self.peer as usize);
        rank.may_wait("waiting for a reply")?;
        let dropped =
            || Err(Error::new(ErrorKind::NoReply, format!("the handler at rank {peer} dropped its reply")));
        let reply = rank.hub.wait(Wait::on("a reply", peer), |waiter| {
            let replies = waiter.engine().map(|engine| &mut engine.targets.replies);
            Ok(replies
                .and_then(|replies| replies.take(ticket, |bytes| bytes.map_or_else(dropped, &mut read))))
        })?;
        std::mem::forget(self);
        rank.tickets.borrow_mut().free.push(ticket);
        reply
    }
}

impl<R> Drop for Pending<'_, R> {
    fn drop(&mut self) {
        self.rank.tickets.borrow_mut().abandoned.push(self.ticket);
    }
}
