//! What a rank's threads share: the engine behind its lock, and the signs by which they take turns at it.

use super::engine::{Engine, keep_distance};
use super::inquiry::Inquiry;
use super::lane::Lane;
use super::member::Member;
use super::wait::Role;
use crate::Offload;
use crate::layer::Turns;
use crate::locks::{lock, try_lock};
use crate::profile::Profiler;
use amlink_nic::{ProgressRequest, Sleeper};
use amlink_offload::{Presence, Step, Stepper};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, fence};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub struct Hub {
    pub member: Arc<Member>,
    pub offload: Offload,
    /// The rank's thread may spin: nothing that it waits for needs its core.
    pub alone: AtomicBool,
    /// Other ranks of the job may be on its core.
    pub crowded: AtomicBool,
    /// No co-processor reacts to what arrives or is queued, so the rank's own calls keep its queues moving.
    pub self_driven: AtomicBool,
    /// The lane of the rank's other threads.
    pub threads: Mutex<Lane>,
    /// Each of their handles holds a clone.
    pub handles: Arc<()>,
    /// The rank is finishing, so those threads may send no more.
    pub closed: AtomicBool,
    pub inquiry: Mutex<Inquiry>,
    pub profiler: Option<Arc<Profiler>>,
    /// Set if several threads take turns at being the rank's own.
    pub turns: OnceLock<&'static dyn Turns>,
    /// A collective may need the rank's own thread for its operation. Only that thread touches this.
    pub chores: AtomicBool,
    engine: CachePadded<Mutex<Engine>>,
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
    /// A copy of [`Targets::handled`](super::engine::Targets::handled), which needs no lock to read.
    handled: AtomicU64,
}

impl Hub {
    pub fn new(member: Arc<Member>, engine: Engine, threads: Lane) -> Arc<Self> {
        Arc::new(Self {
            offload: member.settings.offload,
            profiler: engine.targets.profiler.clone(),
            member,
            alone: AtomicBool::new(false),
            crowded: AtomicBool::new(true),
            self_driven: AtomicBool::new(true),
            threads: Mutex::new(threads),
            handles: Arc::default(),
            closed: AtomicBool::new(false),
            inquiry: Mutex::default(),
            turns: OnceLock::new(),
            chores: AtomicBool::new(false),
            engine: Mutex::new(engine).into(),
            work: Default::default(),
            wanted: Default::default(),
            watching: Default::default(),
        })
    }

    #[inline]
    pub fn presence(&self) -> Presence<'_> {
        Presence(self.member.fabric.presence(self.member.rank))
    }

    #[inline]
    pub fn is_self_driven(&self) -> bool {
        self.self_driven.load(Relaxed)
    }

    /// The engine, if it is free.
    pub fn engine_if_free(&self) -> Option<MutexGuard<'_, Engine>> {
        try_lock(&self.engine)
    }

    /// Whether a thread in this role runs the step. Other threads do only if nobody else might.
    #[inline]
    pub fn is_driven_by(&self, role: Role) -> bool {
        match role {
            Role::Rank => self.offload != Offload::On,
            Role::Helper => self.offload == Offload::Off,
            Role::Bystander => false,
        }
    }

    /// For the rank's thread: the engine if it is free, and otherwise a request to be next.
    #[inline]
    pub fn try_engine(&self) -> Option<MutexGuard<'_, Engine>> {
        let engine = try_lock(&self.engine);
        if self.wanted.load(Relaxed) != engine.is_none() {
            self.wanted.store(engine.is_none(), Relaxed);
        }
        engine
    }

    /// For the rank's thread: the engine, once the step in hand has ended.
    #[inline]
    pub fn engine(&self) -> MutexGuard<'_, Engine> {
        self.try_engine().unwrap_or_else(|| {
            let engine = lock(&self.engine);
            self.wanted.store(false, Relaxed);
            engine
        })
    }

    /// Runs the step for the holder of the lock.
    #[inline]
    pub fn step_with(&self, engine: &mut Engine) -> Step {
        let step = engine.step();
        if step == Step::Worked {
            self.work.steps.store(self.work_done() + 1, Relaxed);
            self.work.handled.store(engine.targets.handled(), Relaxed);
        }
        step
    }

    /// The messages that this rank has handled, up to the end of the last step.
    pub fn handled(&self) -> u64 {
        self.work.handled.load(Relaxed)
    }

    #[inline]
    pub fn has_chores(&self) -> bool {
        self.chores.load(Relaxed)
    }

    /// For the rank's thread: runs the operations that no other may. True if there were any.
    #[cold]
    pub fn attend(&self, engine: &mut Engine) -> bool {
        let worked = engine.targets.exchange.permit() && engine.advance();
        engine.targets.exchange.forbid();
        self.chores.store(engine.targets.exchange.needs_attending(), Relaxed);
        self.work.steps.store(self.work_done() + u64::from(worked), Relaxed);
        worked
    }

    /// After a step that another thread than the rank's has run. The rank sets `watching`, prepares to sleep
    /// with a fence, and reads `work`; we wrote `work`, fence, and read `watching`.
    pub fn tell_rank(&self) {
        fence(SeqCst);
        if self.watching.load(Relaxed) {
            self.member.fabric.bell(self.member.rank).wake(Sleeper::Program);
        }
    }

    /// Runs one step if this role drives and the engine is free. True if it did work.
    #[inline]
    pub fn poll(&self, role: Role) -> bool {
        if !self.is_driven_by(role) {
            return false;
        }
        if role == Role::Rank {
            self.presence().toggle_waiting();
        }
        let worked =
            try_lock(&self.engine).is_some_and(|mut engine| self.step_with(&mut engine) == Step::Worked);
        match role {
            Role::Rank => self.presence().toggle_waiting(),
            _ if worked => self.tell_rank(),
            _ => {}
        }
        worked
    }
}

impl Stepper for Hub {
    fn step(&self) -> Step {
        if self.wanted.load(Relaxed) {
            self.wanted.store(false, Relaxed);
            std::thread::yield_now();
        }
        let engine = match self.offload {
            Offload::On => Some(lock(&self.engine)),
            _ => try_lock(&self.engine),
        };
        let Some(mut engine) = engine else { return Step::Taken };
        (engine.targets.by_coprocessor, engine.outbox_mut().forwarded_to) = (true, None);
        let (step, close) = (self.step_with(&mut engine), engine.is_close_behind());
        engine.targets.by_coprocessor = false;
        engine.forwarded_by_coprocessor = engine.outbox().forwarded_to.or(engine.forwarded_by_coprocessor);
        let caught_up = engine.has_caught_up();
        if step != Step::Worked {
            let expects_data = engine.targets.layer.as_ref().is_some_and(|layer| layer.expects_data());
            return if expects_data { Step::Expecting } else { step };
        }
        drop(engine);
        self.tell_rank();
        close.then(keep_distance);
        if caught_up { Step::CaughtUp } else { Step::Worked }
    }

    fn pass_on(&self, request: ProgressRequest) {
        super::demand::pass_on(self, request);
    }

    #[inline]
    fn work_done(&self) -> u64 {
        self.work.steps.load(Relaxed)
    }
}
