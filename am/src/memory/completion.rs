//! Waiting for accesses: this rank's own, and other ranks' to its memory.

use super::access::not_local;
use super::service::Service;
use crate::progress::engine::InHandler;
use crate::progress::record::{Kind, Payload};
use crate::progress::wait::Wait;
use crate::{Get, GlobalPtr, Pending, Rank, Result};
use bytemuck::Pod;
use std::sync::atomic::{Ordering::*, fence};

/// Flushes in flight at once.
const FLUSH_BATCH: usize = 32;

/// # Completion
impl Rank {
    /// Waits until every put, get, update and transfer that this rank has started is done at its target.
    #[inline]
    #[track_caller]
    pub fn complete(&self) -> Result<()> {
        self.may_wait("`complete`")?;
        while !self.memory.unsettled.borrow().is_empty() {
            self.flush_some()?;
        }
        fence(SeqCst);
        Ok(())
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
        Ok(Get { value: (), pending: if listed.get() { Some(self.flush(to)?) } else { None } })
    }

    #[track_caller]
    fn flush(&self, to: usize) -> Result<Pending<'_, ()>> {
        self.request(self.key.get(), to, Kind::Service, Service::Flush as u32, Payload::default())
    }

    #[track_caller]
    fn flush_some(&self) -> Result<()> {
        let mut flushes = [const { None }; FLUSH_BATCH];
        for (flush, &rank) in flushes.iter_mut().zip(self.memory.unsettled.borrow().iter().rev()) {
            *flush = Some(self.flush(rank)?);
        }
        // A rank leaves the list only once it has answered, so an error hides nothing from a later call.
        for flush in flushes.into_iter().flatten() {
            flush.wait()?;
            self.memory.unsettled.borrow_mut().pop().inspect(|&rank| self.memory.listed[rank].set(false));
        }
        Ok(())
    }

    /// Waits until an element of this rank's own memory satisfies `holds`, and returns it.
    ///
    /// A [`Rank::signal`] wakes the waiter at once. Any other write is noticed within a sixteenth of the time waited
    /// so far, or a millisecond.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] if the element is another rank's.
    #[track_caller]
    pub fn wait_for<T: Pod>(&self, ptr: GlobalPtr<T>, holds: impl Fn(T) -> bool) -> Result<T> {
        if ptr.rank() != self.id {
            return Err(not_local(ptr.rank(), self.id));
        }
        self.wait_for_memory("a value in its memory", || {
            let value = self.read(ptr)?;
            let _marked = InHandler::enter();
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
        self.hub.wait(Wait::new(what), |waiter| {
            waiter.look_again_soon();
            look()
        })
    }
}
