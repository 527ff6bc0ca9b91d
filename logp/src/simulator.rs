//! What the two models share: the queue of events, matching, and finding why a schedule is stuck.

pub mod loggops;
pub mod offload;

use std::collections::{BTreeMap, VecDeque};

use amlink_profile::match_queue::MatchQueue;

use crate::schedule::{ANY, Kind, Operation, Schedule};
use crate::{Error, Result};

/// The result of a simulation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// When each rank finishes.
    pub finish_ns: Vec<f64>,
    /// Its operations, and its messages' arrivals.
    pub events: u64,
}

impl Outcome {
    /// When the last rank finishes.
    pub fn last_ns(&self) -> f64 {
        self.finish_ns.iter().copied().fold(0.0, f64::max)
    }
}

/// Events in order of time, and then in their own. Many share a time, so each time has a batch that is sorted once.
struct Queue<E> {
    now: f64,
    batch: VecDeque<E>,
    /// By the bits of a time, which order as it does since it is not negative.
    later: BTreeMap<u64, Vec<E>>,
}

impl<E: Ord> Queue<E> {
    fn new() -> Self {
        Self { now: 0.0, batch: VecDeque::new(), later: BTreeMap::new() }
    }

    #[inline]
    fn push(&mut self, time: f64, event: E) {
        if time == self.now {
            let is_last = self.batch.back().is_none_or(|last| *last < event);
            let place =
                if is_last { self.batch.len() } else { self.batch.partition_point(|other| *other < event) };
            return self.batch.insert(place, event);
        }
        if time < self.now {
            self.later.entry(self.now.to_bits()).or_default().extend(self.batch.drain(..));
            (self.now, self.batch) = (time, [event].into());
            return;
        }
        self.later.entry(time.to_bits()).or_default().push(event);
    }

    fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.later.is_empty()
    }

    #[inline]
    fn pop(&mut self) -> Option<(f64, E)> {
        while self.batch.is_empty() {
            let (time, mut batch) = self.later.pop_first()?;
            batch.sort();
            (self.now, self.batch) = (f64::from_bits(time), batch.into());
        }
        self.batch.pop_front().map(|event| (self.now, event))
    }
}

/// A source and a tag.
type Envelope = [u32; 2];

#[inline]
fn masked([source, tag]: Envelope, wildcards: usize) -> Envelope {
    [if wildcards & 1 == 0 { source } else { ANY }, if wildcards & 2 == 0 { tag } else { ANY }]
}

/// A message may have the tag -1 too. Only a receive of any tag then matches it.
#[inline]
fn wildcards([source, tag]: Envelope) -> usize {
    usize::from(source == ANY) | usize::from(tag == ANY) << 1
}

/// A rank's receives and messages that are not matched yet, each with its operation.
#[derive(Default)]
struct Mailbox {
    posted: MatchQueue<(Envelope, u32), Envelope, 1>,
    unexpected: MatchQueue<(Envelope, u32), Envelope, 4>,
}

/// How far a schedule has got.
struct Progress<'s> {
    schedule: &'s Schedule,
    requirements: Vec<u32>,
    mailboxes: Vec<Mailbox>,
    /// The operations that have just become ready.
    ready: Vec<u32>,
    events: u64,
}

impl<'s> Progress<'s> {
    fn new(schedule: &'s Schedule) -> Self {
        let (requirements, mailboxes) =
            (schedule.requirements(), (0..schedule.ranks).map(|_| Mailbox::default()).collect());
        let ready = (0..)
            .zip(&requirements)
            .filter(|&(_, &count)| count == 0)
            .map(|(operation, _)| operation)
            .collect();
        Self { schedule, requirements, mailboxes, ready, events: 0 }
    }

    #[inline]
    fn operation(&self, operation: u32) -> Operation {
        self.schedule.operations[operation as usize]
    }

    /// Notes that an operation has started, or ended, or both.
    #[inline]
    fn release(&mut self, operation: u32, started: bool, ended: bool) {
        for dependant in self.schedule.dependants(operation) {
            if if dependant.is_on_start() { started } else { ended } {
                let left = &mut self.requirements[dependant.operation() as usize];
                *left -= 1;
                self.ready.extend((*left == 0).then_some(dependant.operation()));
            }
        }
    }

    /// Posts a receive, or returns the send that it matches.
    #[inline]
    fn post(&mut self, receive: u32) -> Option<u32> {
        let Operation { rank, peer, tag, .. } = self.operation(receive);
        let (Mailbox { posted, unexpected }, pattern) = (&mut self.mailboxes[rank as usize], [peer, tag]);
        let key_of = |&(envelope, _): &(Envelope, u32)| masked(envelope, wildcards(pattern));
        let place =
            unexpected.find(|entry| key_of(entry) == pattern, wildcards(pattern), key_of, || [pattern]);
        place.is_none().then(|| posted.push((pattern, receive)));
        place.map(|place| unexpected.remove(place).1)
    }

    /// Keeps a message, or returns the receive that it matches.
    #[inline]
    fn deliver(&mut self, send: u32) -> Option<u32> {
        let Operation { rank, peer, tag, .. } = self.operation(send);
        let (Mailbox { posted, unexpected }, envelope) = (&mut self.mailboxes[peer as usize], [rank, tag]);
        let fits = |&(pattern, _): &(Envelope, u32)| masked(envelope, wildcards(pattern)) == pattern;
        let place =
            posted.find(fits, 0, |&(pattern, _)| pattern, || [0, 1, 2, 3].map(|mask| masked(envelope, mask)));
        place.is_none().then(|| unexpected.push((envelope, send)));
        place.map(|place| posted.remove(place).1)
    }

    /// An operation that waits for itself.
    fn cycle(&self) -> Option<u32> {
        let is_stuck = |operation: u32| self.requirements[operation as usize] > 0;
        let stuck = || (0..self.requirements.len() as u32).filter(|&operation| is_stuck(operation));
        stuck().next()?;
        // Peel off all that wait for no stuck operation. Going back from any that is left must then come round.
        let (mut waits, mut before) = (vec![0u32; self.requirements.len()], vec![0; self.requirements.len()]);
        let dependants =
            |operation| self.schedule.dependants(operation).iter().map(|one| one.operation() as usize);
        stuck().flat_map(dependants).for_each(|dependant| waits[dependant] += 1);
        let mut free: Vec<u32> = stuck().filter(|&operation| waits[operation as usize] == 0).collect();
        while let Some(operation) = free.pop() {
            for dependant in dependants(operation) {
                waits[dependant] -= 1;
                free.extend((waits[dependant] == 0).then_some(dependant as u32));
            }
        }
        let left = || stuck().filter(|&operation| waits[operation as usize] > 0);
        left()
            .for_each(|operation| dependants(operation).for_each(|dependant| before[dependant] = operation));
        Some(left().fold(left().next()?, |operation, _| before[operation as usize]))
    }

    fn conclude(self, finish_ns: Vec<f64>) -> Result<Outcome> {
        if let Some(operation) = self.cycle() {
            return Err(Error(format!(
                "{}: it is in a cycle of dependencies",
                self.schedule.place(operation)
            )));
        }
        let first = |line: fn(&Mailbox) -> Option<&(Envelope, u32)>| {
            self.mailboxes.iter().find_map(|one| Some(line(one)?.1))
        };
        let unmatched =
            [first(|mailbox| mailbox.posted.first()), first(|mailbox| mailbox.unexpected.first())];
        let describe = |operation: u32| {
            let Operation { kind, peer, tag, .. } = self.operation(operation);
            let [peer, tag] = [peer, tag].map(|number| if number == ANY { -1 } else { i64::from(number) });
            let what = if kind == Kind::Send {
                "no receive matches the send to"
            } else {
                "no message matches the receive from"
            };
            format!("{}: {what} {peer} with tag {tag}", self.schedule.place(operation))
        };
        match unmatched.into_iter().flatten().map(describe).collect::<Vec<_>>() {
            faults if faults.is_empty() => Ok(Outcome { finish_ns, events: self.events }),
            faults => Err(Error(faults.join("; "))),
        }
    }
}

/// Refuses times that would make no sense.
fn check_times(times: impl IntoIterator<Item = f64>) -> Result<()> {
    match times.into_iter().find(|time| !(0.0..=1e15).contains(time) || time.is_sign_negative()) {
        Some(time) => Err(Error(format!("a parameter must be from 0 to 1e15, not {time}"))),
        None => Ok(()),
    }
}
