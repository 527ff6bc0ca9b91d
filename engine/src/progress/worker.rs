//! The rank's own thread: how it sends, polls, waits, and borrows a protocol's state.

mod send;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amlink_nic::{Guard, Outbound};

use super::call::Tickets;
use super::dispatch::DispatchState;
use super::lane::Lane;
use super::shared::SharedState;
use super::step::{Engine, InHandler};
use super::wait::{Role, Wait, Waiter};
use crate::buffer::{Scope, Segments};
use crate::completion::Notifier;
use crate::error::would_wait;
use crate::job::context::JobContext;
use crate::locks::lock;
use crate::outbox::Outbox;
use crate::outbox::counts::Counts;
use crate::profiler::handlers::StepProfiler;
use crate::profiler::{Awaits, Burst, Profiler};
use crate::protocol::{Protocol, ProtocolContext, ProtocolState};
use crate::record::MAX_HANDLERS;
use crate::{Error, ErrorKind, Offload, Result};

/// A loop of polls looks for dead ranks after this many.
const POLLS_PER_CHECK: u8 = 16;

/// A wait for memory looks this often before it runs a step. That takes less than a microsecond.
const LOOKS_BEFORE_STEP: usize = 256;

/// What only the rank's own thread uses.
pub struct Worker {
    pub lane: Lane,
    /// The job context's key. It is zero while state is borrowed, which turns every fast path away. Under the profiler it is
    /// one more than that key, which turns away the program's own sends, except in a [`Burst`].
    pub(crate) key: Cell<u32>,
    pub id: usize,
    pub ranks: usize,
    pub shared: Arc<SharedState>,
    /// The handlers' lane, while state is borrowed.
    lent_outbox: RefCell<Option<Box<Outbox>>>,
    pub(super) burst: Burst,
    pub(super) tickets: RefCell<Tickets>,
    polls: Cell<u8>,
    /// The blocking accesses so far, of which each 256th polls.
    accesses: Cell<u8>,
    /// The scopes begun so far.
    scopes: Cell<u64>,
    /// The calls of `block_on` that are under way.
    pub(super) executors: Cell<u32>,
    /// The numbers that no handler has had. The whole job's handlers take them from the start, and teams' from the end.
    pub handler_numbers: Cell<[u32; 2]>,
}

/// While this lives, the thread counts as a handler. If it has an engine's outbox it sends on that, and otherwise not at all.
pub(crate) struct Borrow<'a> {
    worker: &'a Worker,
    key: u32,
    home: Option<&'a mut Option<Box<Outbox>>>,
    _marked: InHandler,
}

impl Drop for Borrow<'_> {
    #[inline]
    fn drop(&mut self) {
        self.worker.key.set(self.key);
        if let Some(home) = &mut self.home {
            self.worker.return_outbox(home);
        }
    }
}

/// [`Worker::lend`] for a caller that has no closure. While this lives no handler runs, and the thread counts as one.
pub struct HandlersLocked<'a> {
    borrow: Borrow<'a>,
    engine: Guard<'a, Engine>,
}

impl Drop for HandlersLocked<'_> {
    fn drop(&mut self) {
        self.borrow.worker.return_outbox(&mut self.engine.outbox);
    }
}

/// Ends a scope, however its closure is left.
struct ScopeEnd<'a, 'env>(&'a Worker, Scope<'env>);

impl Drop for ScopeEnd<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if self.1.has_leases() {
            let state = &mut self.0.engine().dispatch.state;
            state.scopes.end(&self.1);
            if state.claims.has_lease_of(&self.1) {
                self.0
                    .shared
                    .job
                    .fail(ErrorKind::Stale, "left the scope of a buffer that the network was using");
            }
        }
    }
}

impl Worker {
    pub(crate) fn new(
        job: Arc<JobContext>,
        segments: Segments,
        profiler: Option<Arc<Profiler>>,
    ) -> Result<Self> {
        let queues =
            job.endpoint.queues().map_err(|error| Error::new(ErrorKind::System, error.to_string()))?;
        let (mut lanes, (protocols, replies, thread_replies)) = (queues.outbound, Default::default());
        lanes.iter_mut().filter(|_| profiler.is_some()).for_each(Outbound::count_traffic);
        let ([program, handlers, threads], profiler) = (lanes, profiler.map(StepProfiler::new));
        let state = ProtocolState::new(segments, Notifier::new(job.clone()));
        let dispatch =
            DispatchState { protocols, state, replies, thread_replies, profiler, by_coprocessor: false };
        let engine = Engine::new(queues.inbound, Outbox::new(handlers, job.clone()), dispatch);
        let (lent_outbox, tickets, polls, accesses, scopes, executors) = Default::default();
        let handler_numbers = Cell::new([0, MAX_HANDLERS as u32]);
        let (lane, key, id, ranks) =
            (Lane::new(program, Role::Rank), Cell::new(job.unborrowed_key()), job.rank, job.ranks);
        let shared = SharedState::new(job, engine, Lane::new(threads, Role::Helper));
        Ok(Self {
            lane,
            key,
            id,
            ranks,
            shared,
            lent_outbox,
            burst: Burst::default(),
            tickets,
            polls,
            accesses,
            scopes,
            executors,
            handler_numbers,
        })
    }

    /// The engine, once the current step has ended.
    #[inline(always)]
    pub fn engine(&self) -> Guard<'_, Engine> {
        self.shared.request_engine(&self.lane).unwrap_or_else(|| self.shared.await_engine())
    }

    /// Looks at the engine if that costs nothing: it is free, and a wait would be allowed.
    #[inline(always)]
    pub fn glance<T>(&self, look: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        if self.lane.status().has_failed() || InHandler::now() {
            return None;
        }
        self.shared.try_engine_for(&self.lane).map(|mut engine| look(&mut engine))
    }

    /// Refuses `what` if the job has failed, or if this thread must not wait.
    #[inline(always)]
    pub fn may_wait(&self, what: &str) -> Result<()> {
        if self.lane.status().has_failed() {
            self.shared.job.check()?;
        }
        if InHandler::now() { Err(would_wait(what)) } else { Ok(()) }
    }

    /// For a thread that spins outside the wait loop: the job's failure, after a look for dead ranks.
    pub fn check_health(&self) -> Result<()> {
        self.shared.health.check_for_dead_ranks();
        self.shared.job.check()
    }

    /// A poll that the program asked for: one step, and any deferred callbacks. A loop of polls that finds nothing counts as
    /// a wait.
    #[inline]
    pub fn poll(&self, what: &str) -> Result<bool> {
        self.may_wait(what)?;
        self.end_burst();
        self.polls.set(self.polls.get().wrapping_add(1));
        if self.polls.get().is_multiple_of(POLLS_PER_CHECK) {
            self.shared.health.check_for_dead_ranks();
        }
        let (shared, worked) = (&*self.shared, self.shared.poll(&self.lane));
        self.lane.demand.polled(shared, &self.lane, worked);
        let ran_deferred = shared.has_deferred() && shared.run_deferred(&mut self.engine());
        if ran_deferred {
            shared.start_progress(false, true);
        }
        Ok(worked | ran_deferred)
    }

    /// Counts a blocking access. One that is done directly runs no handler, so a loop of them could starve the very
    /// message that it waits for, unless a co-processor runs that on arrival.
    #[inline(always)]
    pub fn keep_moving(&self) {
        #[cold]
        #[inline(never)]
        fn poll(Worker { shared, lane, .. }: &Worker) {
            shared.health.check_for_dead_ranks();
            if shared.is_self_driven() && !InHandler::now() {
                shared.poll(lane);
            }
        }
        self.accesses.set(self.accesses.get().wrapping_add(1));
        if self.accesses.get() == 0 {
            poll(self);
        }
    }

    /// What a loop of tests should do after one that found nothing: offer a shared core to whoever it is waiting for.
    #[inline]
    pub fn relax(&self) {
        if !self.shared.alone.load(Relaxed) {
            std::thread::yield_now();
        }
    }

    /// Waits until `ready` gives a value, or the job fails. The caller has checked that it may wait.
    #[inline]
    pub fn wait<T>(&self, wait: Wait, ready: impl FnMut(&mut Waiter<'_>) -> Result<Option<T>>) -> Result<T> {
        self.end_burst();
        self.shared.wait(&self.lane, wait, ready)
    }

    /// Waits until `look` gives a value. It is tried again whenever the step has done work.
    #[inline(always)]
    pub fn wait_on_engine<T>(
        &self,
        wait: Wait,
        look: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_with_detail(wait, String::new, look)
    }

    /// [`Self::wait_on_engine`], with some words that a report adds to the wait's own.
    #[inline(always)]
    pub fn wait_with_detail<T>(
        &self,
        wait: Wait,
        detail: impl Fn() -> String,
        mut look: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        if InHandler::now() {
            return Err(would_wait(wait.what));
        }
        self.wait(wait, |waiter| {
            waiter.set_detail(&detail);
            let Some(engine) = waiter.engine() else { return Ok(None) };
            let found = look(engine);
            if engine.awaited_rounds > 0 {
                waiter.watch_flags();
            }
            found
        })
    }

    /// Waits until `look` gives a value, for a write to memory that may wake nobody. The waiter may hold the engine, so `look`
    /// counts as a handler.
    #[inline]
    #[track_caller]
    pub fn wait_for_memory<T>(
        &self,
        what: &'static str,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.may_wait(what)?;
        // A neighbour's store is usually close behind, and a look between two steps would be late for it.
        if self.shared.alone.load(Relaxed)
            && self.shared.job.settings.direct
            && !self.shared.job.spans_nodes()
            && self.shared.profiler.is_none()
        {
            let _marked = InHandler::enter();
            if let Some(value) = (0..LOOKS_BEFORE_STEP).find_map(|_| look().transpose()) {
                return value;
            }
        }
        self.wait(Wait { awaits: Awaits::Anything, ..Wait::new(what) }, |waiter| {
            waiter.look_again_soon();
            let _marked = InHandler::enter();
            look()
        })
    }

    /// Borrows a protocol while no handler runs, and then sees to it that what the protocol sent gets going.
    #[inline(always)]
    pub fn with<P: Protocol, T>(
        &self,
        visit: impl FnOnce(&mut P, &mut ProtocolContext<'_>) -> T,
    ) -> Result<T> {
        self.may_wait(P::call_name())?;
        let mut engine = self.engine();
        let (protocol, mut cx) = engine.open()?;
        let (value, will_wait) = (visit(protocol, &mut cx), cx.will_wait);
        let has_backlog = engine.has_backlog() && !will_wait;
        drop(engine);
        self.shared.start_progress(false, has_backlog);
        Ok(value)
    }

    /// Lends a protocol to a closure that counts as a handler. Meanwhile the program's sends go in the handlers' lane.
    #[inline]
    pub fn lend<P: Protocol, T>(
        &self,
        engine: &mut Engine,
        visit: impl FnOnce(&mut P) -> Result<T>,
    ) -> Result<T> {
        let protocol = engine.dispatch.protocols.get()?;
        self.lent_outbox.replace(engine.outbox.take());
        let _borrow = self.borrow(Some(&mut engine.outbox));
        visit(protocol)
    }

    pub fn lock_handlers(&self) -> Result<HandlersLocked<'_>> {
        self.may_wait("locking the handlers out")?;
        if self.shared.offload == Offload::Auto {
            // A loop that only looks at state would otherwise see its messages once a tick.
            self.keep_moving();
        }
        let mut engine = self.engine();
        self.lent_outbox.replace(engine.outbox.take());
        Ok(HandlersLocked { borrow: self.borrow(None), engine })
    }

    #[inline]
    fn return_outbox(&self, home: &mut Option<Box<Outbox>>) {
        *home = self.lent_outbox.take();
        // The co-processor may be asleep, unaware of what now waits in the overflow.
        if home.as_ref().is_some_and(|outbox| !outbox.is_empty()) {
            self.shared.start_progress(false, true);
        }
    }

    #[inline]
    pub(crate) fn borrow<'a>(&'a self, home: Option<&'a mut Option<Box<Outbox>>>) -> Borrow<'a> {
        self.end_burst();
        Borrow { worker: self, key: self.key.replace(0), home, _marked: InHandler::enter() }
    }

    /// Runs `body` with a scope, whose leases end when it does.
    #[inline(always)]
    pub fn scope<'env, T>(&self, body: impl FnOnce(&Scope<'env>) -> T) -> T {
        self.scopes.set(self.scopes.get() + 1);
        // SAFETY: the number is new at this rank. Nothing can leak the guard, which ends the scope before this call returns.
        let guard = ScopeEnd(self, unsafe { Scope::new(self.shared.job.key, self.scopes.get()) });
        body(&guard.1)
    }

    /// Whether the handlers' lane is congested, for a closure that borrows state.
    #[inline]
    pub fn is_lent_lane_congested(&self) -> bool {
        self.lent_outbox.borrow().as_ref().is_some_and(|outbox| outbox.is_congested())
    }

    /// What the rank has sent. With `reset`, it then counts from zero.
    pub fn counts(&self, reset: bool) -> Result<Counts> {
        self.may_wait("reading the counts")?;
        self.end_burst();
        let mut counts = Counts::default();
        self.lane.counters.report(&mut counts, reset);
        self.engine().outbox().counters.report(&mut counts, reset);
        lock(&self.shared.threads.lane).counters.report(&mut counts, reset);
        Ok(counts)
    }
}
