//! Calls: records that get a reply. A ticket ties the reply to its call.

use std::panic::Location;
use std::time::{Duration, Instant};

use super::step::{Engine, InHandler};
use super::wait::Wait;
use super::worker::Worker;
use crate::Result;
use crate::buffer::{Lease, Loan};
use crate::completion::replies::{self, Words, too_many_calls};
use crate::profiler::CallSite;
use crate::record::MAX_CALLS;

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

/// A call whose reply has not been collected. Dropping it discards the reply.
pub struct Call<'w> {
    worker: &'w Worker,
    /// The peer above the ticket. As one word, it and the worker travel in registers.
    name: u64,
}

/// A call whose record has yet to be sent.
#[derive(Clone, Copy)]
#[must_use]
pub struct Unsent<'w> {
    worker: &'w Worker,
    ticket: u32,
    to: usize,
}

impl<'w> Unsent<'w> {
    /// What the record must carry.
    #[inline(always)]
    pub fn ticket(self) -> u32 {
        self.ticket
    }

    /// Frees the ticket.
    #[inline(always)]
    pub fn cancel(self) {
        self.worker.tickets.borrow_mut().free.push(self.ticket);
    }

    /// The call, if its record was `sent`. Otherwise the ticket is free again.
    #[inline(always)]
    pub fn confirm(self, sent: Result<()>) -> Result<Call<'w>> {
        sent.inspect_err(|_| self.cancel())?;
        Ok(Call::of_ticket(self.worker, self.ticket, self.to))
    }
}

impl Worker {
    /// Takes a ticket for a call to `to`.
    #[inline(always)]
    pub fn begin_call(&self, to: usize) -> Result<Unsent<'_>> {
        Ok(Unsent { worker: self, ticket: self.ticket()?, to })
    }

    /// For tests of the limit on calls: leaves only the last ticket.
    pub fn use_up_tickets(&self) {
        self.tickets.borrow_mut().words.0.resize(MAX_CALLS - 1, None);
    }

    pub(crate) fn has_reply(&self, engine: &mut Engine, ticket: u32) -> bool {
        self.tickets.borrow_mut().words.has(&mut engine.dispatch.replies, ticket)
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
            let replies = &mut self.engine().dispatch.replies;
            free.extend(
                abandoned.extract_if(.., |&mut ticket| words.take(replies, ticket, |_, _| ()).is_some()),
            );
            *sweep_at = 2 * abandoned.len() + 64;
        }
        if let Some(ticket) = free.pop() {
            return Ok(ticket);
        }
        if words.0.len() == MAX_CALLS {
            return Err(too_many_calls());
        }
        words.0.push(None);
        Ok(words.0.len() as u32 - 1)
    }
}

impl std::fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("peer", &self.peer()).finish_non_exhaustive()
    }
}

impl<'w> Call<'w> {
    pub(crate) fn into_ticket(self) -> u32 {
        std::mem::ManuallyDrop::new(self).ticket()
    }

    #[inline(always)]
    pub(crate) fn of_ticket(worker: &'w Worker, ticket: u32, peer: usize) -> Self {
        Self { worker, name: (peer as u64) << 32 | u64::from(ticket) }
    }

    /// Polls once, and returns whether the reply is here.
    pub fn test(&self) -> Result<bool> {
        self.worker.poll("testing for a reply")?;
        Ok(self.worker.has_reply(&mut self.worker.engine(), self.ticket()))
    }

    /// Completes when the reply is here.
    pub fn arrival(&self) -> impl Future<Output = Result<()>> {
        std::future::poll_fn(|cx| {
            self.worker.poll_completion(cx.waker(), |engine, waker| {
                Ok(self.worker.tickets.borrow_mut().words.poll(
                    &mut engine.dispatch.replies,
                    self.ticket(),
                    waker,
                ))
            })
        })
    }

    #[inline(always)]
    pub fn worker(&self) -> &'w Worker {
        self.worker
    }

    #[inline(always)]
    fn ticket(&self) -> u32 {
        self.name as u32
    }

    #[inline(always)]
    fn peer(&self) -> usize {
        (self.name >> 32) as usize
    }

    /// Waits at most `limit`, and returns whether the reply is here. The call stays outstanding either way.
    #[track_caller]
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        let start = Instant::now();
        self.worker.poll("waiting for a reply")?;
        self.worker.wait(Wait { timed: true, ..Wait::on("a reply", self.peer()) }, |waiter| {
            if waiter.engine().is_some_and(|engine| self.worker.has_reply(engine, self.ticket())) {
                return Ok(Some(true));
            }
            let left = limit.saturating_sub(start.elapsed());
            waiter.look_again_within(left);
            Ok(left.is_zero().then_some(false))
        })
    }

    /// The reply, if it is one word and is already on this thread's side. Otherwise the call comes back.
    #[inline(always)]
    pub fn word(self) -> Result<[u8; 8], Self> {
        let mut tickets = self.worker.tickets.borrow_mut();
        let Some(word) = tickets.words.take_word(self.ticket()) else {
            drop(tickets);
            return Err(self);
        };
        tickets.free.push(self.ticket());
        drop(tickets);
        std::mem::forget(self);
        Ok(word)
    }

    /// Waits for the reply, and gives it to `read`.
    #[inline(always)]
    #[track_caller]
    pub fn wait_with<T>(self, read: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
        self.wait_at(Location::caller(), read)
    }

    /// The same, for the program's call `at` some line.
    #[inline(always)]
    pub fn wait_at<T>(self, at: CallSite, mut read: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
        self.worker.may_wait("waiting for a reply")?;
        match self.word() {
            Ok(word) => read(&word),
            Err(call) => call.wait_on_engine(at, read),
        }
    }

    /// Waits for a long get into a buffer that owns its memory, and returns that.
    #[track_caller]
    pub fn wait_for_loan(self) -> Result<Loan<'static>> {
        let (worker, ticket) = (self.worker, self.ticket());
        let loan = worker.wait_on_engine(Wait::on("a reply", self.peer()), |engine| {
            Ok(worker.has_reply(engine, ticket).then(|| engine.dispatch.replies.keep(ticket, None)))
        })?;
        self.wait_with(|_| Ok(())).map(|()| loan.and_then(Lease::end).expect("the get had one"))
    }

    #[inline(never)]
    fn wait_on_engine<T>(self, at: CallSite, mut read: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
        let (worker, ticket, peer) = (self.worker, self.ticket(), self.peer());
        let mut take = |engine: &mut Engine| {
            let words = &mut worker.tickets.borrow_mut().words;
            words.take(&mut engine.dispatch.replies, ticket, |outcome, payload| {
                replies::open(outcome, payload, peer).and_then(&mut read)
            })
        };
        let reply = match worker.glance(&mut take).flatten() {
            Some(reply) => reply,
            None => {
                worker.wait_on_engine(Wait { at, ..Wait::on("a reply", peer) }, |engine| Ok(take(engine)))?
            }
        };
        std::mem::forget(self);
        worker.tickets.borrow_mut().free.push(ticket);
        reply
    }
}

impl Drop for Call<'_> {
    /// The fields are passed by value, so that a `Call` never needs an address and can stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(worker: &Worker, ticket: u32) {
            worker.tickets.borrow_mut().abandoned.push(ticket);
        }
        abandon(self.worker, self.ticket());
    }
}
