//! Finding that every rank waits and nothing is in flight.
//!
//! A rank that has waited for a second shows a word: the number of its stall, and a count of beats. Between two beats
//! it has looked for its event, found its rings and overflow empty, and run nothing. Anything else ends the stall.
//! Rank 0 reports a deadlock when all ranks, in the same stalls, have made two beats since it saw them all stalled:
//! each has then made a whole look after the last of them stopped acting. A rank that is slow, or stopped in a
//! debugger, makes no beats.

use super::hub::Hub;
use super::member::Member;
use crate::ErrorKind;
use crate::job::notation::show_cores;
use amlink_offload::Stepper;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

/// A wait counts as a stall after this long.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// The longest sleep of a waiting rank.
pub const BEAT: Duration = Duration::from_millis(250);
const BEATS: u64 = u32::MAX as u64;

#[derive(Default)]
pub struct Stall {
    /// The work count at the last beat.
    work: Option<u64>,
    /// At rank 0: every rank's word, when all were last seen to be stalled.
    seen: Vec<u64>,
}

impl Stall {
    /// For the rank's thread, after a look that found nothing.
    #[cold]
    pub fn beat(&mut self, hub: &Hub) {
        let member = &hub.member;
        let may_send = Arc::strong_count(&hub.handles) > 1;
        let idle =
            !may_send && hub.try_engine().is_some_and(|mut engine| engine.positions_if_idle().is_some());
        if !idle || self.work.replace(hub.work_done()) != self.work {
            return end(member);
        }
        member.fabric.stall(member.rank).fetch_add(1, SeqCst);
        if member.rank == 0 {
            self.inspect(member);
        }
    }

    fn inspect(&mut self, member: &Member) {
        let words: Vec<u64> = (0..member.ranks).map(|rank| member.fabric.stall(rank).load(SeqCst)).collect();
        let pairs = || self.seen.iter().zip(&words);
        if words.iter().any(|word| word & BEATS == 0) {
            self.seen.clear();
        } else if self.seen.is_empty() || pairs().any(|(then, now)| then & !BEATS != now & !BEATS) {
            self.seen = words;
        } else if pairs().all(|(then, now)| now - then >= 2) {
            member.fail(ErrorKind::Deadlock, &format!("found a deadlock: {}", describe(member)));
        }
    }
}

/// Ends the rank's stall, if it has one.
pub fn end(member: &Member) {
    let word = member.fabric.stall(member.rank);
    word.store((word.load(Relaxed) | BEATS).wrapping_add(1), SeqCst);
}

/// What each rank waits for.
pub fn describe(member: &Member) -> String {
    let mut by_note = BTreeMap::<String, Vec<usize>>::new();
    (0..member.ranks).for_each(|rank| by_note.entry(member.fabric.note(rank).read()).or_default().push(rank));
    let mut groups: Vec<_> = by_note.into_iter().map(|(note, ranks)| (ranks, note)).collect();
    groups.sort();
    let show = |(ranks, note): &(Vec<usize>, String)| match (show_cores(ranks), ranks.len(), note.is_empty())
    {
        (rank, 1, true) => format!("rank {rank} is running"),
        (rank, 1, false) => format!("rank {rank} waits for {note}"),
        (ranks, _, true) => format!("ranks {ranks} are running"),
        (ranks, _, false) => format!("ranks {ranks} wait for {note}"),
    };
    groups.iter().map(show).collect::<Vec<_>>().join("; ")
}
