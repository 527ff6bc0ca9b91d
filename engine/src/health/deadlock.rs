//! Finding that every rank waits and nothing is in flight.
//!
//! A rank that has waited for a second shows a word: the number of its stall, and a count of heartbeats. Between two heartbeats
//! it has looked for its event, found its rings and overflow empty, and run nothing. Anything else ends the stall.
//!
//! A [probe](super::probe) reads all the words. Rank 0 reports a deadlock when two probes in a row find all ranks in the same stalls,
//! with as many frames received as sent, and each rank has made two heartbeats during the second. Each has then made a whole look
//! after the last of them stopped acting. A rank that is slow, or stopped in a debugger, makes no heartbeats.

use std::sync::atomic::Ordering::*;
use std::time::Duration;

use super::Health;
use super::notes::Notes;
use crate::ErrorKind;
use crate::job::context::JobContext;
use crate::locks::lock;

/// A wait counts as a stall after this long.
pub const STALL_AFTER: Duration = Duration::from_secs(1);
/// The longest sleep of a waiting thread.
pub const HEARTBEAT: Duration = amlink_nic::LIVENESS_PERIOD;
pub(super) const HEARTBEATS: u64 = u32::MAX as u64;

#[derive(Default)]
pub struct Stall {
    /// The work count and the balance of frames at the last heartbeat.
    work: Option<[u64; 2]>,
}

impl Stall {
    /// For the rank's thread, after a look that found nothing. It has a count of its `work` only if it has nothing to do, and
    /// nothing but a record from one of the job's ranks could change that.
    #[cold]
    pub fn heartbeat(&mut self, health: &Health, work: Option<u64>) {
        let job = &*health.job;
        let balance = job.node_network().map_or(0, |network| network.counters().balance);
        if work.is_none_or(|work| self.work.replace([work, balance]) != self.work) {
            return end(job);
        }
        let [word, shown] = job.shm.stall(job.rank);
        shown.store(balance, SeqCst);
        word.fetch_add(1, SeqCst);
        if let Some(notes) = lock(&health.probe).advance(job) {
            job.fail(ErrorKind::Deadlock, &format!("found a deadlock: {notes}"));
        }
    }
}

/// Ends the rank's stall, if it has one.
pub fn end(job: &JobContext) {
    let [word, _] = job.shm.stall(job.rank);
    word.store((word.load(Relaxed) | HEARTBEATS).wrapping_add(1), SeqCst);
}

/// What each rank waits for, as far as this process can see.
pub fn describe(job: &JobContext) -> String {
    job.failure_state
        .segments()
        .map(Notes::of_node)
        .fold(Notes::default(), Notes::merge)
        .with_unseen(job)
        .to_string()
}
