//! The progress step: flush the overflow, then run a bounded share of each ring. One thread runs it at a time.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use amlink_nic::net::Network;
use amlink_nic::{Inbound, host_clock_ns};
use amlink_offload::Step;

use super::dispatch::DispatchState;
use crate::Result;
use crate::job::context::JobContext;
use crate::outbox::Outbox;
use crate::outbox::assembly::Assembly;
use crate::protocol::{Protocol, ProtocolContext, RDMA_BIT};
use crate::record::{DROPPED, Payload, Tag};

/// A step that consumes less than this has caught up with its senders.
const CLOSE_BYTES: u64 = 8 << 10;
/// A reader can also run in step with a fast writer, slowed by the lines that it takes from it, and never catch up. So it counts as
/// close unless several senders keep it busy, or a sender has run out of room within these last steps.
const ONE_SENDER_BYTES: u64 = 24 << 10;
const FULL_STEPS: u8 = 4;
/// After this many close steps, the records are a stream and not a conversation.
pub const CLOSE_STEPS: u32 = 8;
const DISTANCE: Duration = Duration::from_micros(2);

thread_local! {
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Marks the thread as one that must not wait, until this is dropped.
pub struct InHandler(bool);

impl InHandler {
    #[inline]
    pub fn enter() -> Self {
        Self(IN_HANDLER.replace(true))
    }

    #[inline]
    pub fn now() -> bool {
        IN_HANDLER.get()
    }
}

impl Drop for InHandler {
    #[inline]
    fn drop(&mut self) {
        IN_HANDLER.with(|marked| marked.set(self.0));
    }
}

/// A reader right behind a stream takes each cache line from its writer several times, which slows both. So a
/// thread with nothing else to do lets the writer get ahead.
#[inline(never)]
pub fn keep_distance() {
    let start = Instant::now();
    while start.elapsed() < DISTANCE {
        std::hint::spin_loop();
    }
}

/// All that is under a rank's lock.
pub struct Engine {
    inbound: Inbound,
    assembly: Assembly,
    job: Arc<JobContext>,
    /// Absent only while the program borrows a protocol's state, and sends as a handler would.
    pub(super) outbox: Option<Box<Outbox>>,
    pub(crate) dispatch: DispatchState,
    /// The outbox's `forwarded_to`, from the co-processor's steps alone.
    pub(super) forwarded_by_coprocessor: Option<usize>,
    /// The last record was part of a transfer, so the next may be close behind.
    expecting: bool,
    /// The steps in a row that were close behind their senders and sent nothing; and whether the last one caught up.
    close_steps: u32,
    has_caught_up: bool,
    /// It counts down from [`FULL_STEPS`].
    full_steps: u8,
    /// The split-phase collectives that are under way. They end with no record, so a wait on the engine must watch their flags.
    pub(crate) awaited_rounds: usize,
}

impl Engine {
    pub(crate) fn new(inbound: Inbound, outbox: Outbox, dispatch: DispatchState) -> Self {
        let (job, outbox, assembly) = (outbox.job.clone(), Some(Box::new(outbox)), Assembly::default());
        Self {
            dispatch,
            inbound,
            assembly,
            job,
            outbox,
            forwarded_by_coprocessor: None,
            expecting: false,
            close_steps: 0,
            has_caught_up: false,
            full_steps: 0,
            awaited_rounds: 0,
        }
    }

    #[inline]
    pub fn outbox(&self) -> &Outbox {
        self.outbox.as_ref().expect("a borrow puts it back")
    }

    #[inline]
    pub(crate) fn outbox_mut(&mut self) -> &mut Outbox {
        self.outbox.as_mut().expect("a borrow puts it back")
    }

    /// Gives the rank a protocol, unless it has one of that type. No rank may use it until all have done so.
    pub fn attach(&mut self, protocol: impl Protocol) -> Result<()> {
        self.dispatch.protocols.attach(protocol)
    }

    /// One of the rank's protocols, with its context.
    #[inline(always)]
    pub fn open<P: Protocol>(&mut self) -> Result<(&mut P, ProtocolContext<'_>)> {
        let outbox = self.outbox.as_deref_mut().expect("a borrow puts it back");
        Ok((
            self.dispatch.protocols.get()?,
            ProtocolContext::new(outbox, &mut self.dispatch.state, P::kinds().start),
        ))
    }

    #[inline]
    pub(super) fn step(&mut self) -> Step {
        let outbox = self.outbox.as_deref().expect("a borrow puts it back");
        if self.inbound.endpoint().status().has_failed() {
            self.job.transmit();
            return Step::Idle;
        }
        self.dispatch.profiler.iter().for_each(|profiler| profiler.begin_step(outbox.outbound()));
        let mut worked = self.inbound.exchange();
        if outbox.may_flush() {
            worked |= self.own_work(|engine| engine.outbox_mut().flush());
        }
        let outbox = self.outbox.as_deref_mut().expect("a borrow puts it back");
        let (sent, mut consumed) = (outbox.counters.messages(), 0);
        if self.dispatch.state.notifier.is_set() {
            worked = true;
            for (caller, ticket) in self.dispatch.state.notifier.take() {
                // This send fails only if the job has ended.
                let _ = outbox.send(caller, Tag::reply(DROPPED, ticket), Payload::default());
            }
        }
        for queue in self.inbound.receive_queues() {
            let start = queue.position();
            if queue.peek().is_some() {
                let drain = || self.dispatch.drain(queue, outbox, &mut self.assembly);
                let Some(expecting) = guarded(&self.job, " in a handler", drain) else {
                    return Step::Worked;
                };
                self.expecting = expecting;
            }
            if queue.position() != start {
                consumed += queue.position().wrapping_sub(start);
                if queue.return_credit() {
                    self.full_steps = FULL_STEPS;
                }
            }
        }
        while let Some((peer, end)) = self.inbound.take_ended() {
            worked = true;
            guarded(&self.job, " in a waker", || {
                self.dispatch.lose(peer, &end, outbox);
                Ok(())
            });
        }
        let (one_way, unsent) = (outbox.counters.messages() == sent, !outbox.is_empty());
        let advanced = self.is_scheduled() && self.own_work(Self::advance);
        worked |= advanced | self.inbound.answer();
        if consumed > 0 {
            let limit = if self.full_steps == 0 { ONE_SENDER_BYTES } else { CLOSE_BYTES };
            let close = consumed < limit && !self.expecting && one_way && !advanced;
            (self.has_caught_up, self.full_steps) =
                (consumed < CLOSE_BYTES, self.full_steps.saturating_sub(1));
            (worked, self.close_steps) = (true, if close { self.close_steps.saturating_add(1) } else { 0 });
        } else if self.close_steps >= CLOSE_STEPS {
            self.close_steps = 0;
        }
        let has_backlog = unsent || self.is_scheduled();
        self.inbound.endpoint().show_backlog(has_backlog);
        match (worked, self.expecting || has_backlog) {
            (true, _) => Step::Worked,
            (false, true) => Step::Expecting,
            (false, false) => Step::Idle,
        }
    }

    /// Does a part of the step that no record causes, and tells the profiler if that was any work.
    #[inline(always)]
    fn own_work(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let start = self.dispatch.profiler.as_ref().map(|_| host_clock_ns());
        let worked = work(self);
        if let Some((profiler, start)) = self.dispatch.profiler.as_ref().zip(start).filter(|_| worked) {
            profiler.end_own_work(start, self.outbox().outbound(), self.dispatch.by_coprocessor);
        }
        worked
    }

    /// The part of the step that serves the network, for a holder of the lock who wants no handler to run.
    pub(crate) fn serve_network(&mut self) {
        self.inbound.exchange();
    }

    /// Ends the rank's connections.
    pub(crate) fn close(&mut self) {
        self.inbound.close();
    }

    /// The part of the step that advances the protocols that have asked for it. True if it did work.
    fn advance(&mut self) -> bool {
        let outbox = self.outbox.as_deref_mut().expect("a borrow puts it back");
        let has_ended = self.dispatch.state.scheduled & RDMA_BIT != 0
            && guarded(&self.job, " in a reduction", || self.dispatch.end_rdma(outbox)).unwrap_or(true);
        let scheduled = self.dispatch.state.scheduled & !RDMA_BIT;
        self.dispatch.state.scheduled &= RDMA_BIT;
        self.run_each(scheduled, |protocol, cx| protocol.advance(cx)) | has_ended
    }

    /// For the rank's own thread: runs the protocols' deferred callbacks. True if there were any.
    pub(super) fn run_deferred(&mut self) -> bool {
        let deferred = std::mem::take(&mut self.dispatch.state.deferred);
        self.run_each(deferred, |protocol, cx| protocol.run_deferred(cx))
    }

    fn run_each(
        &mut self,
        mut kinds: u16,
        run: impl Fn(&mut dyn Protocol, &mut ProtocolContext<'_>) -> Result<bool>,
    ) -> bool {
        let (outbox, DispatchState { protocols, state, .. }) =
            (self.outbox.as_deref_mut().expect("a borrow puts it back"), &mut self.dispatch);
        let run_all = || {
            let mut worked = false;
            while kinds != 0 {
                let (protocol, mut cx) = protocols.of_kind(kinds.trailing_zeros() as u8, outbox, state)?;
                (worked, kinds) = (run(protocol, &mut cx)? | worked, kinds & (kinds - 1));
            }
            Ok(worked)
        };
        guarded(&self.job, " in a reduction", run_all).unwrap_or(true)
    }

    #[inline(always)]
    fn is_scheduled(&self) -> bool {
        self.dispatch.state.scheduled != 0
    }

    /// Whether the step has something left to do that needs no further record.
    #[inline(always)]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.outbox().is_empty() || self.is_scheduled()
    }

    /// Whether the last step that consumed anything ran only a few one-way records.
    #[inline]
    pub(super) fn has_caught_up(&self) -> bool {
        self.close_steps > 0 && self.has_caught_up && !self.has_backlog()
    }

    /// Whether the last steps have run right behind a stream of one-way records.
    #[inline]
    pub(super) fn is_close_behind(&self) -> bool {
        self.close_steps >= CLOSE_STEPS
    }

    /// The wrapping sums of the bytes that handlers have sent and that this rank has consumed, unless it has
    /// something left to send or run.
    pub(crate) fn positions_if_idle(&mut self) -> Option<[u64; 2]> {
        let drained = self.inbound.receive_queues().all(|queue| {
            let empty = queue.peek().is_none();
            queue.return_credit();
            empty
        });
        (drained && !self.has_backlog() && !self.dispatch.state.notifier.is_set()).then(|| {
            let network = self.job.node_network().map(Network::counters).unwrap_or_default();
            [
                self.outbox().position().wrapping_add(network.queued),
                self.inbound.position().wrapping_add(network.gathered).wrapping_add(network.consumed),
            ]
        })
    }
}

/// Runs something that may call the user's code, as a handler. An error or a panic ends the job.
#[inline(always)]
pub(crate) fn guarded<T>(job: &JobContext, within: &str, run: impl FnOnce() -> Result<T>) -> Option<T> {
    let _marked = InHandler::enter();
    let mut value = None;
    let run = AssertUnwindSafe(
        #[inline(always)]
        || value = run().map_err(|error| job.fail_with(&error)).ok(),
    );
    if let Err(panic) = catch_unwind(run) {
        job.fail_by_panic(within, &*panic);
    }
    value
}
