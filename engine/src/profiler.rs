//! The profiler: what the rank's own thread records.
//!
//! A job without one pays nothing on the fast paths. A job with one turns them away to their slow paths, which call this.
//! Counts are atomics so that the writer can read them at any time, but only the rank's thread changes them.

pub mod handlers;
pub mod writer;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use amlink_nic::MAX_ENDPOINTS;
use amlink_profile::files::Event;

use crate::locks::lock;

/// Where in the program a call was made.
pub type CallSite = &'static std::panic::Location<'static>;

/// Further source lines are counted together, in the last.
const MAX_LINES: usize = 4096;
/// About 10 MB of trace.
const MAX_EVENTS: usize = 100_000;
const RECENT: usize = 64;
/// One message in this many is timed on its way, and so is the first after each wait.
const SENDS_PER_STAMP: u64 = 256;

/// How an operation reaches its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Direct,
    Sent,
    /// By a request whose reply carries the data.
    Fetched,
    /// By a request that carries the data and gets a reply.
    Called,
}

/// A number of things, and their total size.
#[derive(Default)]
struct Pair([AtomicU64; 2]);

impl Pair {
    #[inline]
    fn add(&self, size: u64) -> u64 {
        self.add_all([1, size])
    }

    #[inline]
    fn add_all(&self, [more, size]: [u64; 2]) -> u64 {
        let [count, total] = self.get();
        self.0[0].store(count + more, Relaxed);
        self.0[1].store(total + size, Relaxed);
        count
    }

    #[inline]
    fn get(&self) -> [u64; 2] {
        self.0.each_ref().map(|word| word.load(Relaxed))
    }

    fn take(&self) -> [u64; 2] {
        self.0.each_ref().map(|word| word.swap(0, Relaxed))
    }
}

#[derive(Default)]
struct LineCounts {
    local: Pair,
    remote: Pair,
    waits: Pair,
}

#[derive(Default)]
struct Trace {
    /// The events that the writer has not yet taken. `count` is the number of all events so far.
    events: Vec<Event>,
    count: usize,
    /// Each rank and way that has something to report at the next wait.
    pending: Vec<(usize, Way)>,
    places: Vec<CallSite>,
    lines: HashMap<CallSite, usize>,
}

/// Direct accesses of one line, owner and size, which are cheaper to count together and add up later.
#[derive(Default)]
#[repr(align(32))]
struct Streak {
    address: AtomicUsize,
    owner_and_bytes: AtomicUsize,
    count: AtomicU64,
    line: AtomicUsize,
}

impl Streak {
    /// Returns the streak's source line, the rank that it accesses, and its number of accesses with their bytes.
    fn read(&self) -> (usize, usize, [u64; 2]) {
        let (both, count) = (self.owner_and_bytes.load(Relaxed), self.count.load(Relaxed));
        (self.line.load(Relaxed), both % MAX_ENDPOINTS, [count, count * (both / MAX_ENDPOINTS) as u64])
    }
}

pub struct Profiler {
    rank: usize,
    origin: Instant,
    lines: Box<[LineCounts]>,
    /// The addresses of places that were used lately, each with its line.
    recent: [[AtomicUsize; 2]; RECENT],
    /// For each rank and way: all direct accesses, and the others since the last wait.
    peers: Box<[[Pair; 4]]>,
    /// A streak is ended only under the lock of the trace.
    streaks: [Streak; RECENT],
    unstamped: AtomicU64,
    /// The waits of all lines.
    waits: Pair,
    trace: Mutex<Trace>,
    finished: AtomicBool,
    pub handlers: Mutex<handlers::HandlerTable>,
}

impl Profiler {
    pub fn new(rank: usize, ranks: usize) -> Self {
        Self {
            rank,
            origin: Instant::now(),
            lines: (0..MAX_LINES).map(|_| LineCounts::default()).collect(),
            recent: std::array::from_fn(|_| Default::default()),
            peers: (0..ranks).map(|_| Default::default()).collect(),
            streaks: std::array::from_fn(|_| Streak::default()),
            unstamped: AtomicU64::new(0),
            waits: Pair::default(),
            trace: Mutex::default(),
            finished: AtomicBool::new(false),
            handlers: Mutex::new(handlers::HandlerTable::new(ranks)),
        }
    }

    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    #[inline]
    fn line(&self, at: CallSite) -> usize {
        let address = std::ptr::from_ref(at).addr();
        let [known, line] = &self.recent[address / 8 % RECENT];
        if known.load(Relaxed) != address {
            known.store(address, Relaxed);
            line.store(self.look_up(at), Relaxed);
        }
        line.load(Relaxed)
    }

    #[cold]
    fn look_up(&self, at: CallSite) -> usize {
        let Trace { places, lines, .. } = &mut *lock(&self.trace);
        if places.len() < MAX_LINES - 1 && !lines.contains_key(at) {
            lines.insert(at, places.len());
            places.push(at);
        }
        lines.get(at).copied().unwrap_or(MAX_LINES - 1)
    }

    /// Counts an operation by a record. One to a rank that does not exist is about to be refused.
    #[inline(never)]
    pub fn note(&self, at: CallSite, to: usize, bytes: usize, way: Way) {
        let (line, Some(peer)) = (&self.lines[self.line(at)], self.peers.get(to)) else { return };
        if to == self.rank { &line.local } else { &line.remote }.add(bytes as u64);
        if peer[way as usize].add(bytes as u64) == 0 {
            lock(&self.trace).pending.push((to, way));
        }
    }

    /// Counts a direct access to a rank that exists.
    #[inline(always)]
    pub fn note_direct(&self, at: CallSite, owner: usize, bytes: usize) {
        let (address, both) = (std::ptr::from_ref(at).addr(), bytes * MAX_ENDPOINTS + owner);
        let streak = &self.streaks[(address / 8 + owner) % RECENT];
        if streak.address.load(Relaxed) != address || streak.owner_and_bytes.load(Relaxed) != both {
            self.renew(streak, at, both);
        }
        streak.count.store(streak.count.load(Relaxed) + 1, Relaxed);
    }

    #[cold]
    fn renew(&self, streak: &Streak, at: CallSite, owner_and_bytes: usize) {
        let (new, _held, (line, owner, counts)) = (self.line(at), lock(&self.trace), streak.read());
        if owner == self.rank { &self.lines[line].local } else { &self.lines[line].remote }.add_all(counts);
        self.peers[owner][Way::Direct as usize].add_all(counts);
        streak.address.store(std::ptr::from_ref(at).addr(), Relaxed);
        streak.owner_and_bytes.store(owner_and_bytes, Relaxed);
        streak.line.store(new, Relaxed);
        streak.count.store(0, Relaxed);
    }

    /// Counts what a collective moves through shared memory.
    pub fn note_shared(&self, at: CallSite, bytes: usize) {
        self.lines[self.line(at)].remote.add(bytes as u64);
    }

    /// Whether the next message should be timed.
    #[inline]
    pub fn is_stamp_due(&self) -> bool {
        let sent = self.unstamped.load(Relaxed);
        self.unstamped.store((sent + 1) % SENDS_PER_STAMP, Relaxed);
        sent == 0
    }

    /// Records a wait that began at `start`. If it ended at once, it matters only for what came before it. `is_barrier` says that
    /// it was the wait of a barrier.
    pub fn note_wait(
        &self,
        (what, at): (&'static str, CallSite),
        start: u64,
        has_waited: bool,
        is_barrier: bool,
    ) {
        let (line, end) = (self.line(at), self.now());
        self.lines[line].waits.add(end - start);
        self.waits.add(end - start);
        self.unstamped.store(0, Relaxed);
        let trace = &mut *lock(&self.trace);
        let (matters, before) = (has_waited || is_barrier || !trace.pending.is_empty(), trace.events.len());
        for (to, way) in trace.pending.drain(..) {
            let ([count, bytes], at) = (self.peers[to][way as usize].take(), start);
            let (bytes, reply_bytes) = if way == Way::Fetched {
                (0, Some(bytes))
            } else {
                (bytes, (way == Way::Called).then_some(0))
            };
            trace.events.push(Event::Sent { at, to, count, bytes, reply_bytes });
        }
        trace.events.extend(matters.then(|| Event::Wait {
            start,
            end,
            line,
            what: what.into(),
            meets: is_barrier,
        }));
        trace.count += trace.events.len() - before;
        if trace.count > MAX_EVENTS {
            trace.events.truncate(before);
        }
    }

    /// The time that the rank has waited so far.
    pub fn waited_ns(&self) -> u64 {
        self.waits.get()[1]
    }

    pub fn finish(&self) {
        self.finished.store(true, Relaxed);
    }
}
