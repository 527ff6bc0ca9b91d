//! A rank's membership of its job: who it is, and how it fails.

use super::fate::{Fate, report};
use crate::job::notation::show_size;
use crate::job::seating::Neighbours;
use crate::job::settings::Settings;
use crate::locks::lock;
use crate::memory::chunk::Chunks;
use crate::{Error, ErrorKind, Result};
use amlink_launch::Abort;
use amlink_nic::{Fabric, LIVENESS_PERIOD, Liveness, Network};
use std::any::Any;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*, fence};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Shared by all of a rank's threads. It holds nothing of the user's, so a user's value may hold it.
pub struct Member {
    pub fabric: Arc<Fabric>,
    /// Absent if all ranks share the fabric.
    pub network: Option<Arc<Network>>,
    pub chunks: Arc<Chunks>,
    pub rank: usize,
    pub ranks: usize,
    /// Tells its job from all others.
    pub job: u128,
    /// Where its network listens.
    pub address: Option<IpAddr>,
    /// Marks the handles that this rank made. Never zero.
    pub key: u32,
    pub settings: Settings,
    pub neighbours: Arc<Neighbours>,
    pub fate: Arc<Fate>,
    /// Callers, with their tickets, whose `Reply` was dropped. The next step tells them.
    jilted: Mutex<Vec<(usize, u32)>>,
    any_jilted: AtomicBool,
    liveness: Liveness,
    /// The last period since `born` in which some thread looked for dead ranks.
    checked_period: AtomicU64,
    born: Instant,
}

/// The cause that the others give for a rank whose process has gone.
pub const ENDED_EARLY: &str = "ended before the job had finished";

/// A key that no other rank of this process has had. It leaves room for the values that a rank's own copy takes.
fn fresh_key(last: &AtomicU32) -> Result<u32> {
    let used_up = |_| Error::new(ErrorKind::Limit, "this process has run 2^30 ranks, which is the limit");
    last.fetch_update(Relaxed, Relaxed, |last| last.checked_add(4)).map(|last| last | 1).map_err(used_up)
}

impl Member {
    pub fn new(
        rank: usize,
        (fabric, network): (Arc<Fabric>, Option<Arc<Network>>),
        (job, address): (u128, Option<IpAddr>),
        settings: Settings,
        neighbours: Arc<Neighbours>,
        fate: Arc<Fate>,
    ) -> Result<Arc<Self>> {
        static KEYS: AtomicU32 = AtomicU32::new(0);
        let (key, ranks) = (fresh_key(&KEYS)?, fabric.geometry().endpoints);
        let (jilted, any_jilted) = Default::default();
        Ok(Arc::new(Self {
            chunks: Chunks::new(fabric.clone()),
            fabric,
            network,
            rank,
            ranks,
            job,
            address,
            key,
            settings,
            neighbours,
            fate,
            jilted,
            any_jilted,
            liveness: Liveness::default(),
            checked_period: AtomicU64::new(0),
            born: Instant::now(),
        }))
    }

    /// What a rank's `key` is while no state is borrowed.
    pub fn resting_key(&self) -> u32 {
        self.key + u32::from(self.settings.profile.is_some())
    }

    /// The job's failure, if there has been one.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.fabric.status().has_failed() { Err(self.failure()) } else { Ok(()) }
    }

    /// Whether a message of `len` bytes may go to `to`.
    pub fn check_send(&self, to: usize, len: usize) -> Result<()> {
        self.check()?;
        let limit = self.settings.max_message_bytes;
        if to >= self.ranks {
            Err(Error::no_such_rank(to, self.ranks))
        } else if len > limit {
            let limit = show_size(limit);
            let message =
                format!("a message of {len} bytes is over the limit of {limit}, half of this host's memory");
            Err(Error::new(ErrorKind::Limit, message))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn failure(&self) -> Error {
        let (rank, code, cause) = self.fabric.status().failure().expect("the caller saw it");
        Error::of_rank(ErrorKind::of_code(code), rank, &cause)
    }

    /// Ends the job, unless it has ended already. `cause` completes a sentence whose subject is this rank.
    #[cold]
    pub fn fail(&self, kind: ErrorKind, cause: &str) -> Error {
        self.fate.seal(self.rank, kind, cause);
        self.transmit();
        self.failure()
    }

    /// Tells the launcher who ended the job.
    pub fn pass_on_failure(&self) {
        if let Some((culprit, code, cause)) = self.fabric.status().failure() {
            self.fate.tell_launcher(Abort {
                is_repeat: true,
                ..report(culprit, ErrorKind::of_code(code), &cause)
            });
        }
    }

    /// Ends the job for an error that no caller can be given.
    #[cold]
    pub fn fail_with(&self, error: &Error) -> Error {
        self.fail(error.kind(), &format!("failed: {error}"))
    }

    /// Ends the job for a panic `within` something.
    #[cold]
    pub fn fail_by_panic(&self, within: &str, panic: &(dyn Any + Send)) -> Error {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        self.fail(ErrorKind::Failed, &format!("panicked{within}: {}", text.unwrap_or("(not a string)")))
    }

    /// Whether `rank` shares this one's memory.
    #[inline]
    pub fn is_near(&self, rank: usize) -> bool {
        self.fabric.island().has(rank)
    }

    /// Hands what is queued for other hosts to the kernel.
    #[inline]
    pub fn transmit(&self) {
        self.network.iter().for_each(|network| network.transmit());
    }

    /// Ends the job if the process of a rank on this host has gone. Not every launcher would, so every wait and every loop of
    /// polls calls this now and then. It costs a look at the clock, and does more only once in each period.
    #[inline(never)]
    pub fn check_for_dead_ranks(&self) {
        let period = (self.born.elapsed().as_millis() / LIVENESS_PERIOD.as_millis()) as u64;
        if !self.fate.is_spread || self.checked_period.load(Relaxed) == period {
            return;
        }
        self.checked_period.store(period, Relaxed);
        if let Some(dead) = self.fabric.find_dead(self.rank, &self.liveness) {
            self.fate.seal(dead, ErrorKind::Unreachable, ENDED_EARLY);
        }
    }

    pub fn jilt(&self, caller: usize, ticket: u32) {
        lock(&self.jilted).push((caller, ticket));
        self.stir();
    }

    /// Makes the next step count as work, so that a wait looks again for what another thread has done.
    pub fn stir(&self) {
        self.any_jilted.store(true, Release);
        fence(SeqCst);
        self.hand_over_backlog();
    }

    /// Shows blocked peers whether this rank has something left to send.
    #[inline]
    pub fn show_backlog(&self, has_backlog: bool) {
        let shown = self.fabric.has_backlog(self.rank);
        if shown.load(Relaxed) != has_backlog {
            shown.store(has_backlog, Relaxed);
        }
    }

    /// For a thread that leaves work for the step. A co-processor that works on demand takes it up when a peer needs it, and
    /// any other at once.
    #[inline]
    pub fn hand_over_backlog(&self) {
        self.show_backlog(true);
        self.fabric.bell(self.rank).ring();
    }

    #[inline]
    pub fn any_jilted(&self) -> bool {
        self.any_jilted.load(Relaxed)
    }

    pub fn take_jilted(&self) -> Vec<(usize, u32)> {
        self.any_jilted.swap(false, Acquire);
        std::mem::take(&mut lock(&self.jilted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_run_out_with_an_error_and_never_come_round() {
        let last = AtomicU32::new(u32::MAX - 7);
        assert_eq!([(); 3].map(|()| fresh_key(&last).ok()), [Some(u32::MAX - 6), None, None]);
    }
}
