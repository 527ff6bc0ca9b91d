//! What a rank's threads share: the engine behind its lock, and the flags that pass the lock between them.

use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use amlink_nic::{BiasedLock, Guard, ProgressRequest, Sleeper};
use amlink_offload::{Presence, Step, Stepper};
use crossbeam_utils::CachePadded;

use super::lane::Lane;
use super::threads::Threads;
use super::wait::Role;
use crate::Offload;
use crate::Result;
use crate::buffer::{Lease, Loan};
use crate::completion::Notifier;
use crate::health::Health;
use crate::job::context::JobContext;
use crate::profiler::Profiler;
use crate::progress::step::{Engine, keep_distance};

/// A lock under which several threads use one rank. A wait gives it up between its looks.
pub trait GlobalLock: Sync {
    /// Whether another thread waits for it.
    fn is_wanted(&self) -> bool;

    /// Releases the lock for a nap of this length, or else for one yield.
    fn release_briefly(&self, nap: Option<Duration>);
}

/// The function that a program in another language is in, and what a report says of its arguments unless the wait knows better.
pub struct ForeignCall {
    pub name: &'static str,
    pub detail: String,
}

pub struct SharedState {
    pub job: Arc<JobContext>,
    pub offload: Offload,
    /// The rank's thread may spin: nothing that it waits for needs its core.
    pub alone: AtomicBool,
    /// Other ranks of the job may be on its core.
    pub crowded: AtomicBool,
    /// No co-processor reacts to what arrives or is queued, so the rank's own calls keep its queues moving.
    pub self_driven: AtomicBool,
    pub threads: Threads,
    pub health: Health,
    pub notifier: Arc<Notifier>,
    pub profiler: Option<Arc<Profiler>>,
    /// Set if several threads act as the rank's own, one at a time. The rank should then have a thread handle too, or a wait may
    /// be taken for a deadlock.
    pub global_lock: OnceLock<&'static dyn GlobalLock>,
    /// Set if the program is in another language, so that a wait's source line would be the library's.
    pub foreign_call: OnceLock<fn() -> ForeignCall>,
    /// Some protocol has deferred callbacks. Only the rank's own thread touches this.
    pub has_deferred: AtomicBool,
    engine: CachePadded<BiasedLock<Engine>>,
    work: CachePadded<Work>,
    /// The rank's thread found the engine taken. The lock is not fair, so the co-processor then gives way.
    wanted: CachePadded<AtomicBool>,
    /// The rank's thread waits for something that handlers do.
    pub watching: CachePadded<AtomicBool>,
}

/// Written only under the engine's lock.
#[derive(Default)]
struct Work {
    /// Steps that did work.
    steps: AtomicU64,
    /// A copy of the protocols' count of handled messages, which needs no lock to read.
    handled: AtomicU64,
}

impl SharedState {
    pub(super) fn new(job: Arc<JobContext>, engine: Engine, threads: Lane) -> Arc<Self> {
        let offload = job.settings.offload;
        Arc::new(Self {
            offload,
            profiler: engine.dispatch.profiler.as_ref().map(|step| step.profiler.clone()),
            notifier: engine.dispatch.state.notifier.clone(),
            health: Health::new(job.clone()),
            job,
            alone: AtomicBool::new(false),
            crowded: AtomicBool::new(true),
            self_driven: AtomicBool::new(true),
            threads: Threads::new(threads, engine.dispatch.thread_replies.clone()),
            global_lock: OnceLock::new(),
            foreign_call: OnceLock::new(),
            has_deferred: AtomicBool::new(false),
            engine: BiasedLock::new(engine, offload != Offload::On).into(),
            work: Default::default(),
            wanted: Default::default(),
            watching: Default::default(),
        })
    }

    #[inline]
    pub fn presence(&self) -> Presence<'_> {
        Presence(self.job.endpoint.presence())
    }

    #[inline]
    pub fn is_self_driven(&self) -> bool {
        self.self_driven.load(Relaxed)
    }

    /// For any thread: the engine, if it is free.
    #[inline]
    pub(super) fn try_engine(&self) -> Option<Guard<'_, Engine>> {
        self.engine.try_lock()
    }

    /// For a thread that runs no step: the engine, once it is free.
    pub(crate) fn engine_for_thread(&self) -> Guard<'_, Engine> {
        self.engine.lock()
    }

    /// Lets such a thread use the loan in a lease, unless its scope has ended. No handler runs meanwhile, unless it needs no scope.
    pub fn with_lease<T>(&self, lease: &mut Lease, visit: impl FnOnce(&mut Loan<'_>) -> T) -> Result<T> {
        if let Some(loan) = lease.without_scope() {
            return Ok(visit(&mut loan.reborrow()));
        }
        self.engine_for_thread().dispatch.state.scopes.open(lease).map(|loan| visit(&mut loan.reborrow()))
    }

    /// [`Self::try_engine`] for the thread that sends on `lane`, which is cheaper if that is the rank's own.
    #[inline(always)]
    pub(super) fn try_engine_for(&self, lane: &Lane) -> Option<Guard<'_, Engine>> {
        // SAFETY: a rank has one lane of the program's, which is not `Sync`, and this module's callers pass their own rank's.
        if lane.role == Role::Helper { self.try_engine() } else { unsafe { self.engine.try_lock_as_owner() } }
    }

    /// Whether a thread in this role runs the step. Other threads do only if nobody else might.
    #[inline]
    pub fn is_driven_by(&self, role: Role) -> bool {
        match role {
            Role::Rank => self.offload != Offload::On,
            Role::Helper => self.offload == Offload::Off,
            Role::HandlersStopped => false,
        }
    }

    /// The engine if it is free, and otherwise a request to be next.
    #[inline(always)]
    pub(super) fn request_engine(&self, lane: &Lane) -> Option<Guard<'_, Engine>> {
        let engine = self.try_engine_for(lane);
        if self.wanted.load(Relaxed) != engine.is_none() {
            self.wanted.store(engine.is_none(), Relaxed);
        }
        engine
    }

    /// Follows a request that has failed: the engine, once the current step has ended.
    #[cold]
    pub(super) fn await_engine(&self) -> Guard<'_, Engine> {
        let engine = self.engine.lock();
        self.wanted.store(false, Relaxed);
        engine
    }

    /// Runs the step for the holder of the lock.
    #[inline]
    pub fn step_with(&self, engine: &mut Engine) -> Step {
        let has_sent = self.threads.has_backlog() && self.threads.try_send_backlog();
        let step = match engine.step() {
            _ if has_sent => Step::Worked,
            step => step,
        };
        if step == Step::Worked {
            self.work.steps.store(self.work_done() + 1, Relaxed);
            self.work.handled.store(engine.dispatch.state.handled, Relaxed);
        }
        step
    }

    /// The messages that this rank has handled, up to the end of the last step.
    pub fn handled(&self) -> u64 {
        self.work.handled.load(Relaxed)
    }

    #[inline]
    pub fn has_deferred(&self) -> bool {
        self.has_deferred.load(Relaxed)
    }

    /// For the rank's thread: runs the callbacks that no other thread may. True if there were any.
    #[cold]
    pub(crate) fn run_deferred(&self, engine: &mut Engine) -> bool {
        let worked = engine.run_deferred();
        self.note_deferred(engine);
        self.work.steps.store(self.work_done() + u64::from(worked), Relaxed);
        worked
    }

    /// For the rank's thread, after it has called a protocol that may have deferred a callback.
    #[inline]
    pub(crate) fn note_deferred(&self, engine: &Engine) {
        self.has_deferred.store(engine.dispatch.state.deferred != 0, Relaxed);
    }

    /// Gets queued work moving, for a thread that has just used the engine or a lane and does not run the step next.
    ///
    /// Records for the network leave now if they are urgent, or if no co-processor would send them. Otherwise they go in the
    /// co-processor's next batch. If the engine `has_backlog`, the co-processor takes that up as its policy says.
    #[inline(always)]
    pub fn start_progress(&self, is_urgent: bool, has_backlog: bool) {
        if is_urgent && self.offload == Offload::On {
            if has_backlog || self.job.endpoint.network().is_some() {
                fence(SeqCst);
                self.job.endpoint.bell().wake(Sleeper::Coprocessor);
            }
        } else if is_urgent || self.is_self_driven() {
            self.job.transmit();
        }
        if has_backlog {
            self.job.hand_over_backlog();
        }
    }

    /// After a step that another thread than the rank's has run. The rank sets `watching`, prepares to sleep
    /// with a fence, and reads `work`; we wrote `work`, fence, and read `watching`.
    pub fn tell_rank(&self) {
        fence(SeqCst);
        if self.watching.load(Relaxed) {
            self.job.shm.bell(self.job.rank).wake(Sleeper::Program);
        }
    }

    /// Runs one step, if the thread that sends on `lane` drives and the engine is free. True if it did work.
    #[inline]
    pub(super) fn poll(&self, lane: &Lane) -> bool {
        let role = lane.role;
        if role == Role::Rank {
            self.note_poll(lane);
        }
        if !self.is_driven_by(role) {
            return false;
        }
        if role == Role::Rank {
            self.presence().toggle_waiting();
        }
        let worked =
            self.try_engine_for(lane).is_some_and(|mut engine| self.step_with(&mut engine) == Step::Worked);
        match role {
            Role::Rank => self.presence().toggle_waiting(),
            _ if worked => self.tell_rank(),
            _ => {}
        }
        worked
    }
}

impl Stepper for SharedState {
    fn step(&self) -> Step {
        if self.wanted.load(Relaxed) {
            self.wanted.store(false, Relaxed);
            std::thread::yield_now();
        }
        let engine = match self.offload {
            Offload::On => Some(self.engine.lock()),
            _ => self.try_engine(),
        };
        let Some(mut engine) = engine else { return Step::Taken };
        (engine.dispatch.by_coprocessor, engine.outbox_mut().forwarded_to) = (true, None);
        let (step, close) = (self.step_with(&mut engine), engine.is_close_behind());
        engine.dispatch.by_coprocessor = false;
        engine.forwarded_by_coprocessor = engine.outbox().forwarded_to.or(engine.forwarded_by_coprocessor);
        let caught_up = engine.has_caught_up();
        if step != Step::Worked {
            return if engine.dispatch.state.incoming_bytes > 0 { Step::Expecting } else { step };
        }
        drop(engine);
        self.tell_rank();
        close.then(keep_distance);
        if caught_up { Step::CaughtUp } else { Step::Worked }
    }

    fn pass_on(&self, request: ProgressRequest) {
        super::demand::pass_on(self, request);
    }

    fn is_awaited(&self) -> bool {
        self.threads.replies.is_awaited()
    }

    fn request_replies(&self, will_sleep: bool) {
        self.request_thread_replies(will_sleep);
    }

    #[inline]
    fn work_done(&self) -> u64 {
        self.work.steps.load(Relaxed)
    }
}
