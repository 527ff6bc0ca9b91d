//! The model with co-processors. Unlike in LogGOPS, a dependency carries its time from one thread to another.
//!
//! Operations on CPU 0 are the program's. Arrivals, and operations on any other CPU, are handlers' work, which the mode
//! gives to the rank's thread or to its co-processor. A core serves its ranks in the order that they ask.

use super::{Outcome, Progress, Queue, check_times};
use crate::schedule::{Kind, Schedule};
use crate::{Offload, Parameters, Result};

/// How a job is run.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scenario {
    /// Who runs handlers.
    pub offload: Offload,
    /// What things cost in that mode.
    pub parameters: Parameters,
    /// How long a rank computes between polls. With 0, it polls only between operations.
    pub poll_ns: f64,
    /// The cores of the whole job. With fewer than twice the ranks, a co-processor shares its rank's; with fewer than the
    /// ranks, those share too. With 0, there is one for each rank.
    pub cores: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum What {
    Arrives,
    IsHandled,
    Ends,
}

#[derive(Clone, Copy, Default)]
struct Core {
    free: f64,
    rank: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Rank {
    /// When its last calc starts and ends.
    computes: [f64; 2],
    /// When its handlers are next free.
    handled: f64,
    finish: f64,
}

struct Run<'s> {
    scenario: Scenario,
    progress: Progress<'s>,
    /// Each event's number, and its operation.
    queue: Queue<(u64, What, u32)>,
    numbered: u64,
    cores: Vec<Core>,
    ranks: Vec<Rank>,
    has_spare_cores: bool,
}

impl Run<'_> {
    fn later(&mut self, time: f64, what: What, operation: u32) {
        self.numbered += 1;
        self.queue.push(time, (self.numbered, what, operation));
    }

    fn core(&mut self, rank: u32) -> &mut Core {
        let cores = self.cores.len();
        &mut self.cores[rank as usize % cores]
    }

    /// Gives the rank's own thread some work, and returns when that starts.
    fn occupy(&mut self, rank: u32, time: f64, work: f64) -> f64 {
        let (switch, core) = (self.scenario.parameters.switch, self.core(rank));
        let start = time.max(core.free)
            + if core.rank.replace(rank).is_some_and(|last| last != rank) { switch } else { 0.0 };
        core.free = start + work;
        start
    }

    /// The same for handlers' work.
    fn handle(&mut self, rank: u32, time: f64, work: f64) -> f64 {
        let Scenario { offload, poll_ns, parameters: Parameters { wake, .. }, .. } = self.scenario;
        let Rank { computes: [began, ends], handled, .. } = self.ranks[rank as usize];
        let is_apart = self.has_spare_cores && offload != Offload::Off;
        let interrupts = match offload {
            Offload::On if is_apart => Some(time),
            _ if time >= ends => None,
            Offload::Off if poll_ns == 0.0 => None,
            Offload::Off if time <= handled => Some(time).filter(|_| handled < ends),
            Offload::Off => {
                Some(began + ((time - began) / poll_ns).ceil().max(1.0) * poll_ns).filter(|&poll| poll < ends)
            }
            // It stays awake for about as long as waking takes.
            _ => Some(if time > handled + wake { time + wake } else { time }).filter(|&woken| woken < ends),
        };
        let start = match interrupts {
            Some(start) if is_apart => start.max(handled),
            Some(start) => {
                self.ranks[rank as usize].computes[1] += work;
                self.core(rank).free += work;
                start.max(handled)
            }
            None => self.occupy(rank, time.max(handled), work),
        };
        self.ranks[rank as usize].handled = start + work;
        start
    }

    fn work(&mut self, operation: u32, time: f64, work: f64) -> f64 {
        match self.progress.operation(operation) {
            operation if operation.cpu == 0 => self.occupy(operation.rank, time, work),
            operation => self.handle(operation.rank, time, work),
        }
    }

    fn start(&mut self, index: u32, time: f64) {
        let (operation, costs) = (self.progress.operation(index), self.scenario.parameters);
        let size = operation.size as f64;
        self.progress.events += 1;
        self.progress.release(index, true, false);
        match operation.kind {
            Kind::Receive if self.progress.post(index).is_some() => self.matched(index, time),
            Kind::Receive => {}
            Kind::Send => {
                let work = costs.send + size * costs.byte_gap;
                let start = self.work(index, time, work);
                self.later(start + work, What::Ends, index);
                self.later(start + costs.send + costs.flight(size), What::Arrives, index);
            }
            Kind::Calc => {
                let work = if operation.is_library { costs.call } else { size };
                let start = self.work(index, time, work);
                if operation.cpu == 0 && !operation.is_library {
                    let computes = &mut self.ranks[operation.rank as usize].computes;
                    *computes = [if computes[1] > time { computes[0] } else { start }, start + work];
                }
                self.later(start + work, What::Ends, index);
            }
        }
    }

    fn matched(&mut self, receive: u32, time: f64) {
        let operation = self.progress.operation(receive);
        let work =
            if operation.is_library { operation.size as f64 * self.scenario.parameters.combine } else { 0.0 };
        let end = if work > 0.0 { self.handle(operation.rank, time, work) + work } else { time };
        self.later(end, What::Ends, receive);
    }

    fn step(&mut self, time: f64, what: What, index: u32) {
        let (operation, costs) = (self.progress.operation(index), self.scenario.parameters);
        let rank = &mut self.ranks[if what == What::Ends { operation.rank } else { operation.peer } as usize];
        rank.finish = rank.finish.max(time);
        match what {
            What::Arrives => {
                self.progress.events += 1;
                let work = costs.occupancy + operation.size as f64 * costs.byte_gap;
                let start = self.handle(operation.peer, time, work);
                self.later(start + work, What::IsHandled, index);
            }
            What::IsHandled => {
                self.progress.deliver(index).into_iter().for_each(|receive| self.matched(receive, time))
            }
            // Handlers have taken some of its time.
            What::Ends if operation.kind == Kind::Calc && operation.cpu == 0 && rank.computes[1] > time => {
                let end = rank.computes[1];
                self.later(end, what, index);
            }
            What::Ends => self.progress.release(index, false, true),
        }
    }
}

impl Scenario {
    /// With a core for each rank, and no polls within a calc.
    pub fn new(offload: Offload, parameters: Parameters) -> Self {
        Self { offload, parameters, poll_ns: 0.0, cores: 0 }
    }

    /// Runs a schedule.
    ///
    /// # Errors
    /// As [`crate::LogGops::simulate`].
    pub fn simulate(&self, schedule: &Schedule) -> Result<Outcome> {
        check_times(self.parameters.values().into_iter().chain([self.poll_ns]))?;
        let ranks = schedule.ranks;
        let mut run = Run {
            scenario: *self,
            progress: Progress::new(schedule),
            queue: Queue::new(),
            numbered: 0,
            cores: vec![Core::default(); if self.cores == 0 { ranks } else { self.cores.min(ranks) }],
            ranks: vec![Rank::default(); ranks],
            has_spare_cores: self.cores >= 2 * ranks,
        };
        let (mut time, mut ready) = (0.0, Vec::new());
        loop {
            while !run.progress.ready.is_empty() {
                std::mem::swap(&mut ready, &mut run.progress.ready);
                ready.sort_unstable_by_key(|&index| (run.progress.operation(index).kind, index));
                ready.drain(..).for_each(|operation| run.start(operation, time));
            }
            let Some((now, (_, what, operation))) = run.queue.pop() else { break };
            time = now;
            run.step(time, what, operation);
        }
        run.progress.conclude(run.ranks.iter().map(|rank| rank.finish).collect())
    }
}
