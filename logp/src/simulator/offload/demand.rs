//! `auto` on a shared core: a blocked rank wakes the co-processors of the ranks that hold it up, when its account says so.

use std::time::{Duration, Instant};

use amlink_profile::account::{WakeAccount, pause_after};

use super::channels::Key;
use super::threads::Rank;
use super::{Event, Run};
use crate::schedule::Operation;

/// After this long, a rank that idles counts as blocked.
const BLOCKED_AFTER_NS: f64 = 1000.0;
/// By then the time between its requests has grown to seconds.
const MOST_REQUESTS: i32 = 20;

#[derive(Default)]
struct Waiter {
    account: WakeAccount,
    /// The channels that it has opened, of which some may have closed; and the length at which those are next taken out.
    unread: Vec<Key>,
    sweep_at: usize,
    /// Since when it has idled, as far as that is not yet in the account.
    idle_since_ns: Option<f64>,
    /// In the current wait: the idle time so far, and that at which it next asks, once the wait has become an episode.
    idle_ns: f64,
    due_ns: Option<f64>,
    requests: i32,
    /// When it last woke a co-processor.
    woke_ns: f64,
    has_backlog: bool,
}

pub struct Demand {
    waiters: Vec<Waiter>,
    /// The ranks that compute while their handlers have something to send.
    backlogs: Vec<u32>,
    /// The account takes instants, and this one stands for time 0.
    origin: Instant,
}

impl Demand {
    pub fn new(ranks: usize) -> Self {
        Self {
            waiters: (0..ranks).map(|_| Waiter::default()).collect(),
            backlogs: Vec::new(),
            origin: Instant::now(),
        }
    }

    pub fn note_unread(&mut self, key: Key) {
        self.waiters[key.0 as usize].unread.push(key);
    }

    pub fn note_backlog(&mut self, rank: u32) {
        if !std::mem::replace(&mut self.waiters[rank as usize].has_backlog, true) {
            self.backlogs.push(rank);
        }
    }
}

fn duration(nanoseconds: f64) -> Duration {
    Duration::from_nanos(nanoseconds as u64)
}

impl Waiter {
    /// Brings the account up to now. A wait in a barrier counts as idle time, but begins no episode.
    fn settle(&mut self, now: f64, rank: &Rank) {
        let Some(since_ns) = self.idle_since_ns.replace(now) else { return };
        let (idle_ns, repeats) = (now - since_ns, rank.repeats());
        if self.due_ns.is_none() && idle_ns / repeats < BLOCKED_AFTER_NS - 1.0 {
            return;
        }
        if self.due_ns.is_none() && !rank.is_in_barrier {
            self.due_ns = Some(self.account.begin().as_nanos() as f64 * repeats);
        }
        self.account.idled(duration(idle_ns / repeats));
        self.idle_ns += idle_ns;
    }
}

impl Run<'_> {
    /// For a piece that has just been sent. A co-processor that forwards passes the request for progress on.
    pub(super) fn note_send(&mut self, Operation { rank, peer, cpu, .. }: Operation) {
        let Some(demand) = &mut self.demand else { return };
        let waiter = &mut demand.waiters[rank as usize];
        if waiter.unread.len() > waiter.sweep_at {
            waiter.unread.sort_unstable();
            waiter.unread.dedup();
            waiter.unread.retain(|&key| self.channels.is_open(key));
            waiter.sweep_at = 2 * waiter.unread.len() + 4;
        }
        if cpu != 0 && self.ranks[rank as usize].is_interrupted && self.ranks[peer as usize].is_absent() {
            self.wake(peer);
        }
    }

    pub(super) fn begin_idling(&mut self, rank: u32, plans: u32) {
        let Some(demand) = &mut self.demand else { return };
        let waiter = &mut demand.waiters[rank as usize];
        waiter.idle_since_ns = Some(self.now);
        let left_ns = waiter.due_ns.map_or(0.0, |due_ns| due_ns - waiter.idle_ns);
        let time = self.now + left_ns.max(BLOCKED_AFTER_NS * self.ranks[rank as usize].repeats());
        if !self.ranks[rank as usize].is_in_barrier {
            self.later(time, Event::Asks(rank, plans));
        }
    }

    pub(super) fn end_idling(&mut self, rank: u32) {
        let Some(demand) = &mut self.demand else { return };
        let waiter = &mut demand.waiters[rank as usize];
        waiter.settle(self.now, &self.ranks[rank as usize]);
        waiter.idle_since_ns = None;
        if std::mem::take(&mut waiter.requests) > 0 {
            waiter.due_ns = Some(waiter.idle_ns + self.scenario.follow_up_ns());
        }
    }

    /// For a rank whose program goes on.
    pub(super) fn end_wait(&mut self, rank: u32) {
        let Some(demand) = &mut self.demand else { return };
        let waiter = &mut demand.waiters[rank as usize];
        (waiter.idle_ns, waiter.due_ns) = (0.0, None);
    }

    pub(super) fn ask(&mut self, rank: u32, plans: u32) {
        let Some(mut demand) = self.demand.take_if(|_| self.ranks[rank as usize].is_still_idle(plans)) else {
            return;
        };
        let (now, waiter) = (self.now, &mut demand.waiters[rank as usize]);
        waiter.settle(now, &self.ranks[rank as usize]);
        waiter.unread.retain(|&key| self.channels.is_open(key));
        let peers = Vec::from_iter(waiter.unread.iter().map(|&(_, peer, _)| peer));
        if peers.iter().any(|&peer| self.has_outlasted(peer)) {
            let pause_ns = pause_after(duration(now - waiter.woke_ns)).as_nanos() as f64;
            waiter.due_ns = waiter.due_ns.map(|due_ns| due_ns.max(waiter.idle_ns + pause_ns));
        }
        let mut left_ns = waiter.due_ns.map_or(0.0, |due_ns| due_ns - waiter.idle_ns);
        let mut backlogs = Vec::new();
        // Late in a very long run, a short time no longer moves the clock.
        if now + left_ns <= now + 1.0 || left_ns < now * f64::EPSILON {
            backlogs = std::mem::take(&mut demand.backlogs);
            let absent = peers.iter().chain(&backlogs).filter(|&&peer| self.ranks[peer as usize].is_absent());
            let absent = Vec::from_iter(absent.copied());
            if !absent.is_empty() {
                waiter.account.woke(demand.origin + duration(now));
                waiter.woke_ns = now;
            }
            absent.into_iter().for_each(|peer| self.wake(peer));
            waiter.requests += 1;
            left_ns = 2.0 * self.scenario.follow_up_ns() * 2f64.powi(waiter.requests);
            waiter.due_ns = Some(waiter.idle_ns + left_ns);
        }
        // It asks again, less and less often, unless nothing is left that it could wait for.
        if !self.queue.is_empty() && waiter.requests <= MOST_REQUESTS {
            self.later(now + left_ns, Event::Asks(rank, plans));
        }
        backlogs.into_iter().for_each(|peer| demand.waiters[peer as usize].has_backlog = false);
        self.demand = Some(demand);
    }
}
