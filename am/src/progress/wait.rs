//! The one loop in which every call waits: look, run the step, idle, and in the end sleep.
//!
//! Going to sleep takes two turns. The first prepares the bell; the caller then looks again and the step runs
//! again; only the second sleeps. The first sleep is short, because senders ring without a fence.

use super::demand::Blocked;
use super::engine::{CLOSE_STEPS, Engine, keep_distance};
use super::hub::Hub;
use super::lane::Lane;
use super::stall::{self, Stall};
use crate::profile::Profiler;
use crate::team::signature::Signature;
use crate::{Offload, Result};
use amlink_nic::{Sleeper, Ticket};
use amlink_offload::{Advice, Idler, SECOND_LOOK, Step, Stepper};
use std::fmt;
use std::panic::Location;
use std::sync::MutexGuard;
use std::sync::atomic::{Ordering::*, fence};
use std::time::Duration;

/// After this long, a waiter counts as blocked.
const BLOCKED_AFTER: Duration = Duration::from_micros(1);
/// Woken this often in vain by a co-processor's work, a waiter naps instead and lets it get on.
const MAX_VAIN_WAKES: u32 = 8;
/// A nap adds at most this share to the time waited so far.
const NAP_SHARE: u32 = 32;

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
    Bystander,
}

/// What a thread waits for, and where in the program.
#[derive(Clone, Copy)]
pub struct Wait {
    pub what: &'static str,
    /// The rank that has to act.
    pub peer: Option<usize>,
    pub role: Role,
    /// The event is a post on a board.
    pub on_board: bool,
    /// It cannot end until the other ranks' own threads call the library, so waking their co-processors is no use.
    pub needs_programs: bool,
    /// It is the one wait of a meeting.
    pub meets: bool,
    /// The wait ends by itself after some time.
    pub timed: bool,
    /// The collective that it is for.
    pub subject: Option<Signature>,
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
            on_board: false,
            needs_programs: false,
            meets: false,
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
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.subject, self.peer) {
            (Some(subject), _) => write!(f, "{subject} at {}", self.at),
            (_, Some(peer)) => write!(f, "{} (rank {peer}) at {}", self.what, self.at),
            _ => write!(f, "{} at {}", self.what, self.at),
        }
    }
}

pub struct Waiter<'h> {
    hub: &'h Hub,
    lane: &'h Lane,
    wait: Wait,
    drives: bool,
    /// The rank shows as waiting.
    present: bool,
    /// Kept from turn to turn while spinning, and given up before a yield or a sleep.
    engine: Option<MutexGuard<'h, Engine>>,
    idler: Idler,
    /// The event is something that handlers do.
    on_engine: bool,
    /// The work count at the caller's last look at the engine.
    seen_work: Option<u64>,
    /// The engine was taken in this turn, so something may have been overlooked.
    missed: bool,
    ticket: Option<Ticket>,
    looked_again: bool,
    /// The steps that did work during this wait.
    steps: u64,
    vain_wakes: u32,
    max_sleep: Option<Duration>,
    /// Nothing has happened for `BLOCKED_AFTER`.
    is_blocked: bool,
    watching: bool,
    on_board: bool,
    noted: bool,
    stall: Option<Box<Stall>>,
    /// When it began, if that is to be recorded.
    began: Option<u64>,
}

impl Hub {
    /// Waits until `ready` gives a value, or the job fails. The calling thread sends on `lane`.
    #[inline]
    pub fn wait<T>(
        &self,
        lane: &Lane,
        wait: Wait,
        mut ready: impl FnMut(&mut Waiter<'_>) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut waiter = Waiter::new(self, lane, wait);
        if self.is_self_driven() {
            // A wait that ends at once runs no step, and nobody else would send these.
            self.member.transmit();
        }
        loop {
            self.member.check()?;
            if let Some(value) = ready(&mut waiter)? {
                return Ok(value);
            }
            waiter.turn();
        }
    }
}

impl<'h> Waiter<'h> {
    #[inline]
    fn new(hub: &'h Hub, lane: &'h Lane, wait: Wait) -> Self {
        Self {
            hub,
            lane,
            wait,
            drives: hub.is_driven_by(wait.role),
            present: false,
            engine: None,
            idler: Idler::waiting(wait.role != Role::Helper && hub.alone.load(Relaxed))
                .with_turns(hub.member.network.is_some()),
            on_engine: false,
            seen_work: None,
            missed: false,
            ticket: None,
            looked_again: false,
            steps: 0,
            vain_wakes: 0,
            max_sleep: None,
            is_blocked: false,
            watching: false,
            on_board: false,
            noted: false,
            stall: None,
            began: hub.profiler.as_deref().filter(|_| wait.role != Role::Helper).map(Profiler::now),
        }
    }

    #[inline]
    fn lock(&mut self) -> Option<&mut Engine> {
        if self.engine.is_none() {
            self.engine = self.hub.try_engine();
            self.missed |= self.engine.is_none();
        }
        self.engine.as_deref_mut()
    }

    /// The engine, if it is free and may have changed since this last returned it.
    #[inline]
    pub fn engine(&mut self) -> Option<&mut Engine> {
        self.on_engine = true;
        if self.seen_work == Some(self.hub.work_done()) {
            return None;
        }
        self.lock()?;
        self.seen_work = Some(self.hub.work_done());
        self.engine.as_deref_mut()
    }

    /// For an event that wakes nobody: look again within `limit`.
    #[inline]
    pub fn look_again_within(&mut self, limit: Duration) {
        self.max_sleep = Some(limit);
    }

    /// The same, with a limit that grows as the wait does, so that a long wait costs next to nothing.
    #[inline]
    pub fn look_again_soon(&mut self) {
        self.look_again_within((self.idler.idle_for() / 16).max(SECOND_LOOK));
    }

    /// Makes the next call of [`Self::engine`] look, even if no work has been done.
    pub fn forget_engine(&mut self) {
        self.seen_work = None;
    }

    /// Says that the wait is about to move on, so that it starts to spin afresh.
    #[inline]
    pub fn progressed(&mut self) {
        self.idler.reset();
        (self.ticket, self.is_blocked) = (None, false);
        if self.stall.take().is_some() {
            stall::end(&self.hub.member);
        }
    }

    #[inline]
    fn turn(&mut self) {
        let hub = self.hub;
        // Only now, because a wait that ends at once runs no step and must not pass for a poll.
        if !self.present && self.wait.role != Role::Helper {
            self.present = true;
            hub.presence().toggle_waiting();
            self.lane.demand.begin_wait(&self.wait);
            if hub.offload == Offload::On && hub.member.network.is_some() {
                // It may be napping on what we queued.
                fence(SeqCst);
                hub.member.fabric.bell(hub.member.rank).wake(Sleeper::Coprocessor);
            }
        }
        if (hub.has_chores() || hub.turns.get().is_some()) && self.wait.role == Role::Rank && self.oblige() {
            return;
        }
        if !self.drives {
            self.engine = None;
        } else if self.lock().is_some_and(|engine| hub.step_with(engine) == Step::Worked) {
            if self.wait.role == Role::Helper {
                self.engine = None;
                hub.tell_rank();
            }
            self.steps += 1;
            if self.steps.is_multiple_of(STEPS_PER_CHECK) {
                hub.member.check_for_dead_ranks();
            }
            if self.steps > CLOSE_STEPS.into()
                && self.engine.as_ref().is_some_and(|engine| engine.is_close_behind())
            {
                keep_distance();
            }
            return self.progressed();
        }
        let advice = self.idler.advise();
        if advice != Advice::Spin || self.missed || self.idler.idle_for() >= BLOCKED_AFTER {
            self.idle(advice);
        }
    }

    /// Does the chores, and lets the program's other threads have their turn. True if the caller should look again.
    #[inline(never)]
    fn oblige(&mut self) -> bool {
        let hub = self.hub;
        if let Some(turns) = hub.turns.get().filter(|turns| turns.is_wanted()) {
            (self.engine, self.seen_work) = (None, None);
            turns.give_way(None);
        }
        self.on_engine |= hub.has_chores();
        let attended = hub.has_chores() && self.lock().is_some_and(|engine| hub.attend(engine));
        if attended {
            hub.member.hand_over_backlog();
            self.progressed();
        }
        attended
    }

    #[inline(never)]
    fn idle(&mut self, advice: Advice) {
        let missed = std::mem::take(&mut self.missed);
        if self.idler.idle_for() >= BLOCKED_AFTER || advice == Advice::Sleep {
            let was_blocked = std::mem::replace(&mut self.is_blocked, true);
            if let Some(peer) = self.wait.peer.filter(|&peer| !was_blocked && self.hub.member.is_near(peer)) {
                self.ring_again(peer);
            }
            if self.hub.offload == Offload::Auto {
                let blocked = Blocked {
                    hub: self.hub,
                    lane: self.lane,
                    engine: self.engine.as_deref(),
                    wait: &self.wait,
                };
                self.lane.demand.idled(&blocked, !was_blocked, advice == Advice::Sleep);
            }
        }
        if advice == Advice::Spin && !missed {
            return;
        }
        self.engine = None;
        if advice == Advice::Sleep {
            self.hub.member.check_for_dead_ranks();
        }
        if let Some(turns) = self.hub.turns.get().filter(|_| self.wait.role == Role::Rank) {
            // A bell has room for one sleeper, so these nap.
            turns.give_way(
                (advice == Advice::Sleep).then(|| (self.idler.idle_for() / NAP_SHARE).min(SECOND_LOOK)),
            );
            return self.forget_engine();
        }
        match advice {
            Advice::Spin => std::thread::yield_now(),
            Advice::Yield => self.idler.offer_core(self.hub.crowded.load(Relaxed)),
            Advice::Sleep => self.sleep(missed),
        }
    }

    /// Rings the peer with a fence, which the send lacked.
    fn ring_again(&self, peer: usize) {
        let member = &self.hub.member;
        fence(SeqCst);
        member.fabric.bell(peer).ring();
        if self.hub.offload == Offload::On && self.on_engine {
            // The answer comes through our own co-processor, which can wake up meanwhile.
            member.fabric.bell(member.rank).wake(Sleeper::Coprocessor);
        }
    }

    fn sleep(&mut self, missed: bool) {
        let member = &self.hub.member;
        let bell = member.fabric.bell(member.rank);
        let Some(ticket) = self.ticket else {
            self.watch(self.on_engine && self.vain_wakes < MAX_VAIN_WAKES);
            if self.wait.on_board && !std::mem::replace(&mut self.on_board, true) {
                member.fabric.board_sleepers().fetch_add(1, Relaxed);
            }
            (self.ticket, self.looked_again) = (Some(bell.prepare(Sleeper::Program, self.drives)), false);
            return;
        };
        let napping = self.vain_wakes >= MAX_VAIN_WAKES;
        let nap = napping.then(|| (self.idler.idle_for() / NAP_SHARE).min(SECOND_LOOK));
        // Only the rank's own thread can sleep on its sockets.
        let network = member.network.as_ref().filter(|_| self.drives || self.wait.role == Role::Bystander);
        let is_deaf = network.is_some() && self.wait.role == Role::Helper;
        let brief = (missed || !self.looked_again || is_deaf).then_some(SECOND_LOOK);
        if self.looked_again && self.wait.role != Role::Helper && !std::mem::replace(&mut self.noted, true) {
            member.fabric.note(member.rank).write(self.wait);
        }
        let may_stall = self.wait.role == Role::Rank && !self.wait.timed;
        if may_stall && self.noted && !missed && self.idler.idle_for() >= stall::PATIENCE {
            self.stall.get_or_insert_default().beat(self.hub, &self.wait);
        }
        let before = self.hub.work_done();
        let limit = [nap, brief, self.max_sleep.take(), Some(stall::BEAT)].into_iter().flatten().min();
        let woken = match network {
            Some(network) if !is_deaf => network.sleep(ticket, !missed, limit),
            _ => bell.sleep(ticket, limit),
        };
        self.looked_again = true;
        if napping && self.hub.work_done() == before {
            (self.ticket, self.vain_wakes) = (None, 0);
        } else if woken {
            self.ticket = None;
            self.vain_wakes += u32::from(!self.drives && self.watching);
        }
    }

    fn watch(&mut self, watching: bool) {
        if std::mem::replace(&mut self.watching, watching) != watching {
            self.hub.watching.store(watching, Relaxed);
        }
    }

    #[cold]
    fn clean_up(&mut self) {
        let member = &self.hub.member;
        self.watch(false);
        if let Some((profiler, began)) = self.hub.profiler.as_ref().zip(self.began) {
            profiler.note_wait(&self.wait, began, self.present);
        }
        if self.on_board {
            member.fabric.board_sleepers().fetch_sub(1, Relaxed);
        }
        if self.noted {
            stall::end(member);
            member.fabric.note(member.rank).write("");
        }
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.present {
            self.hub.presence().toggle_waiting();
        }
        self.lane.demand.end_wait(self.hub);
        if self.watching | self.on_board | self.noted | self.began.is_some() {
            self.clean_up();
        }
    }
}
