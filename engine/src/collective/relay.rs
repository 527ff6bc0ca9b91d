//! How the leaders of nodes combine their parts of a barrier: by recursive doubling, in control messages.
//!
//! In one round a leader sends another at most one message, and they stay in order. So a message need only name its
//! channel.

use amlink_nic::net::{Network, Urgency};
use bytemuck::{Pod, Zeroable};

use super::quiescence::TerminationCounters;
use crate::job::context::JobContext;

/// In place of a rank.
const NOBODY: u64 = u64::MAX;

/// What the posts of some ranks come to. The result does not depend on the order of merging.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Summary {
    /// The lowest of the ranks, and its signature.
    first: u64,
    signature: u64,
    /// The lowest whose signature is another.
    mismatched: u64,
    pub counters: TerminationCounters,
}

impl Default for Summary {
    #[inline]
    fn default() -> Self {
        Self { first: NOBODY, signature: 0, mismatched: NOBODY, counters: TerminationCounters::default() }
    }
}

impl Summary {
    #[inline]
    pub fn of(rank: usize, signature: u64, counters: TerminationCounters) -> Self {
        Self { first: rank as u64, signature, mismatched: NOBODY, counters }
    }

    #[inline]
    pub fn merge(self, other: Self) -> Self {
        let (low, high) = if self.first < other.first { (self, other) } else { (other, self) };
        let mismatched = if high.signature == low.signature { high.mismatched } else { high.first };
        Self { mismatched: low.mismatched.min(mismatched), counters: low.counters.plus(high.counters), ..low }
    }

    /// The lowest rank, and the lowest whose signature differs from that rank's, if there is one.
    #[inline]
    pub fn disagreement(&self) -> Option<[usize; 2]> {
        (self.mismatched != NOBODY).then_some([self.first as usize, self.mismatched as usize])
    }
}

/// What a leader does next, and with which other.
#[derive(Clone, Copy)]
enum Move {
    Send(usize),
    Merge(usize),
    Adopt(usize),
}

/// Leaders beyond a power of two hand their part to one below it, and get the result back.
fn moves(me: usize, leaders: usize) -> impl Iterator<Item = Move> {
    let core = 1 << leaders.ilog2();
    let twin = Some(me ^ core).filter(|&twin| twin < leaders);
    let (first, last, bits) = match me < core {
        true => (twin.map(Move::Merge), twin.map(Move::Send), leaders.ilog2()),
        false => (twin.map(Move::Send), twin.map(Move::Adopt), 0),
    };
    let doubling = (0..bits).flat_map(move |bit| [Move::Send(me ^ 1 << bit), Move::Merge(me ^ 1 << bit)]);
    first.into_iter().chain(doubling).chain(last)
}

/// A leader learns of another's death from their connection. Sending makes one, so this is for the leader that hears first.
pub fn connect(network: &dyn Network, job: &JobContext) {
    let leaders = job.nodes.firsts();
    if let Some(Move::Merge(from)) = moves(job.nodes.place(job.rank).0, leaders.len()).next()
        && job.place == 0
    {
        network.connect(leaders.at(from));
    }
}

/// Makes the moves that can be made now, after the first `made`, and returns whether none is left.
pub fn relay(
    network: &dyn Network,
    job: &JobContext,
    channel: usize,
    summary: &mut Summary,
    made: &mut usize,
) -> bool {
    let (leaders, mut message) = (job.nodes.firsts(), [channel as u8; 1 + size_of::<Summary>()]);
    for next in moves(job.nodes.place(job.rank).0, leaders.len()).skip(*made) {
        match next {
            Move::Send(to) => {
                message[1..].copy_from_slice(bytemuck::bytes_of(summary));
                network.post(leaders.at(to), Urgency::Awaited, &message);
            }
            Move::Merge(from) | Move::Adopt(from) => {
                let wanted = |sender, bytes: &[u8]| {
                    (sender, bytes[0], bytes.len()) == (leaders.at(from), message[0], message.len())
                };
                let Some((_, bytes)) = network.collect(&wanted) else { return false };
                let theirs: Summary = bytemuck::pod_read_unaligned(&bytes[1..]);
                *summary = if matches!(next, Move::Merge(_)) { summary.merge(theirs) } else { theirs };
            }
        }
        *made += 1;
    }
    true
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn any_number_of_leaders_reach_the_sum_and_the_first_mismatch() {
        for leaders in 2..=33usize {
            let own = |me: usize| {
                Summary::of(
                    me,
                    u64::from(me % 7 == 5),
                    TerminationCounters { sent: me as u64, consumed: 1, busy: 0 },
                )
            };
            let mut all: Vec<_> = (0..leaders).map(|me| (own(me), moves(me, leaders).peekable())).collect();
            let mut mail = HashMap::new();
            for me in (0..leaders).cycle().take(leaders * 16) {
                let (summary, moves) = &mut all[me];
                match moves.next_if(|next| matches!(*next, Move::Send(_)) || matches!(*next, Move::Merge(from) | Move::Adopt(from) if mail.contains_key(&(from, me)))) {
                    Some(Move::Send(to)) => assert!(mail.insert((me, to), *summary).is_none()),
                    Some(Move::Merge(from)) => *summary = summary.merge(mail[&(from, me)]),
                    Some(Move::Adopt(from)) => *summary = mail[&(from, me)],
                    None => {}
                }
            }
            let counters =
                TerminationCounters { sent: (0..leaders as u64).sum(), consumed: leaders as u64, busy: 0 };
            let expected = Summary {
                first: 0,
                signature: 0,
                mismatched: if leaders > 5 { 5 } else { NOBODY },
                counters,
            };
            assert!(all.iter().all(|(summary, _)| *summary == expected), "{leaders} leaders");
        }
    }
}
