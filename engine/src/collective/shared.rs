//! Blocking collectives of a team on one node, through shared memory.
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

    /// Combines what all members staged from byte `at`, in their order.
    #[inline(always)]
    fn combine(&self, ranks: usize, at: usize, output: &mut [u8]) {
        let (part, _marked) = (at..at + output.len(), InHandler::enter());
        copy_short(output, &self.staged(0)[part.clone()]);
        for other in (1..ranks).take_while(|_| !part.is_empty()) {
            (self.blocking.reducer.combine)(output, &self.staged(other)[part.clone()], Side::Right);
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
fn block(call: &Call<'_>, rank: usize) -> Range<usize> {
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
        Collective::Allreduce if output.len() * call.ranks <= REDUNDANT_BYTES => {
            rounds.round(output.len(), |staged| copy_short(staged, input.unwrap_or(output)))?;
            rounds.combine(call.ranks, 0, output);
            Ok(())
        }
        Collective::ReduceScatter => {
            let own = block(call, group.barrier.me);
            rounds.round(call.bytes(), |staged| publish(blocking, staged, input.unwrap_or(output)))?;
            rounds.combine(call.ranks, own.start, &mut output[..own.len()]);
            Ok(())
        }
        Collective::Allgather | Collective::Allgatherv => allgather(rounds, call, input, output),
        Collective::Allreduce => long_allreduce(rounds, input, output, call, reducer),
        Collective::Bcast => broadcast(rounds, call.root, output),
        Collective::Alltoall => alltoall(rounds, call, input, output),
        _ => rounds.round(0, |_| ()),
    }
}

#[inline(always)]
fn publish(blocking: &Blocking<'_>, staged: &mut [u8], data: &[u8]) {
    if data.len() <= FLAG_DATA_BYTES {
        return copy_short(staged, data);
    }
    blocking.team.teams.chooser.fill(staged, |staged, copier| copier.copy(staged, data));
}

fn allgather(
    rounds: &mut Rounds<'_>,
    call: &Call<'_>,
    input: Option<&[u8]>,
    output: &mut [u8],
) -> Result<()> {
    let (blocking, me) = (rounds.blocking, rounds.group.barrier.me);
    let own = input.unwrap_or(&output[block(call, me)]);
    rounds.round(staged_bytes(call), |staged| publish(blocking, &mut staged[..own.len()], own))?;
    for other in 0..call.ranks {
        let into = &mut output[block(call, other)];
        match input {
            _ if other != me => copy_short(into, &rounds.staged(other)[..into.len()]),
            Some(own) => copy_short(into, own),
            None => {}
        }
    }
    Ok(())
}

fn broadcast(rounds: &mut Rounds<'_>, root: usize, data: &mut [u8]) -> Result<()> {
    let (blocking, me) = (rounds.blocking, rounds.group.barrier.me);
    for chunk in data.chunks_mut(STAGING_BYTES) {
        if me == root {
            rounds.round(chunk.len(), |staged| publish(blocking, staged, chunk))?;
        } else {
            rounds.round(chunk.len(), |_| ())?;
            copy_short(chunk, rounds.staged(root));
        }
    }
    Ok(())
}

fn alltoall(rounds: &mut Rounds<'_>, call: &Call<'_>, input: Option<&[u8]>, output: &mut [u8]) -> Result<()> {
    let (blocking, me) = (rounds.blocking, rounds.group.barrier.me);
    let own = block(call, me);
    rounds.round(output.len(), |staged| {
        for theirs in [0..own.start, own.end..staged.len()] {
            publish(blocking, &mut staged[theirs.clone()], &input.unwrap_or(output)[theirs]);
        }
    })?;
    input.inspect(|input| copy_short(&mut output[own.clone()], &input[own.clone()]));
    for other in (0..call.ranks).filter(|&other| other != me) {
        copy_short(&mut output[block(call, other)], &rounds.staged(other)[own.clone()]);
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
    let (blocking, me) = (rounds.blocking, rounds.group.barrier.me);
    let step = STAGING_BYTES / element_bytes * element_bytes;
    for (index, chunk) in output.chunks_mut(step).enumerate() {
        let (len, source) = (chunk.len(), input.map(|input| &input[index * step..][..chunk.len()]));
        let edge = |rank: usize| len / element_bytes * rank / ranks * element_bytes;
        let share = |rank: usize| edge(rank)..edge(rank + 1);
        rounds.round(len, |staged| {
            for theirs in [0..edge(me), edge(me + 1)..len] {
                publish(blocking, &mut staged[theirs.clone()], &source.unwrap_or(chunk)[theirs]);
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
        rounds.round(len, |staged| publish(blocking, &mut staged[share(me)], own))?;
        for other in (0..ranks).filter(|&other| other != me) {
            copy_short(&mut chunk[share(other)], &rounds.staged(other)[share(other)]);
        }
    }
    Ok(())
}
