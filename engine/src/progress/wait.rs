//! The one loop in which every call waits: look, run the step, idle, and in the end sleep.

mod profiled;
mod sleep;

use std::fmt;
use std::panic::Location;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::fence;
use std::time::Duration;

use amlink_nic::{Guard, Sleeper};
use amlink_offload::{Advice, Idler, SECOND_LOOK, Step, Stepper};
use profiled::Profiled;
use sleep::{NAP_SHARE, Sleep};

use super::demand::Blocked;
use super::lane::Lane;
use super::step::Engine;
use crate::profiler::Awaits;
use crate::progress::shared::{ForeignCall, SharedState};
use crate::progress::step::{CLOSE_STEPS, keep_distance};
use crate::{Offload, Result};

/// After this long, a waiter counts as blocked.
const BLOCKED_AFTER: Duration = Duration::from_micros(1);

/// A wait that other traffic keeps from sleeping looks for dead ranks after this many steps that did work.
const STEPS_PER_CHECK: u64 = 64;

/// Who is waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The rank's own thread.
    Rank,
    /// Another thread of the program's.
    Helper,
    /// The rank's own thread, holding the engine so that no handler runs.
    HandlersStopped,
}

/// A word that says more about a wait than its `what` does, and the function that puts the word into text.
pub type WaitSubject = (u64, fn(u64, &mut fmt::Formatter<'_>) -> fmt::Result);

/// What a thread waits for, and where in the program.
#[derive(Clone, Copy)]
pub struct Wait {
    pub what: &'static str,
    /// The rank that has to act.
    pub peer: Option<usize>,
    pub role: Role,
    /// The event is a post in the collective flags.
    pub on_flags: bool,
    /// The wait cannot end until other ranks' own threads call the library, so waking their co-processors is no use.
    pub needs_programs: bool,
    /// What a profile says has ended it.
    pub awaits: Awaits,
    /// The wait ends by itself after some time.
    pub timed: bool,
    pub subject: Option<WaitSubject>,
    pub at: &'static Location<'static>,
}

impl Wait {
    #[inline]
    #[track_caller]
    pub fn new(what: &'static str) -> Self {
        Self {
            what,
            peer: None,
            role: Role::Rank,
            on_flags: false,
            needs_programs: false,
            awaits: Awaits::Answers,
            timed: false,
            subject: None,
            at: Location::caller(),
        }
    }

    #[inline]
    #[track_caller]
    pub fn on(what: &'static str, peer: usize) -> Self {
        Self { peer: Some(peer), ..Self::new(what) }
    }

    /// A wait for room to send, in the queue to a `peer` or in the overflow.
    #[inline]
    #[track_caller]
    pub fn for_room(peer: Option<usize>) -> Self {
        Self { peer, awaits: Awaits::Room, ..Self::new("room to send") }
    }
}

impl Wait {
    /// What a report says of it.
    fn describe(&self, f: &mut fmt::Formatter<'_>, call: Option<ForeignCall>, detail: &str) -> fmt::Result {
        match (self.subject, self.peer) {
            (Some((word, show)), _) => show(word, f),
            (_, Some(peer)) => write!(f, "{} (rank {peer})", self.what),
            _ => f.write_str(self.what),
        }?;
        match call {
            Some(call) => {
                write!(f, " in {}{}", call.name, if detail.is_empty() { &call.detail } else { detail })
            }
            None => write!(f, " at {}{detail}", self.at),
        }
    }
}

impl fmt::Display for Waiter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.wait.describe(f, self.shared.foreign_call.get().map(|call| call()), &self.sleep.detail)
    }
}

/// One wait under way.
pub struct Waiter<'h> {
    shared: &'h SharedState,
    lane: &'h Lane,
    wait: Wait,
    /// This thread runs the step.
    drives: bool,
    /// The rank shows as waiting.
    present: bool,
    hold: Hold<'h>,
    idler: Idler,
    /// Nothing has happened for `BLOCKED_AFTER`.
    is_blocked: bool,
    sleep: Sleep,
    /// Set if the profiler records it.
    profiled: Option<Profiled>,
}

/// How a wait uses the engine.
#[derive(Default)]
struct Hold<'h> {
    /// Kept from turn to turn while spinning, and given up before a yield or a sleep.
    engine: Option<Guard<'h, Engine>>,
    /// The event is something that handlers do.
    on_engine: bool,
    /// The work count at the caller's last look at the engine.
    seen_work: Option<u64>,
    /// The engine was taken in this turn, so something may have been overlooked.
    missed: bool,
    /// The steps that did work during this wait.
    steps: u64,
}

impl SharedState {
    /// Waits until `ready` gives a value, or the job fails. The calling thread sends on `lane`.
    #[inline]
    pub fn wait<T>(
        &self,
        lane: &Lane,
        wait: Wait,
        mut ready: impl FnMut(&mut Waiter<'_>) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut waiter = Waiter::new(self, lane, wait);
        // A wait that ends at once runs no step.
        self.start_progress(false, false);
        loop {
            self.job.check()?;
            if let Some(value) = ready(&mut waiter)? {
                return Ok(value);
            }
            waiter.turn();
        }
    }
}

impl<'h> Waiter<'h> {
    #[inline]
    fn new(shared: &'h SharedState, lane: &'h Lane, wait: Wait) -> Self {
        Self {
            shared,
            lane,
            wait,
            drives: shared.is_driven_by(wait.role),
            present: false,
            hold: Hold::default(),
            idler: Idler::waiting(wait.role != Role::Helper && shared.alone.load(Relaxed))
                .with_system_calls(shared.job.endpoint.network().is_some()),
            is_blocked: false,
            sleep: Sleep::default(),
            profiled: (shared.profiler.as_deref().filter(|_| wait.role != Role::Helper))
                .map(|profiler| Profiled::begin(shared, lane, profiler, &wait)),
        }
    }

    #[inline]
    fn lock(&mut self) -> Option<&mut Engine> {
        if self.hold.engine.is_none() {
            self.hold.engine = self.shared.request_engine(self.lane);
            self.hold.missed |= self.hold.engine.is_none();
        }
        self.hold.engine.as_deref_mut()
    }

    /// The engine, if it is free and may have changed since this last returned it.
    #[inline]
    pub fn engine(&mut self) -> Option<&mut Engine> {
        self.hold.on_engine = true;
        if self.hold.seen_work == Some(self.shared.work_done()) {
            return None;
        }
        self.lock()?;
        self.hold.seen_work = Some(self.shared.work_done());
        self.hold.engine.as_deref_mut()
    }

    /// For an event that wakes nobody: look again within `limit`.
    #[inline]
    pub fn look_again_within(&mut self, limit: Duration) {
        self.sleep.limit = Some(limit);
    }

    /// The same, with a limit that grows as the wait does, so that a long wait costs next to nothing.
    #[inline]
    pub fn look_again_soon(&mut self) {
        self.look_again_within((self.idler.idle_for() / 16).max(SECOND_LOOK));
    }

    /// Makes the next call of [`Self::engine`] look, even if no work has been done.
    pub fn forget_engine(&mut self) {
        self.hold.seen_work = None;
    }

    /// Says that the wait is about to move on, so that it starts to spin afresh.
    #[inline]
    pub fn progressed(&mut self) {
        self.idler.reset();
        self.is_blocked = false;
        self.sleep.cancel(self.shared);
    }

    #[inline]
    fn turn(&mut self) {
        let shared = self.shared;
        // Only now, because a wait that ends at once runs no step and must not pass for a poll.
        if !self.present && self.wait.role != Role::Helper {
            self.present = true;
            shared.presence().toggle_waiting();
            self.lane.demand.begin_wait(&self.wait);
            if shared.offload == Offload::On {
                // The co-processor may be napping on what we queued.
                shared.start_progress(true, false);
            }
        }
        if (shared.has_deferred() || shared.global_lock.get().is_some())
            && self.wait.role == Role::Rank
            && self.yield_and_run_deferred()
        {
            return;
        }
        if !self.drives {
            self.hold.engine = None;
        } else if self.lock().is_some_and(|engine| shared.step_with(engine) == Step::Worked) {
            if self.wait.role == Role::Helper {
                self.hold.engine = None;
                shared.tell_rank();
            }
            self.hold.steps += 1;
            if self.hold.steps.is_multiple_of(STEPS_PER_CHECK) {
                shared.health.check_for_dead_ranks();
            }
            if self.profiled.is_some() && self.hold.steps.is_multiple_of(profiled::STEPS_PER_LOOK) {
                self.profile_progress(false);
            }
            if self.hold.steps > CLOSE_STEPS.into()
                && self.hold.engine.as_ref().is_some_and(|engine| engine.is_close_behind())
            {
                keep_distance();
            }
            return self.progressed();
        }
        let advice = self.idler.advise();
        if advice != Advice::Spin || self.hold.missed || self.idler.idle_for() >= BLOCKED_AFTER {
            self.idle(advice);
        }
    }

    /// Releases the global lock if another thread wants it. Then runs the deferred callbacks, which may run only on an
    /// application thread. True if the caller should look again.
    #[inline(never)]
    fn yield_and_run_deferred(&mut self) -> bool {
        let shared = self.shared;
        if let Some(global_lock) = shared.global_lock.get().filter(|global_lock| global_lock.is_wanted()) {
            (self.hold.engine, self.hold.seen_work) = (None, None);
            global_lock.release_briefly(None);
        }
        self.hold.on_engine |= shared.has_deferred();
        let ran = shared.has_deferred() && self.lock().is_some_and(|engine| shared.run_deferred(engine));
        if ran {
            shared.start_progress(false, true);
            self.progressed();
        }
        ran
    }

    #[inline(never)]
    fn idle(&mut self, advice: Advice) {
        let missed = std::mem::take(&mut self.hold.missed);
        if self.profiled.is_some() {
            self.profile_progress(advice != Advice::Spin);
        }
        if self.idler.idle_for() >= BLOCKED_AFTER || advice == Advice::Sleep {
            let was_blocked = std::mem::replace(&mut self.is_blocked, true);
            if let Some(peer) = self.wait.peer.filter(|&peer| !was_blocked && self.shared.job.is_near(peer)) {
                self.ring_again(peer);
            }
            if self.shared.offload == Offload::Auto {
                let blocked = Blocked {
                    shared: self.shared,
                    lane: self.lane,
                    engine: self.hold.engine.as_deref(),
                    wait: &self.wait,
                };
                self.lane.demand.idled(&blocked, !was_blocked, advice == Advice::Sleep);
            }
        }
        if advice == Advice::Spin && !missed {
            return;
        }
        self.hold.engine = None;
        if advice == Advice::Sleep {
            self.shared.health.check_for_dead_ranks();
        }
        if let Some(global_lock) = self.shared.global_lock.get().filter(|_| self.wait.role == Role::Rank) {
            // A bell has room for one sleeper, so threads under a global lock nap.
            global_lock.release_briefly(
                (advice == Advice::Sleep).then(|| (self.idler.idle_for() / NAP_SHARE).min(SECOND_LOOK)),
            );
            return self.forget_engine();
        }
        match advice {
            Advice::Spin => std::thread::yield_now(),
            Advice::Yield => self.idler.offer_core(self.shared.crowded.load(Relaxed)),
            Advice::Sleep => self.sleep(missed),
        }
    }

    /// Rings the peer with a fence, which the send lacked.
    fn ring_again(&self, peer: usize) {
        let job = &self.shared.job;
        fence(SeqCst);
        job.shm.bell(peer).ring();
        if self.shared.offload == Offload::On && self.hold.on_engine {
            // The answer comes through our own co-processor, which can wake up meanwhile.
            job.shm.bell(job.rank).wake(Sleeper::Coprocessor);
        }
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.present {
            self.shared.presence().toggle_waiting();
        }
        self.lane.demand.end_wait(self.shared);
        if self.sleep.has_begun() {
            self.stop_sleeping();
        }
        if self.profiled.is_some() {
            self.end_profile();
        }
    }
}
