//! Waiting for accesses: this rank's own, and other ranks' to its memory.

use super::access::not_local;
use super::service::Service;
use crate::progress::engine::InHandler;
use crate::progress::record::{Kind, Payload};
use crate::progress::wait::{Role, Wait};
use crate::{Get, GlobalPtr, Pending, Rank, Result};
use bytemuck::Pod;
use std::sync::atomic::{Ordering::*, fence};

/// While this lives, the rank refuses every send and access.
struct Barred<'r> {
    rank: &'r Rank,
    key: u32,
    _marked: InHandler,
}

impl Drop for Barred<'_> {
    fn drop(&mut self) {
        self.rank.key.set(self.key);
    }
}

/// # Completion
impl Rank {
    /// Waits until every put, get, update and transfer that this rank has started is done at its target.
    #[inline]
    #[track_caller]
    pub fn complete(&self) -> Result<()> {
        self.may_wait("`complete`")?;
        if !(self.memory.unsettled.borrow().is_empty() && self.memory.flushing.borrow().is_empty()) {
            self.flush_all()?;
            self.collect_flushes(|_| true)?;
        }
        fence(SeqCst);
        self.keep_moving();
        Ok(())
    }

    /// Polls once, and returns whether [`Rank::complete`] would not wait.
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        self.poll()?;
        self.flush_all()?;
        self.collect_flushes(|ticket| self.has_reply(&mut self.hub.engine(), ticket))?;
        fence(SeqCst);
        Ok(self.memory.flushing.borrow().is_empty())
    }

    /// Counts a blocking access. One that is done directly runs no handler, so a loop of them could starve the very
    /// message that it waits for, unless a co-processor runs that on arrival.
    #[inline(always)]
    pub(crate) fn keep_moving(&self) {
        #[cold]
        #[inline(never)]
        fn poll(rank: &Rank) {
            rank.hub.member.check_for_dead_ranks();
            if rank.hub.is_self_driven() && !InHandler::now() {
                rank.hub.poll(Role::Rank);
            }
        }
        let turns = &self.memory.turns;
        turns.set(turns.get().wrapping_add(1));
        if turns.get() == 0 {
            poll(self);
        }
    }

    /// The split-phase form of [`Rank::complete`], for what has been started so far towards one rank.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange) if there is no such rank.
    #[inline]
    #[track_caller]
    pub fn completion(&self, to: usize) -> Result<Get<'_, ()>> {
        self.may_wait("`completion`")?;
        let listed = self.memory.listed.get(to).ok_or_else(|| crate::Error::no_such_rank(to, self.ranks))?;
        fence(SeqCst);
        let under_way = listed.get() || !self.memory.flushing.borrow().is_empty();
        Ok(Get { value: (), pending: if under_way { Some(self.flush(to)?) } else { None } })
    }

    #[track_caller]
    fn flush(&self, to: usize) -> Result<Pending<'_, ()>> {
        self.note(to, 0, crate::profile::Way::Called);
        self.request(self.key.get(), to, Kind::Service, Service::Flush as u32, Payload::default())
    }

    #[track_caller]
    fn flush_all(&self) -> Result<()> {
        let mut unsettled = self.memory.unsettled.borrow_mut();
        while let Some(&rank) = unsettled.last() {
            let ticket = self.flush(rank)?.into_ticket();
            self.memory.flushing.borrow_mut().push((rank, ticket));
            unsettled.pop();
            self.memory.listed[rank].set(false);
        }
        Ok(())
    }

    /// Waits for the last flushes, for as long as they are `wanted`.
    #[track_caller]
    fn collect_flushes(&self, wanted: impl Fn(u32) -> bool) -> Result<()> {
        let mut flushing = self.memory.flushing.borrow_mut();
        while let Some((rank, ticket)) = flushing.pop_if(|&mut (_, ticket)| wanted(ticket)) {
            Pending::<()>::of_ticket(self, ticket, rank).wait()?;
        }
        Ok(())
    }

    /// Waits until an element of this rank's own memory satisfies `holds`, which may make no call, and returns it.
    ///
    /// A [`Rank::signal`] wakes the waiter at once. Any other write is noticed within a sixteenth of the time waited
    /// so far, or a millisecond.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange) if the element is another rank's.
    #[track_caller]
    pub fn wait_for<T: Pod>(&self, ptr: GlobalPtr<T>, holds: impl Fn(T) -> bool) -> Result<T> {
        self.wait_as("a value in its memory", ptr, holds)
    }

    #[track_caller]
    pub(crate) fn wait_as<T: Pod>(
        &self,
        what: &'static str,
        ptr: GlobalPtr<T>,
        holds: impl Fn(T) -> bool,
    ) -> Result<T> {
        if ptr.rank() != self.id {
            return Err(not_local(ptr.rank(), self.id));
        }
        self.wait_for_memory(what, || {
            let value = self.read(ptr)?;
            let _barred = Barred { rank: self, key: self.key.replace(0), _marked: InHandler::enter() };
            Ok(holds(value).then_some(value))
        })
    }

    /// `look` must not use the engine, which the waiter may hold.
    #[inline]
    #[track_caller]
    pub(crate) fn wait_for_memory<T>(
        &self,
        what: &'static str,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.may_wait(what)?;
        self.wait(Wait::new(what), |waiter| {
            waiter.look_again_soon();
            look()
        })
    }
}
