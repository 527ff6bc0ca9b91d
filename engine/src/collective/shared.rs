//! Collectives of a team on one node, through shared memory.
//!
//! In each round every rank may write its own staging buffer, all enter a barrier, and each reads the others' buffers. That takes one
//! round where messages take lg p, and data that several ranks need is written once. Long data goes a whole
//! buffer at a time: shorter chunks measured slower, as their lines must be taken back from the readers' caches.

use std::ops::Range;

use amlink_collective::{Call, Collective, REDUNDANT_BYTES, SHARED_BLOCKS_BYTES, STAGING_BYTES, Side};
use amlink_nic::{FLAG_DATA_BYTES, copy_short};

use super::barrier::Purpose;
use super::blocking::Blocking;
use super::group::Group;
use super::operation::Reducer;
use super::team::Teams;
use crate::Result;
use crate::progress::step::InHandler;

pub const MAX_ELEMENT_BYTES: usize = 4 << 10;
const _: () = assert!(SHARED_BLOCKS_BYTES <= STAGING_BYTES);

struct Rounds<'a> {
    blocking: &'a Blocking<'a>,
    group: &'a Group,
    /// The length that each member staged in the last round.
    len: usize,
}

impl Rounds<'_> {
    /// Lets `write` fill this member's staging buffer of `len` bytes, and waits for all to have done so.
    #[inline(always)]
    fn round(&mut self, len: usize, write: impl FnOnce(&mut [u8])) -> Result<()> {
        let barrier = &self.group.barrier;
        // SAFETY: this member has seen every post of the last round, so nobody still reads this buffer from the round
        // before, and nobody reads it anew until the post below. The flags' release and acquire order both.
        // A round ends early only if the job has failed, and `may_wait` then refuses every further collective.
        write(unsafe { self.group.staged(barrier.me, barrier.round() + 1, len).as_mut() });
        self.len = len;
        self.blocking.round(barrier, Purpose::Collective, &[])
    }

    /// A member's staging buffer in the last round. No round may be held while it is borrowed, so a user's operation that reads
    /// it must run as a handler.
    #[inline(always)]
    fn staged(&self, owner: usize) -> &[u8] {
        // SAFETY: its owner has posted, and writes it again only after this member's next post.
        unsafe { self.group.staged(owner, self.group.barrier.round(), self.len).as_ref() }
    }
}

/// A collective that takes one round, in its three parts. `block` gives the bytes of a member's block.
pub struct OneRound<B> {
    pub collective: Collective,
    pub ranks: usize,
    pub me: usize,
    pub block: B,
}

/// Whether a call that may go through shared memory does so as a [`OneRound`].
#[inline(always)]
pub fn takes_one_round(call: &Call<'_>) -> bool {
    match call.collective {
        Collective::Allreduce => call.bytes() * call.ranks <= REDUNDANT_BYTES,
        other => other != Collective::Bcast,
    }
}

impl<B: Fn(usize) -> Range<usize>> OneRound<B> {
    /// Writes what the others need of this member. A call in place has no `input`.
    #[inline(always)]
    pub fn stage(&self, teams: &Teams, staged: &mut [u8], input: Option<&[u8]>, output: &[u8]) {
        match self.collective {
            Collective::Allreduce => copy_short(staged, input.unwrap_or(output)),
            Collective::ReduceScatter => publish(teams, staged, input.unwrap_or(output)),
            Collective::Allgather | Collective::Allgatherv => {
                let own = input.unwrap_or(&output[(self.block)(self.me)]);
                publish(teams, &mut staged[..own.len()], own)
            }
            Collective::Alltoall => {
                let own = (self.block)(self.me);
                for theirs in [0..own.start, own.end..staged.len()] {
                    publish(teams, &mut staged[theirs.clone()], &input.unwrap_or(output)[theirs]);
                }
            }
            _ => {}
        }
    }

    /// Copies the part of the input that this member gives to itself.
    #[inline(always)]
    pub fn keep_own(&self, input: Option<&[u8]>, output: &mut [u8]) {
        match (self.collective, input) {
            (Collective::Allgather | Collective::Allgatherv, Some(own)) => {
                copy_short(&mut output[(self.block)(self.me)], own)
            }
            (Collective::Alltoall, Some(input)) => {
                copy_short(&mut output[(self.block)(self.me)], &input[(self.block)(self.me)])
            }
            _ => {}
        }
    }

    /// Makes the rest of the output from what each member has `staged`.
    #[inline(always)]
    pub fn read<'s>(&self, staged: impl Fn(usize) -> &'s [u8], reducer: Reducer<'_>, output: &mut [u8]) {
        let combine = |part: Range<usize>, output: &mut [u8]| {
            let _marked = InHandler::enter();
            copy_short(output, &staged(0)[part.clone()]);
            for other in (1..self.ranks).take_while(|_| !part.is_empty()) {
                (reducer.combine)(output, &staged(other)[part.clone()], Side::Right);
            }
        };
        let others = (0..self.ranks).filter(|&other| other != self.me);
        match self.collective {
            Collective::Allreduce => combine(0..output.len(), output),
            Collective::ReduceScatter => {
                combine((self.block)(self.me), &mut output[..(self.block)(self.me).len()])
            }
            Collective::Allgather | Collective::Allgatherv => others.for_each(|other| {
                let into = &mut output[(self.block)(other)];
                copy_short(into, &staged(other)[..into.len()]);
            }),
            Collective::Alltoall => {
                let own = (self.block)(self.me);
                others.for_each(|other| {
                    copy_short(&mut output[(self.block)(other)], &staged(other)[own.clone()])
                });
            }
            _ => {}
        }
    }
}

/// The most that a member stages for a call.
#[inline(always)]
pub fn staged_bytes(call: &Call<'_>) -> usize {
    match call.collective {
        Collective::Allgather => call.counts.count(0) * call.element_bytes,
        Collective::Allgatherv => {
            (0..call.ranks).map(|rank| call.counts.count(rank)).max().unwrap_or(0) * call.element_bytes
        }
        _ => call.bytes(),
    }
}

/// The bytes of a member's block.
#[inline(always)]
pub fn block(call: &Call<'_>, rank: usize) -> Range<usize> {
    call.counts.offset(rank) * call.element_bytes..call.counts.offset(rank + 1) * call.element_bytes
}

/// The group must have room for the [`staged_bytes`].
#[inline]
pub fn run(
    blocking: &Blocking<'_>,
    group: &Group,
    call: &Call<'_>,
    input: &[u8],
    output: &mut [u8],
) -> Result<()> {
    let (rounds, reducer) = (&mut Rounds { blocking, group, len: 0 }, blocking.reducer);
    let input = (!call.in_place).then_some(input);
    match call.collective {
        collective if takes_one_round(call) => {
            let round = OneRound {
                collective,
                ranks: call.ranks,
                me: group.barrier.me,
                block: |rank| block(call, rank),
            };
            rounds.round(staged_bytes(call), |staged| {
                round.stage(blocking.team.teams, staged, input, output)
            })?;
            round.keep_own(input, output);
            round.read(|member| rounds.staged(member), reducer, output);
            Ok(())
        }
        Collective::Bcast => broadcast(rounds, call.root, output),
        _ => long_allreduce(rounds, input, output, call, reducer),
    }
}

#[inline(always)]
fn publish(teams: &Teams, staged: &mut [u8], data: &[u8]) {
    if data.len() <= FLAG_DATA_BYTES {
        return copy_short(staged, data);
    }
    teams.chooser.fill(staged, |staged, copier| copier.copy(staged, data));
}

fn broadcast(rounds: &mut Rounds<'_>, root: usize, data: &mut [u8]) -> Result<()> {
    let (teams, me) = (rounds.blocking.team.teams, rounds.group.barrier.me);
    for chunk in data.chunks_mut(STAGING_BYTES) {
        if me == root {
            rounds.round(chunk.len(), |staged| publish(teams, staged, chunk))?;
        } else {
            rounds.round(chunk.len(), |_| ())?;
            copy_short(chunk, rounds.staged(root));
        }
    }
    Ok(())
}

/// Each rank combines one share of each chunk, so every element is computed once and all get the same bits.
fn long_allreduce(
    rounds: &mut Rounds<'_>,
    input: Option<&[u8]>,
    output: &mut [u8],
    &Call { ranks, element_bytes, .. }: &Call<'_>,
    reducer: Reducer<'_>,
) -> Result<()> {
    let (teams, me) = (rounds.blocking.team.teams, rounds.group.barrier.me);
    let step = STAGING_BYTES / element_bytes * element_bytes;
    for (index, chunk) in output.chunks_mut(step).enumerate() {
        let (len, source) = (chunk.len(), input.map(|input| &input[index * step..][..chunk.len()]));
        let edge = |rank: usize| len / element_bytes * rank / ranks * element_bytes;
        let share = |rank: usize| edge(rank)..edge(rank + 1);
        rounds.round(len, |staged| {
            for theirs in [0..edge(me), edge(me + 1)..len] {
                publish(teams, &mut staged[theirs.clone()], &source.unwrap_or(chunk)[theirs]);
            }
        })?;
        let (own, marked) = (&mut chunk[share(me)], InHandler::enter());
        source.inspect(|source| copy_short(own, &source[share(me)]));
        let (lower, higher) = (
            (0..me).rev().map(|other| (other, Side::Left)),
            (me + 1..ranks).map(|other| (other, Side::Right)),
        );
        lower
            .chain(higher)
            .for_each(|(other, side)| (reducer.combine)(own, &rounds.staged(other)[share(me)], side));
        drop(marked);
        rounds.round(len, |staged| publish(teams, &mut staged[share(me)], own))?;
        for other in (0..ranks).filter(|&other| other != me) {
            copy_short(&mut chunk[share(other)], &rounds.staged(other)[share(other)]);
        }
    }
    Ok(())
}
