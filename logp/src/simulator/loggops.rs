//! The LogGOPS model, with LogGOPSim's order of events.
//!
//! An event that finds its CPU or NIC busy keeps its number and tries again when they are free. Of all that wait for the
//! same two, only the first is queued, and it hands over to the next. So many-to-one does not take quadratic time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{Outcome, Progress, Queue, check_times};
use crate::schedule::{Kind, Operation, Schedule};
use crate::{Error, Result};

/// The parameters of LogGOPS. The default has LogGOPSim's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::exhaustive_structs, reason = "the model is fixed")]
pub struct LogGops {
    /// L: a message's time on the wire.
    pub latency: f64,
    /// o: a CPU's time for each message.
    pub overhead: f64,
    /// g: a NIC's time for each message.
    pub gap: f64,
    /// G: a NIC's time for each byte after the first.
    pub byte_gap: f64,
    /// O: a CPU's time for each.
    pub byte_overhead: f64,
    /// S: a send of more bytes ends only when it is matched.
    pub eager_bytes: f64,
}

impl Default for LogGops {
    fn default() -> Self {
        Self {
            latency: 2500.0,
            overhead: 1500.0,
            gap: 1000.0,
            byte_gap: 6.0,
            byte_overhead: 0.0,
            eager_bytes: 65535.0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    number: u32,
    operation: u32,
    is_arrival: bool,
    has_waited: bool,
}

/// The events that wait for one pair of clocks, behind the one that is queued.
struct Waiting {
    first: u32,
    others: BinaryHeap<Reverse<Event>>,
}

/// When each CPU, sending NIC and receiving NIC is next free. A rank's first of each has a fixed place.
struct Clocks {
    times: Vec<f64>,
    others: FxHashMap<(usize, u8), usize>,
}

const CPU: usize = 0;
const SENDING: usize = 1;
const RECEIVING: usize = 2;

impl Clocks {
    #[inline]
    fn place(&mut self, rank: u32, kind: usize, which: u8) -> usize {
        let first = 3 * rank as usize + kind;
        let add = || {
            self.times.push(0.0);
            self.times.len() - 1
        };
        if which == 0 { first } else { *self.others.entry((first, which)).or_insert_with(add) }
    }

    /// The two that an operation waits for, or its message at the receiver.
    #[inline]
    fn of(
        &mut self,
        Operation { rank, peer, kind, cpu, nic, .. }: Operation,
        is_arrival: bool,
    ) -> [usize; 2] {
        match (is_arrival, kind) {
            (true, _) => [self.place(peer, CPU, cpu), self.place(peer, RECEIVING, nic)],
            (_, Kind::Send) => [self.place(rank, CPU, cpu), self.place(rank, SENDING, nic)],
            _ => [self.place(rank, CPU, cpu); 2],
        }
    }

    #[inline]
    fn free(&self, [cpu, nic]: [usize; 2]) -> f64 {
        self.times[cpu].max(self.times[nic])
    }
}

struct Run<'s> {
    model: LogGops,
    progress: Progress<'s>,
    queue: Queue<Event>,
    clocks: Clocks,
    waiting: FxHashMap<[usize; 2], Waiting>,
    numbered: u32,
}

impl Run<'_> {
    #[inline]
    fn queue_ready(&mut self) {
        let (ready, operations) = (&mut self.progress.ready, &self.progress.schedule.operations);
        ready.sort_unstable_by_key(|&index| {
            (operations[index as usize].rank, operations[index as usize].kind, index)
        });
        for operation in ready.drain(..) {
            let clocks = self.clocks.of(operations[operation as usize], false);
            self.numbered += 1;
            self.queue.push(
                self.clocks.free(clocks),
                Event { number: self.numbered, operation, is_arrival: false, has_waited: false },
            );
        }
    }

    fn postpone(&mut self, event: Event, clocks: [usize; 2]) {
        let event = Event { has_waited: true, ..event };
        let waiting = self
            .waiting
            .entry(clocks)
            .or_insert_with(|| Waiting { first: event.number, others: BinaryHeap::new() });
        if waiting.first < event.number {
            return waiting.others.push(Reverse(event));
        }
        waiting.first = event.number;
        self.queue.push(self.clocks.free(clocks), event);
    }

    fn hand_over(&mut self, event: Event, clocks: [usize; 2]) {
        let Some(waiting) = self.waiting.get_mut(&clocks).filter(|waiting| waiting.first == event.number)
        else {
            return;
        };
        match waiting.others.pop() {
            Some(Reverse(next)) => {
                waiting.first = next.number;
                self.queue.push(self.clocks.free(clocks), next);
            }
            None => drop(self.waiting.remove(&clocks)),
        }
    }

    #[inline]
    fn matched(&mut self, send: u32, receive: u32, time: f64) {
        self.progress.release(receive, false, true);
        if self.progress.operation(send).size as f64 > self.model.eager_bytes {
            self.progress.release(send, false, true);
            for clock in self.clocks.of(self.progress.operation(send), false) {
                self.clocks.times[clock] = self.clocks.times[clock].max(time);
            }
        }
    }

    #[inline]
    fn step(&mut self, time: f64, event: Event) {
        let (index, operation, model) =
            (event.operation, self.progress.operation(event.operation), self.model);
        let clocks @ [cpu, nic] = self.clocks.of(operation, event.is_arrival);
        if operation.kind != Kind::Receive && self.clocks.free(clocks) > time {
            return self.postpone(event, clocks);
        }
        let (bytes, times) = (operation.size.saturating_sub(1) as f64, &mut self.clocks.times);
        self.progress.events += 1;
        match operation.kind {
            Kind::Calc => {
                times[cpu] = time + operation.size as f64;
                self.progress.release(index, true, true);
            }
            Kind::Receive => {
                self.progress.release(index, true, false);
                self.progress.post(index).inspect(|&send| self.matched(send, index, time));
            }
            Kind::Send if event.is_arrival => {
                times[cpu] = time + model.overhead + bytes * model.byte_overhead.max(model.byte_gap);
                times[nic] = time + model.gap + bytes * model.byte_gap;
                self.progress.deliver(index).inspect(|&receive| self.matched(index, receive, time));
            }
            Kind::Send => {
                times[cpu] = time + model.overhead + bytes * model.byte_overhead;
                times[nic] = time + model.gap + bytes * model.byte_gap;
                self.progress.release(index, true, operation.size as f64 <= model.eager_bytes);
                // With a new number, the message does not go ahead of older events at its receiver in a tie.
                self.numbered += 1;
                self.queue.push(
                    time + model.overhead + model.latency,
                    Event { number: self.numbered, is_arrival: true, has_waited: false, ..event },
                );
            }
            Kind::Barrier => unreachable!("`simulate` refuses it"),
        }
        if event.has_waited {
            self.hand_over(event, clocks);
        }
        self.queue_ready();
    }
}

impl LogGops {
    /// Runs a schedule.
    ///
    /// # Errors
    /// For a cycle or an unmatched message, which is named by rank, label and line; or for a negative parameter.
    pub fn simulate(&self, schedule: &Schedule) -> Result<Outcome> {
        check_times([
            self.latency,
            self.overhead,
            self.gap,
            self.byte_gap,
            self.byte_overhead,
            self.eager_bytes,
        ])?;
        if schedule.barriers > 0 {
            return Err(Error(
                "LogGOPS has only messages, and this schedule goes through shared memory".into(),
            ));
        }
        let clocks = Clocks { times: vec![0.0; 3 * schedule.ranks], others: FxHashMap::default() };
        let (progress, queue, waiting) = (Progress::new(schedule), Queue::new(), FxHashMap::default());
        let mut run = Run { model: *self, progress, queue, clocks, waiting, numbered: 0 };
        run.queue_ready();
        while let Some((time, event)) = run.queue.pop() {
            run.step(time, event);
        }
        let Clocks { times, others } = run.clocks;
        let mut finish: Vec<f64> = times.iter().step_by(3).take(schedule.ranks).copied().collect();
        for ((first, _), place) in others.into_iter().filter(|((first, _), _)| first % 3 == CPU) {
            finish[first / 3] = finish[first / 3].max(times[place]);
        }
        run.progress.conclude(finish)
    }
}
