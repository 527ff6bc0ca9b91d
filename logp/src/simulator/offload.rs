//! The model with co-processors. Unlike in LogGOPS, a dependency carries its time from one thread to another.
//!
//! Operations on CPU 0 are the program's. Arrivals, and operations on any other CPU, are handlers' work. This file has what
//! each piece of work costs and does. [`threads`] decides when it is done, [`channels`] is flow control, and [`demand`] is how
//! a blocked rank wakes a co-processor.

mod channels;
mod demand;
mod threads;

use channels::Channels;
use demand::Demand;
use threads::{Core, Rank};

use super::{Outcome, Progress, Queue, check_times};
use crate::schedule::{Detail, Kind, Library, Operation, Schedule};
use crate::{Offload, Parameters, Result, Transport};

/// How a job is run. Here two ranks compute, first with a core each and then on one core.
///
/// ```
/// use amlink_logp::{Offload, Parameters, Scenario, Schedule};
///
/// let schedule = Schedule::from_goal("num_ranks 2  rank 0 { calc 100 }  rank 1 { calc 100 }")?;
/// let mut scenario = Scenario::new(Offload::Off, Parameters::default());
/// assert_eq!(scenario.simulate(&schedule)?.last_ns(), 100.0);
/// scenario.cores = 1;
/// assert_eq!(scenario.simulate(&schedule)?.last_ns(), 200.0);
/// # Ok::<(), amlink_logp::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scenario {
    /// Who runs handlers.
    pub offload: Offload,
    /// What things cost in that mode.
    pub parameters: Parameters,
    /// How long a rank computes between polls. With 0, it polls only between operations, or where its profile says.
    pub poll_ns: f64,
    /// The cores of the whole job. With fewer than twice the ranks, a co-processor shares its rank's; with fewer than the
    /// ranks, those share too. With 0, there is one for each rank.
    pub cores: usize,
    /// Over TCP, more data can be in flight, and a co-processor lingers for longer.
    pub transport: Transport,
    /// The short messages that can be in flight from one rank to another in shared memory.
    pub ring_bytes: usize,
}

/// A piece of work that nothing interrupts, unless it is a calc of the program's.
#[derive(Clone, Copy)]
enum Task {
    /// An operation. A send has got as far as this piece.
    Operation(u32, u8),
    /// The same for a send whose turn in its channel has come.
    Admitted(u32, u8),
    /// A piece of a message has arrived.
    Arrival(u32, u8),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrives(u32, u8),
    Ends(u32),
    /// What a rank's core is doing for it ends, unless the plan has changed since this count of plans.
    Stops(u32, u32),
    /// A co-processor that has a core of its own has done a task.
    CoprocessorIsDone(u32),
    /// A rank that is still in the same idle spell asks for progress.
    Asks(u32, u32),
}

struct Run<'s> {
    scenario: Scenario,
    progress: Progress<'s>,
    now: f64,
    queue: Queue<(u64, Event)>,
    numbered: u64,
    cores: Vec<Core>,
    ranks: Vec<Rank>,
    channels: Channels,
    demand: Option<Demand>,
    /// The co-processors have cores of their own.
    is_apart: bool,
    /// For each round of collective flags, the members that have posted.
    posts: Vec<Vec<u32>>,
    /// The ranks that may have something new to do.
    changed: Vec<u32>,
    /// When each operation ended, for a replay.
    ends_ns: Vec<f64>,
}

impl Run<'_> {
    fn later(&mut self, time: f64, event: Event) {
        self.numbered += 1;
        self.queue.push(time, (self.numbered, event));
    }

    fn detail(&self, operation: u32) -> Detail {
        self.progress.schedule.details.get(operation as usize).copied().unwrap_or(Detail::PLAIN)
    }

    /// Gives a task to the threads of the rank that must do it.
    fn assign(&mut self, task: Task) {
        let rank = match task {
            Task::Arrival(send, _) => {
                let rank = self.progress.operation(send).peer;
                self.ranks[rank as usize].arrivals.push_back(task);
                rank
            }
            Task::Operation(index, _) | Task::Admitted(index, _) => {
                let Operation { rank, cpu, kind, .. } = self.progress.operation(index);
                let own = &mut self.ranks[rank as usize];
                if cpu == 0 && kind != Kind::Receive { &mut own.program } else { &mut own.outputs }
                    .push_back(task);
                rank
            }
        };
        self.changed.push(rank);
    }

    fn make_ready(&mut self, index: u32) {
        self.progress.events += 1;
        if self.progress.operation(index).kind != Kind::Receive {
            return self.assign(Task::Operation(index, 0));
        }
        self.progress.release(index, true, false);
        self.progress.post(index).inspect(|_| self.matched(index));
    }

    fn matched(&mut self, receive: u32) {
        match self.progress.operation(receive).library {
            Some(_) => self.assign(Task::Operation(receive, 0)),
            None => self.end(receive),
        }
    }

    fn end(&mut self, index: u32) {
        let rank = self.progress.operation(index).rank;
        self.ranks[rank as usize].finish_ns = self.now;
        self.ends_ns.get_mut(index as usize).into_iter().for_each(|end| *end = self.now);
        self.progress.release(index, false, true);
    }

    /// Starts a task and returns how long it takes, or `None` if it has nothing more for its thread to do now.
    fn begin(&mut self, task: Task) -> Option<f64> {
        let (Task::Operation(index, piece) | Task::Admitted(index, piece) | Task::Arrival(index, piece)) =
            task;
        let (operation, detail, costs) =
            (self.progress.operation(index), self.detail(index), self.scenario.parameters);
        let (size, records) = (operation.size as f64, f64::from(detail.records));
        let pieces: f64 = if operation.kind == Kind::Send {
            self.channels.pieces(&operation, &detail).0.into()
        } else {
            1.0
        };
        if let Task::Arrival(..) = task {
            return Some(
                (records * costs.occupancy
                    + records * costs.copy(size / records)
                    + f64::from(detail.handlers_ns))
                    / pieces,
            );
        }
        if operation.cpu == 0 && matches!(operation.kind, Kind::Send | Kind::Barrier) {
            self.ranks[operation.rank as usize].more_repeats = f64::from(detail.repeats) - 1.0;
        }
        let time = match (operation.kind, operation.library) {
            (Kind::Send, _) => {
                let repeats = f64::from(detail.repeats);
                let arrival = self.now + costs.send + repeats * costs.flight(size / pieces.max(records));
                let arrival = self.enter_channel(task, index, arrival)?;
                self.later(arrival, Event::Arrives(index, piece));
                // A stream of records over TCP shares its system calls.
                let is_batched = self.scenario.transport.is_network();
                let further = if is_batched { costs.send.min(costs.occupancy) } else { costs.send };
                Some((costs.send + (records - 1.0) * further + records * costs.copy(size / records)) / pieces)
            }
            (Kind::Barrier, _) => {
                // The last to post reads the others' flags at once, and keeps its core.
                self.post(index, operation, detail)
            }
            (_, Some(Library::Starts)) => Some(costs.call),
            (_, Some(Library::Stages)) => Some(costs.stage_start + size * costs.stage),
            (_, Some(Library::Combines)) => Some(size * costs.combine),
            (_, None) => Some(size),
        };
        if piece == 0 && operation.kind != Kind::Receive {
            self.progress.release(index, true, false);
        }
        time
    }

    /// A round of flags ends for all members at once, and needs no handler.
    fn post(
        &mut self,
        index: u32,
        Operation { rank, peer: members, tag, .. }: Operation,
        detail: Detail,
    ) -> Option<f64> {
        let posts = &mut self.posts[tag as usize];
        self.ranks[rank as usize].is_in_barrier = true;
        if posts.len() + 1 < members as usize {
            posts.push(index);
            return None;
        }
        let time =
            self.scenario.parameters.round * f64::from(members).log2().ceil() * f64::from(detail.repeats);
        std::mem::take(posts).into_iter().for_each(|post| self.later(self.now + time, Event::Ends(post)));
        Some(time)
    }

    fn complete(&mut self, task: Task) {
        let (Task::Operation(index, piece) | Task::Admitted(index, piece) | Task::Arrival(index, piece)) =
            task;
        let operation = self.progress.operation(index);
        let is_last = operation.kind != Kind::Send
            || piece + 1 == self.channels.pieces(&operation, &self.detail(index)).0;
        match task {
            Task::Arrival(..) => {
                let receiver = &mut self.ranks[operation.peer as usize];
                (receiver.finish_ns, receiver.is_expecting) = (self.now, !is_last);
                self.leave_channel(index);
                if is_last {
                    self.progress.events += 1;
                    self.progress.deliver(index).inspect(|&receive| self.matched(receive));
                }
            }
            _ if is_last => self.end(index),
            _ => self.assign(Task::Operation(index, piece + 1)),
        }
    }

    /// Gives the operations that have become ready to their ranks.
    fn assign_ready(&mut self) {
        while !self.progress.ready.is_empty() {
            let mut ready = std::mem::take(&mut self.progress.ready);
            ready.sort_unstable_by_key(|&index| (self.progress.operation(index).kind, index));
            ready.drain(..).for_each(|operation| self.make_ready(operation));
            ready.append(&mut self.progress.ready);
            self.progress.ready = ready;
        }
    }

    fn finish(&mut self) {
        loop {
            self.assign_ready();
            if !self.changed.is_empty() {
                std::mem::take(&mut self.changed).into_iter().for_each(|rank| self.reconsider(rank));
                continue;
            }
            let Some((now, (_, event))) = self.queue.pop() else { return };
            self.now = now;
            match event {
                Event::Arrives(send, piece) => self.assign(Task::Arrival(send, piece)),
                Event::Ends(operation) => self.end(operation),
                Event::Stops(rank, plan) => self.stop(rank, plan),
                Event::CoprocessorIsDone(rank) => self.coprocessor_is_done(rank),
                Event::Asks(rank, plan) => self.ask(rank, plan),
            }
        }
    }
}

impl Scenario {
    /// With a core for each rank on shared memory, and no polls within a calc.
    pub fn new(offload: Offload, parameters: Parameters) -> Self {
        Self { offload, parameters, poll_ns: 0.0, cores: 0, transport: Transport::Shm, ring_bytes: 64 << 10 }
    }

    /// Runs a schedule.
    ///
    /// # Errors
    /// As [`crate::LogGops::simulate`].
    pub fn simulate(&self, schedule: &Schedule) -> Result<Outcome> {
        self.run(schedule).map(|(outcome, _)| outcome)
    }

    /// Also gives the end of each operation, if the schedule is a replay.
    pub(crate) fn run(&self, schedule: &Schedule) -> Result<(Outcome, Vec<f64>)> {
        check_times(self.parameters.values().into_iter().chain([self.poll_ns]))?;
        let (ranks, mut scenario) = (schedule.ranks, *self);
        let is_apart = self.cores >= 2 * ranks && self.offload != Offload::Off;
        if is_apart {
            // Neither thread has to give up its core, so passing a message between them is one more trip of a cache line.
            scenario.parameters.handover = self.parameters.handover.min(self.parameters.latency);
        }
        let computes = |one: &Operation| one.kind == Kind::Calc && one.cpu == 0 && one.library.is_none();
        let is_on_demand =
            self.offload == Offload::Auto && !is_apart && schedule.operations.iter().any(computes);
        let mut run = Run {
            scenario,
            progress: Progress::new(schedule),
            now: 0.0,
            queue: Queue::new(),
            numbered: 0,
            cores: (0..if self.cores == 0 { ranks } else { self.cores.min(ranks) })
                .map(|_| Core::default())
                .collect(),
            ranks: (0..ranks).map(|_| Rank::default()).collect(),
            channels: Channels::new(self),
            demand: is_on_demand.then(|| Demand::new(ranks)),
            is_apart,
            posts: vec![Vec::new(); schedule.barriers as usize],
            changed: Vec::new(),
            ends_ns: vec![0.0; schedule.details.len()],
        };
        run.finish();
        Ok((run.progress.conclude(run.ranks.iter().map(|rank| rank.finish_ns).collect())?, run.ends_ns))
    }
}
