//! Waiting for accesses to complete. Records to one peer in one lane run in order, so the reply to a flush confirms all before it.

use std::panic::Location;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::fence;

use amlink_nic::Span;

use super::access::{not_local, request};
use super::target::Service;
use super::{Rma, await_rdma};
use crate::Result;
use crate::buffer::{Access, Address};
use crate::error::no_such_rank;
use crate::profiler::Awaits;
use crate::progress::call::Call;
use crate::progress::wait::{Wait, Waiter};
use crate::progress::worker::Worker;
use crate::record::{Payload, Tag, kind};

impl<'r> Rma<'r> {
    /// Waits until every access to a segment that this rank has started is done at its target.
    #[inline]
    #[track_caller]
    pub fn complete(self) -> Result<()> {
        self.worker.may_wait("`complete`")?;
        if !(self.memory.unflushed.borrow().is_empty() && self.memory.flushing.borrow().is_empty()) {
            self.flush_all(|_| true)?;
        }
        fence(SeqCst);
        self.worker.keep_moving();
        Ok(())
    }

    /// Makes [`Self::complete`] wait for what the program has sent to a rank so far.
    #[inline]
    pub fn include(self, to: usize) -> Result<()> {
        self.worker.may_wait("`include_in_complete`")?;
        self.worker.shared.job.check_send(to, 0).map(|()| self.memory.mark_unflushed(to))
    }

    /// Polls once, and returns whether [`Self::complete`] would not wait.
    #[track_caller]
    pub fn is_complete(self) -> Result<bool> {
        self.worker.poll("`poll`")?;
        if self.worker.shared.job.spans_nodes() && self.worker.engine().dispatch.state.claims.is_reading(None)
        {
            return Ok(false);
        }
        self.flush_all(|ticket| self.worker.has_reply(&mut self.worker.engine(), ticket))?;
        fence(SeqCst);
        Ok(self.memory.flushing.borrow().is_empty())
    }

    /// Starts to flush the accesses to one rank, unless none can be under way.
    #[inline]
    #[track_caller]
    pub fn start_flush(self, to: usize) -> Result<Option<Call<'r>>> {
        self.worker.may_wait("`completion`")?;
        if to >= self.worker.ranks {
            return Err(no_such_rank(to, self.worker.ranks));
        }
        fence(SeqCst);
        if self.memory.listed.borrow().get(to) == Some(&true) || !self.memory.flushing.borrow().is_empty() {
            self.flush(to).map(Some)
        } else {
            Ok(None)
        }
    }

    /// A record could overtake a get by RDMA, so those end first.
    #[track_caller]
    fn flush(self, to: usize) -> Result<Call<'r>> {
        if !self.worker.shared.job.is_near(to) {
            await_rdma(self.worker, to)?;
        }
        self.worker.note_access(Location::caller(), to, 0);
        request(self.worker, to, Service::Flush as u32, &[])
    }

    /// Flushes every rank that has accesses under way, and waits for the last flushes for as long as they are `wanted`.
    #[inline(never)]
    #[track_caller]
    fn flush_all(self, wanted: impl Fn(u32) -> bool) -> Result<()> {
        let (mut flushing, next) =
            (self.memory.flushing.borrow_mut(), || self.memory.unflushed.borrow_mut().pop());
        // A handler that runs during any of the waits may start further accesses.
        while let Some(rank) = next() {
            self.memory.listed.borrow_mut().take(rank);
            flushing.push((
                rank,
                self.flush(rank).inspect_err(|_| self.memory.mark_unflushed(rank))?.into_ticket(),
            ));
        }
        while let Some((rank, ticket)) = flushing.pop_if(|&mut (_, ticket)| wanted(ticket)) {
            Call::of_ticket(self.worker, ticket, rank).wait_with(|_| Ok(()))?;
        }
        Ok(())
    }

    /// Waits until some elements of this rank's own memory satisfy `holds`, which may make no call. `what` names the wait in reports.
    #[inline]
    #[track_caller]
    pub fn wait_for<T, R>(
        self,
        what: &'static str,
        ptr: Address<T>,
        count: usize,
        mut holds: impl FnMut(Span<'_>, &mut Waiter<'_>) -> Option<R>,
    ) -> Result<R> {
        let (worker, at) = (self.worker, Location::caller());
        if ptr.rank() != worker.id {
            return Err(not_local(ptr.rank(), worker.id));
        }
        self.reach(ptr, count, Access::Read, false, |_| ())?;
        worker.may_wait(what)?;
        let table = self.memory.segments.borrow();
        let span = table.span(ptr.target(count), Access::Read).expect("it has just been checked");
        worker.wait(Wait { at, awaits: Awaits::Anything, ..Wait::new(what) }, |waiter| {
            waiter.look_again_soon();
            let _borrow = worker.borrow(None);
            Ok(holds(span, waiter).inspect(|_| fence(Acquire)))
        })
    }
}

/// Waits until all that this rank has sent to some ranks so far has run there, whichever lane it took.
#[track_caller]
pub fn flush_all_lanes(worker: &Worker, ranks: impl Iterator<Item = usize>) -> Result<()> {
    worker.may_wait("quiescence")?;
    let (mut flushes, shared) = (Vec::new(), &worker.shared);
    let tag = |ticket| Tag::new(kind::RMA, Service::Flush as u32, ticket);
    let has_threads = shared.threads.has_been_used.load(Relaxed);
    for to in ranks {
        flushes.push(request(worker, to, Service::Flush as u32, &[])?);
        let call = worker.begin_call(to)?;
        let sent = worker.engine().outbox_mut().send(to, tag(call.ticket()), Payload::default());
        flushes.push(call.confirm(sent)?);
        if has_threads {
            let call = worker.begin_call(to)?;
            flushes.push(call.confirm(shared.send_for_thread(to, tag(call.ticket()), Payload::default()))?);
        }
    }
    shared.start_progress(true, true);
    for flush in flushes {
        flush.wait_with(|_| Ok(()))?;
    }
    Ok(())
}
