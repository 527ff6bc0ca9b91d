//! Finding that every rank waits and nothing is in flight.
//!
//! A rank that has waited for a second shows a word: the number of its stall, and a count of heartbeats. Between two heartbeats
//! it has looked for its event, found its rings and overflow empty, and run nothing. Anything else ends the stall.
//! Rank 0 reports a deadlock when all ranks, in the same stalls, have made two heartbeats since it saw them all stalled:
//! each has then made a whole look after the last of them stopped acting. A rank that is slow, or stopped in a
//! debugger, makes no heartbeats.
//!
//! With several nodes, the frames sent and received must also balance, and the words are read by a probe. That takes time, so
//! the heartbeats count from the probe after the one that saw them all stalled.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

use amlink_profile::show_cores;

use super::Health;
use super::probe::Report;
use crate::ErrorKind;
use crate::job::context::JobContext;
use crate::locks::lock;

/// A wait counts as a stall after this long.
pub const STALL_AFTER: Duration = Duration::from_secs(1);
/// The longest sleep of a waiting thread.
pub const HEARTBEAT: Duration = amlink_nic::LIVENESS_PERIOD;
const HEARTBEATS: u64 = u32::MAX as u64;

#[derive(Default)]
pub struct Stall {
    /// The work count and the balance of frames at the last heartbeat.
    work: Option<[u64; 2]>,
    /// At rank 0: every rank's word, when all were last seen to be stalled.
    seen: Vec<u64>,
    /// Whether `seen` is late enough to count heartbeats from.
    is_base: bool,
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
        let reports = lock(&health.probe).advance(job);
        reports.inspect(|reports| self.inspect(job, reports));
    }

    fn inspect(&mut self, job: &JobContext, reports: &[Report]) {
        let words: Vec<u64> = reports.iter().map(|report| report.word).collect();
        let in_flight = reports.iter().map(|report| report.balance).fold(0, u64::wrapping_add);
        let pairs = || self.seen.iter().zip(&words);
        if in_flight != 0 || words.iter().any(|word| word & HEARTBEATS == 0) {
            self.seen.clear();
        } else if self.seen.is_empty() || pairs().any(|(then, now)| then & !HEARTBEATS != now & !HEARTBEATS) {
            (self.seen, self.is_base) = (words, !job.spans_nodes());
        } else if !self.is_base {
            (self.seen, self.is_base) = (words, true);
        } else if pairs().all(|(then, now)| now - then >= 2) {
            job.fail(ErrorKind::Deadlock, &format!("found a deadlock: {}", describe(job, reports)));
        }
    }
}

/// Ends the rank's stall, if it has one.
pub fn end(job: &JobContext) {
    let [word, _] = job.shm.stall(job.rank);
    word.store((word.load(Relaxed) | HEARTBEATS).wrapping_add(1), SeqCst);
}

/// What each rank waits for, as far as this process can see or `reports` say.
pub fn describe(job: &JobContext, reports: &[Report]) -> String {
    let mut by_note = BTreeMap::<Option<String>, Vec<usize>>::new();
    for rank in 0..job.ranks {
        let seen = job.failure_state.segment_of(rank).map(|shm| shm.note(rank).read());
        by_note.entry(seen.or_else(|| Some(reports.get(rank)?.note.clone()))).or_default().push(rank);
    }
    let mut groups: Vec<_> = by_note.into_iter().map(|(note, ranks)| (ranks, note)).collect();
    groups.sort();
    let show = |(ranks, note): &(Vec<usize>, Option<String>)| {
        let (who, is, waits) =
            if ranks.len() == 1 { ("rank", "is", "waits") } else { ("ranks", "are", "wait") };
        match (show_cores(ranks), note.as_deref()) {
            (ranks, None) => format!("{who} {ranks} {is} out of sight across TCP"),
            (ranks, Some("")) => format!("{who} {ranks} {is} running"),
            (ranks, Some(note)) => format!("{who} {ranks} {waits} for {note}"),
        }
    };
    groups.iter().map(show).collect::<Vec<_>>().join("; ")
}
