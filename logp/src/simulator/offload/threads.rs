//! When each rank's thread and its co-processor do their tasks, and how ranks take turns on a core.
//!
//! A rank that waits runs handlers. One that computes runs them at its polls, or lets its co-processor do so once that has been
//! woken. A co-processor on its rank's core is modelled as that rank's own thread, which stops computing meanwhile.

use std::collections::{BTreeSet, VecDeque};

use amlink_profile::account::{TICK, max_follow_ups};

use super::{Event, Run, Scenario, Task};
use crate::Offload;
use crate::schedule::Kind;

/// How long Linux lets a rank compute while another is ready to run on its core.
const SLICE_NS: f64 = 3e6;
/// How long a rank that waits on a shared core keeps yielding it, before it sleeps.
const YIELDING_NS: f64 = 300e3;
/// A co-processor that has its own core leaves the handlers to a rank that polls at least this often.
const POLLING_PERIOD_NS: f64 = 40e3;
/// How long a co-processor stays for the next piece of a transfer, beyond the time for a follow-up.
const NEXT_PIECE_NS: f64 = 30e3;
/// Two times that differ by less than this differ only by rounding.
const ROUNDING_NS: f64 = 1.0;

#[derive(Default)]
pub struct Core {
    holder: Option<u32>,
    /// The last rank that it ran; and since when it has, or since when it has had none.
    last: Option<u32>,
    since_ns: f64,
    ready: BTreeSet<u32>,
}

/// A calc of the program's that has begun.
#[derive(Clone, Copy)]
struct Calc {
    operation: u32,
    left_ns: f64,
    poll_ns: f64,
}

/// Why a rank stops computing.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Poll,
    /// A co-processor that lingers was awake already.
    Coprocessor {
        lingered: bool,
    },
    End,
    Slice,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Idle,
    /// It is ready, and another rank has its core.
    Ready,
    /// It does a task; or, with none, it is being switched to.
    Busy(Option<Task>),
    Computing {
        since_ns: f64,
        until_ns: f64,
        cause: Cause,
    },
}

#[derive(Default)]
pub struct Rank {
    /// The program's tasks; and the handlers', of which what they send goes first.
    pub program: VecDeque<Task>,
    pub outputs: VecDeque<Task>,
    pub arrivals: VecDeque<Task>,
    state: State,
    /// It counts the changes of state, so that an event can be seen to be out of date.
    plans: u32,
    calc: Option<Calc>,
    /// The computing since the last poll or wait.
    unpolled_ns: f64,
    /// While it runs handlers and the program could go on: how many more arrivals it takes.
    serving: Option<usize>,
    /// The task of a co-processor that has its own core.
    apart: Option<Task>,
    /// For a co-processor on the rank's core: when it will have woken, whether it runs now, and when it last did.
    woken_ns: Option<f64>,
    pub is_interrupted: bool,
    served_ns: Option<f64>,
    follow_ups: u8,
    /// The last piece that it handled was not the end of its message.
    pub is_expecting: bool,
    pub is_in_barrier: bool,
    /// How many its last send or barrier stood for, less one.
    pub more_repeats: f64,
    pub finish_ns: f64,
}

impl Rank {
    fn has_handlers_work(&self) -> bool {
        !self.outputs.is_empty() || !self.arrivals.is_empty()
    }

    pub fn repeats(&self) -> f64 {
        1.0 + self.more_repeats
    }

    /// Whether its own thread would not run a handler that is due.
    pub fn is_absent(&self) -> bool {
        self.calc.is_some() && !self.is_interrupted
    }

    pub fn is_still_idle(&self, plans: u32) -> bool {
        matches!(self.state, State::Idle) && self.plans == plans
    }
}

impl Scenario {
    /// How soon after an answer the next request of a series arrives, if there is one.
    pub(super) fn follow_up_ns(&self) -> f64 {
        if self.transport.is_network() { 50e3 } else { 5e3 }
    }
}

impl Run<'_> {
    fn core(&mut self, rank: u32) -> &mut Core {
        let cores = self.cores.len();
        &mut self.cores[rank as usize % cores]
    }

    /// Sets what a rank does next, which ends at some time unless it is idle.
    fn plan(&mut self, rank: u32, state: State, until_ns: Option<f64>) -> u32 {
        let own = &mut self.ranks[rank as usize];
        (own.state, own.plans) = (state, own.plans.wrapping_add(1));
        let plans = own.plans;
        until_ns.inspect(|&time| self.later(time, Event::Stops(rank, plans)));
        plans
    }

    /// For a rank that may have something new to do.
    pub(super) fn reconsider(&mut self, rank: u32) {
        self.serve_apart(rank);
        let own = &self.ranks[rank as usize];
        match own.state {
            State::Idle if !own.program.is_empty() || (own.has_handlers_work() && self.may_handle(rank)) => {
                self.end_idling(rank);
                self.take_core(rank);
            }
            State::Computing { since_ns, until_ns, .. } => {
                let (sooner_ns, cause) = self.next_stop(rank, since_ns);
                if sooner_ns < until_ns {
                    self.plan(
                        rank,
                        State::Computing { since_ns, until_ns: sooner_ns, cause },
                        Some(sooner_ns),
                    );
                }
            }
            _ => {}
        }
    }

    fn take_core(&mut self, rank: u32) {
        let (now, core) = (self.now, self.core(rank));
        if let Some(holder) = core.holder {
            core.ready.insert(rank);
            self.plan(rank, State::Ready, None);
            return self.changed.push(holder);
        }
        let (last, free_ns) = (core.last.replace(rank), now - std::mem::replace(&mut core.since_ns, now));
        core.holder = Some(rank);
        match last.map_or(0.0, |last| self.switching_ns(last, rank, free_ns)) {
            0.0 => self.go_on(rank),
            time => {
                // A switch uses up half a slice at most, or ranks would pass the core on for ever and never compute.
                self.core(rank).since_ns += (time - SLICE_NS / 2.0).max(0.0);
                self.plan(rank, State::Busy(None), Some(now + time));
            }
        }
    }

    /// The time until a core runs `rank`, if `last` left it so long ago. Ranks that wait yield to each other in a circle, so the
    /// core passes through all those in between, until they have gone to sleep.
    fn switching_ns(&self, last: u32, rank: u32, free_ns: f64) -> f64 {
        let (cores, switch) = (self.cores.len() as u32, self.scenario.parameters.switch);
        let (sharing, own) =
            ((self.ranks.len() as u32 - rank % cores).div_ceil(cores), &self.ranks[rank as usize]);
        if sharing == 1 || switch == 0.0 {
            return 0.0;
        }
        let places = f64::from((rank / cores + sharing - last / cores) % sharing);
        match free_ns > YIELDING_NS || own.calc.is_some() {
            true => switch,
            false => (places * switch - free_ns).rem_euclid(f64::from(sharing) * switch) * own.repeats(),
        }
    }

    fn leave_core(&mut self, rank: u32) {
        let (now, core) = (self.now, self.core(rank));
        (core.holder, core.since_ns) = (None, now);
        if let Some(&next) = core.ready.range(rank..).chain(&core.ready).next() {
            core.ready.remove(&next);
            self.take_core(next);
        }
    }

    /// Whether handlers may run on the rank's own core now.
    fn may_handle(&self, rank: u32) -> bool {
        !self.is_apart || (self.scenario.offload != Offload::On && self.ranks[rank as usize].apart.is_none())
    }

    /// For a rank that has its core and has finished what it was doing.
    fn go_on(&mut self, rank: u32) {
        loop {
            self.assign_ready();
            let (may_handle, own) = (self.may_handle(rank), &mut self.ranks[rank as usize]);
            let waits = own.calc.is_none() && own.program.is_empty();
            let mut task =
                (may_handle && (waits || own.serving.is_some())).then(|| own.outputs.pop_front()).flatten();
            if task.is_none() && may_handle && (waits || own.serving.is_some_and(|more| more > 0)) {
                (task, own.serving) =
                    (own.arrivals.pop_front(), own.serving.map(|more| more.saturating_sub(1)));
            }
            if task.is_none() {
                own.serving = None;
                if std::mem::take(&mut own.is_interrupted) {
                    own.served_ns = Some(self.now);
                }
                if own.calc.is_some() {
                    return self.compute(rank);
                }
                task = own.program.pop_front();
                if task.is_some() {
                    own.is_in_barrier = false;
                    self.end_wait(rank);
                }
            }
            let own = &mut self.ranks[rank as usize];
            if waits {
                (own.unpolled_ns, own.woken_ns, own.served_ns) = (0.0, None, None);
            }
            let Some(task) = task else {
                let plans = self.plan(rank, State::Idle, None);
                self.begin_idling(rank, plans);
                return self.leave_core(rank);
            };
            let Some(time) = self.begin(task) else { continue };
            match task {
                Task::Operation(operation, _) if self.is_computing(operation) => {
                    let poll_ns = Some(self.scenario.poll_ns).filter(|&poll_ns| poll_ns > 0.0);
                    let poll_ns = poll_ns.unwrap_or(self.detail(operation).poll_ns.into());
                    self.ranks[rank as usize].calc = Some(Calc { operation, left_ns: time, poll_ns });
                }
                _ => {
                    self.plan(rank, State::Busy(Some(task)), Some(self.now + time));
                    return;
                }
            }
        }
    }

    fn is_computing(&self, operation: u32) -> bool {
        let operation = self.progress.operation(operation);
        operation.kind == Kind::Calc && operation.cpu == 0 && operation.library.is_none()
    }

    fn compute(&mut self, rank: u32) {
        let (until_ns, cause) = self.next_stop(rank, self.now);
        self.plan(rank, State::Computing { since_ns: self.now, until_ns, cause }, Some(until_ns));
        self.serve_apart(rank);
    }

    /// When a rank that has been computing since some time will stop, as things stand.
    fn next_stop(&mut self, rank: u32, since_ns: f64) -> (f64, Cause) {
        let (now, core) = (self.now, self.core(rank));
        let contested_ns = (!core.ready.is_empty()).then_some(core.since_ns);
        let coprocessor = self.coprocessor_starts(rank, since_ns);
        let own = &self.ranks[rank as usize];
        let Calc { left_ns, poll_ns, .. } = own.calc.expect("it computes");
        let (end_ns, first_ns) = (since_ns + left_ns, since_ns + (poll_ns - own.unpolled_ns).max(0.0));
        let poll = (poll_ns > 0.0 && own.has_handlers_work() && self.may_handle(rank)).then(|| {
            let time = first_ns + ((now - first_ns) / poll_ns).ceil().max(0.0) * poll_ns;
            // A poll at the very end of the calc is within it.
            (if (time - end_ns).abs() < ROUNDING_NS { end_ns } else { time }.max(now), Cause::Poll)
        });
        // A calc of many slices takes longer ones, or simulating it would take as long.
        let slice = contested_ns.map(|since_ns| {
            ((since_ns + SLICE_NS.max(left_ns / 16.0).max(now / 1e9)).max(now), Cause::Slice)
        });
        let stops = [poll, Some((end_ns, Cause::End)), coprocessor, slice].into_iter().flatten();
        stops.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a calc has an end")
    }

    /// When the co-processor on a computing rank's core will take that core, if it has anything to do.
    fn coprocessor_starts(&mut self, rank: u32, since_ns: f64) -> Option<(f64, Cause)> {
        let (Scenario { offload, transport, .. }, now) = (self.scenario, self.now);
        let own = &self.ranks[rank as usize];
        if self.is_apart || offload == Offload::Off || !own.has_handlers_work() {
            return None;
        }
        let linger_ns = self.scenario.follow_up_ns() + if own.is_expecting { NEXT_PIECE_NS } else { 0.0 };
        let may_follow = own.is_expecting || own.follow_ups < max_follow_ups(transport.is_network());
        if may_follow && own.served_ns.is_some_and(|served| now <= served + linger_ns) {
            return Some((now, Cause::Coprocessor { lingered: true }));
        }
        // A tick serves a rank that has made no call since the tick before.
        let tick_ns = TICK.as_nanos() as f64;
        let tick = ((since_ns - own.unpolled_ns + tick_ns).max(now) / tick_ns).ceil() * tick_ns;
        let has_outputs = !own.outputs.is_empty();
        match offload {
            Offload::On => self.wake(rank),
            _ if has_outputs => self.demand.iter_mut().for_each(|demand| demand.note_backlog(rank)),
            _ => {}
        }
        let woken_ns = self.ranks[rank as usize].woken_ns;
        Some((
            woken_ns.map_or(tick, |woken| woken.max(now).min(tick)),
            Cause::Coprocessor { lingered: false },
        ))
    }

    /// Starts to wake the co-processor on a rank's core, unless that has been done.
    pub(super) fn wake(&mut self, rank: u32) {
        if self.ranks[rank as usize].woken_ns.is_none() {
            self.ranks[rank as usize].woken_ns =
                Some(self.now + self.scenario.parameters.wake * self.repeats_at(rank));
            self.changed.push(rank);
        }
    }

    /// How many round trips the first message at a rank stands for.
    fn repeats_at(&self, rank: u32) -> f64 {
        match self.ranks[rank as usize].arrivals.front() {
            Some(&Task::Arrival(send, _)) => self.detail(send).repeats.into(),
            _ => 1.0,
        }
    }

    /// Whether a rank's co-processor has left in the middle of a series that was too long for it.
    pub(super) fn has_outlasted(&mut self, rank: u32) -> bool {
        let (most, own) =
            (max_follow_ups(self.scenario.transport.is_network()), &mut self.ranks[rank as usize]);
        let has_outlasted = own.follow_ups >= most;
        if has_outlasted {
            (own.follow_ups, own.served_ns) = (0, None);
        }
        has_outlasted
    }

    pub(super) fn stop(&mut self, rank: u32, plans: u32) {
        let (now, polls_between) = (self.now, self.progress.schedule.details.is_empty());
        let interrupt_ns = self.scenario.parameters.interrupt * self.repeats_at(rank);
        let own = &mut self.ranks[rank as usize];
        match own.state {
            _ if own.plans != plans => return,
            State::Busy(Some(task)) => {
                // A long send polls between its pieces.
                let is_sending = matches!(task, Task::Operation(_, 1..) | Task::Admitted(..));
                if own.serving.is_none()
                    && (polls_between || is_sending)
                    && !matches!(task, Task::Arrival(..))
                {
                    own.serving = Some(own.arrivals.len());
                }
                self.complete(task);
            }
            State::Computing { since_ns, cause, .. } => {
                let calc = own.calc.as_mut().expect("it computes");
                let past_ns = now - since_ns - (calc.poll_ns - own.unpolled_ns).max(0.0) + ROUNDING_NS;
                let has_polled = calc.poll_ns > 0.0 && past_ns >= 0.0;
                calc.left_ns = (calc.left_ns - (now - since_ns)).max(0.0);
                own.unpolled_ns =
                    if has_polled { past_ns % calc.poll_ns } else { own.unpolled_ns + now - since_ns };
                match cause {
                    Cause::Poll => {
                        (own.serving, own.unpolled_ns, own.woken_ns) = (Some(own.arrivals.len()), 0.0, None)
                    }
                    Cause::Coprocessor { lingered } => {
                        let spun_ns = own.served_ns.map_or(0.0, |served| now - served.max(since_ns));
                        calc.left_ns += if lingered { spun_ns } else { interrupt_ns };
                        own.follow_ups =
                            if lingered { own.follow_ups + u8::from(!own.is_expecting) } else { 0 };
                        (own.serving, own.is_interrupted, own.woken_ns) = (Some(usize::MAX), true, None);
                    }
                    Cause::End => {
                        let operation = calc.operation;
                        (own.calc, own.serving) = (None, polls_between.then_some(own.arrivals.len()));
                        self.end(operation);
                    }
                    Cause::Slice => {
                        self.leave_core(rank);
                        return self.take_core(rank);
                    }
                }
            }
            _ => {}
        }
        self.go_on(rank);
    }

    /// Starts the next task on a co-processor that has its own core, if that is for it to do.
    fn serve_apart(&mut self, rank: u32) {
        while self.is_apart {
            let own = &mut self.ranks[rank as usize];
            let polls_seldom =
                own.calc.is_some_and(|calc| calc.poll_ns == 0.0 || calc.poll_ns > POLLING_PERIOD_NS);
            let is_away = polls_seldom && matches!(own.state, State::Computing { .. });
            let may_serve = own.apart.is_none() && (is_away || self.scenario.offload == Offload::On);
            let next = may_serve.then(|| own.outputs.pop_front().or_else(|| own.arrivals.pop_front()));
            let Some(task) = next.flatten() else { return };
            if let Some(time) = self.begin(task) {
                self.ranks[rank as usize].apart = Some(task);
                self.later(self.now + time, Event::CoprocessorIsDone(rank));
            }
        }
    }

    pub(super) fn coprocessor_is_done(&mut self, rank: u32) {
        self.ranks[rank as usize].apart.take().inspect(|&task| self.complete(task));
        self.changed.push(rank);
    }
}
