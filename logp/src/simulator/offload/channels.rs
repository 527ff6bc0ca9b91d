//! Flow control. A channel is one lane from one rank to another, and it holds a window of data that has not been handled.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{Run, Scenario, Task};
use crate::schedule::{Detail, Operation};

/// Long records go through a pool of this size. A connection's window is about the same.
const POOL_BYTES: f64 = (1 << 20) as f64;
/// A message goes in pieces of a quarter of a window, unless it would then have more than this many.
const MAX_PIECES: f64 = 32.0;
/// The unit in which a window's contents are counted, so that they add up exactly.
const WINDOW: u32 = 1 << 20;

/// The sender, the receiver, and whether it is the program's lane.
pub type Key = (u32, u32, bool);

#[derive(Default)]
struct Channel {
    filled: u32,
    last_arrival_ns: f64,
    /// The sends that wait for room, and whether the one before them has been told that it may go on.
    waiting: VecDeque<Task>,
    has_admitted: bool,
}

pub struct Channels {
    ring_bytes: f64,
    /// Only those that are in use.
    open: FxHashMap<Key, Channel>,
}

fn key(send: &Operation) -> Key {
    (send.rank, send.peer, send.cpu == 0)
}

impl Channels {
    pub fn new(scenario: &Scenario) -> Self {
        let ring_bytes =
            if scenario.transport.is_network() { POOL_BYTES } else { scenario.ring_bytes.max(256) as f64 };
        Self { ring_bytes, open: FxHashMap::default() }
    }

    /// The number of a message's pieces, and how much of the window each takes.
    pub fn pieces(&self, send: &Operation, detail: &Detail) -> (u8, u32) {
        let bytes = send.size.max(8) as f64;
        let is_long = bytes > f64::from(detail.records) * self.ring_bytes / 4.0;
        let windows = bytes / if is_long { POOL_BYTES } else { self.ring_bytes };
        let pieces = (4.0 * windows).ceil().min(MAX_PIECES);
        (pieces as u8, ((windows / pieces).min(0.25) * f64::from(WINDOW)).ceil() as u32)
    }

    pub fn is_open(&self, key: Key) -> bool {
        self.open.contains_key(&key)
    }
}

impl Run<'_> {
    /// Takes room for the next piece of a send, and returns when that arrives. Otherwise the task waits for room.
    pub(super) fn enter_channel(&mut self, task: Task, send: u32, arrival_ns: f64) -> Option<f64> {
        let operation = self.progress.operation(send);
        let (_, share) = self.channels.pieces(&operation, &self.detail(send));
        let channel = self.channels.open.entry(key(&operation)).or_insert_with(|| {
            self.demand.iter_mut().for_each(|demand| demand.note_unread(key(&operation)));
            Channel::default()
        });
        match task {
            Task::Operation(..)
                if channel.filled >= WINDOW || channel.has_admitted || !channel.waiting.is_empty() =>
            {
                channel.waiting.push_back(task);
                return None;
            }
            _ => (channel.filled, channel.has_admitted) = (channel.filled + share, false),
        }
        channel.last_arrival_ns = channel.last_arrival_ns.max(arrival_ns);
        let (arrival_ns, next) = (channel.last_arrival_ns, channel.admit());
        next.inspect(|&task| self.assign(task));
        self.note_send(operation);
        Some(arrival_ns)
    }

    /// Gives back the room of a piece that has been handled.
    pub(super) fn leave_channel(&mut self, send: u32) {
        let operation = self.progress.operation(send);
        let (_, share) = self.channels.pieces(&operation, &self.detail(send));
        let Entry::Occupied(mut entry) = self.channels.open.entry(key(&operation)) else { return };
        entry.get_mut().filled -= share;
        match entry.get_mut().admit() {
            Some(task) => self.assign(task),
            None if entry.get().filled == 0 && !entry.get().has_admitted => drop(entry.remove()),
            None => {}
        }
    }
}

impl Channel {
    fn admit(&mut self) -> Option<Task> {
        let may_admit = self.filled < WINDOW && !self.has_admitted;
        let Task::Operation(send, piece) = may_admit.then(|| self.waiting.pop_front())?? else {
            unreachable!("a send that has been admitted does not wait again")
        };
        self.has_admitted = true;
        Some(Task::Admitted(send, piece))
    }
}
