//! Calls: messages whose handler's result comes back.

use super::Rank;
use crate::handlers::message::{Message, Slice};
use crate::progress::engine::{Engine, InHandler};
use crate::progress::record::{Kind, MAX_CALLS, Payload, Tag};
use crate::progress::replies::Words;
use crate::progress::wait::Wait;
use crate::{Error, ErrorKind, Handler, Result, SliceHandler};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

/// The numbers by which replies find their calls.
#[derive(Default)]
pub struct Tickets {
    free: Vec<u32>,
    words: Words,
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
    /// The peer above the ticket. As one word, it and the rank travel in registers.
    name: u64,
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

    /// Sends a record that carries its ticket in front of one word, and returns the ticket.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn request_word(&self, to: usize, tag: Tag, word: u64) -> Result<u32> {
        let ticket = self.ticket()?;
        let sent = self.post_value(self.key.get(), to, tag, [ticket.into(), word]);
        self.pending::<()>(sent, ticket, to).map(Pending::into_ticket)
    }

    pub(crate) fn has_reply(&self, engine: &mut Engine, ticket: u32) -> bool {
        self.tickets.borrow_mut().words.has(&mut engine.targets.replies, ticket)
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
        let Tickets { free, words, abandoned, sweep_at } = &mut *self.tickets.borrow_mut();
        if (abandoned.len() > *sweep_at || words.0.len() == MAX_CALLS) && !InHandler::now() {
            let replies = &mut self.hub.engine().targets.replies;
            free.extend(
                abandoned.extract_if(.., |&mut ticket| words.take(replies, ticket, |_| ()).is_some()),
            );
            *sweep_at = 2 * abandoned.len() + 64;
        }
        if let Some(ticket) = free.pop() {
            return Ok(ticket);
        }
        if words.0.len() == MAX_CALLS {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("{MAX_CALLS} calls and gets are outstanding, which is the limit"),
            ));
        }
        words.0.push(None);
        Ok(words.0.len() as u32 - 1)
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
        // Decoding runs the user's serde code while the engine is held.
        self.wait_with(|bytes| (InHandler::enter(), R::decode(bytes)).1)
    }
}

impl<'r, R> Pending<'r, R> {
    pub(crate) fn into_ticket(self) -> u32 {
        std::mem::ManuallyDrop::new(self).ticket()
    }

    #[inline(always)]
    pub(crate) fn of_ticket(rank: &'r Rank, ticket: u32, peer: usize) -> Self {
        Self { rank, name: (peer as u64) << 32 | u64::from(ticket), _type: PhantomData }
    }

    #[inline(always)]
    fn ticket(&self) -> u32 {
        self.name as u32
    }

    #[inline(always)]
    fn peer(&self) -> usize {
        (self.name >> 32) as usize
    }

    /// Polls once, and returns whether the reply is here, so that [`Pending::wait`] would not wait.
    pub fn test(&self) -> Result<bool> {
        self.rank.may_wait("testing for a reply")?;
        self.rank.poll_once();
        Ok(self.rank.has_reply(&mut self.rank.hub.engine(), self.ticket()))
    }

    /// Waits at most `limit`, and returns whether the reply is here. The call stays outstanding either way.
    #[track_caller]
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        self.rank.may_wait("waiting for a reply")?;
        let start = Instant::now();
        self.rank.poll_once();
        self.rank.wait(Wait { timed: true, ..Wait::on("a reply", self.peer()) }, |waiter| {
            if waiter.engine().is_some_and(|engine| self.rank.has_reply(engine, self.ticket())) {
                return Ok(Some(true));
            }
            let left = limit.saturating_sub(start.elapsed());
            waiter.look_again_within(left);
            Ok(left.is_zero().then_some(false))
        })
    }

    /// The reply, if it is one word and is already on this thread's side. Otherwise the call comes back.
    #[inline(always)]
    pub(crate) fn word(self) -> Result<[u8; 8], Self> {
        let mut tickets = self.rank.tickets.borrow_mut();
        let Some(word) = tickets.words.take_word(self.ticket()) else {
            drop(tickets);
            return Err(self);
        };
        tickets.free.push(self.ticket());
        drop(tickets);
        std::mem::forget(self);
        Ok(word)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn wait_with<T>(self, mut read: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
        let (rank, ticket, peer) = (self.rank, self.ticket(), self.peer());
        rank.may_wait("waiting for a reply")?;
        let dropped =
            || Err(Error::new(ErrorKind::NoReply, format!("the handler at rank {peer} dropped its reply")));
        let reply = rank.wait(Wait::on("a reply", peer), |waiter| {
            let replies = waiter.engine().map(|engine| &mut engine.targets.replies);
            Ok(replies.and_then(|replies| {
                rank.tickets
                    .borrow_mut()
                    .words
                    .take(replies, ticket, |bytes| bytes.map_or_else(dropped, &mut read))
            }))
        })?;
        std::mem::forget(self);
        rank.tickets.borrow_mut().free.push(ticket);
        reply
    }
}

impl<R> Drop for Pending<'_, R> {
    /// It passes the fields by value, so that a handle never needs an address and can stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(rank: &Rank, ticket: u32) {
            rank.tickets.borrow_mut().abandoned.push(ticket);
        }
        abandon(self.rank, self.ticket());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_ticket_is_used_again_once_its_call_has_ended_even_if_that_was_dropped() {
        crate::testing::job(1, |rank| {
            let echo = rank.handler((), |(), x: u64, _| x)?;
            rank.tickets.borrow_mut().words.0.resize(MAX_CALLS - 1, None);
            for x in 0..3 {
                let last = rank.call(echo, 0, x)?;
                assert_eq!(rank.call(echo, 0, x).unwrap_err().kind(), ErrorKind::Limit);
                assert_eq!(last.wait()?, x);
                drop(rank.call(echo, 0, 9)?);
                rank.quiesce()?;
            }
            Ok(())
        })
        .unwrap();
    }
}
