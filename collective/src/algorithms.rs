//! Building schedules: where each collective's data lies, and which pattern moves it.

mod alltoall;
mod doubling;
mod grid;
mod group;
mod ring;
mod tree;

use crate::{Algorithm, BufferRange, Call, Collective, Counts, Schedule, Side, Space};
use group::Group;

/// A place cut into a block for each member.
#[derive(Clone, Copy)]
struct Blocks<'a> {
    whole: BufferRange,
    counts: Counts<'a>,
    /// The blocks of `counts` that each of these covers, of `limit` in all.
    width: usize,
    limit: usize,
    /// The first block that `whole` holds.
    first: usize,
}

impl<'a> Blocks<'a> {
    fn new(whole: BufferRange, counts: Counts<'a>) -> Self {
        Self { whole, counts, width: 1, limit: usize::MAX, first: 0 }
    }

    /// Blocks `from..to`, cut short where the place ends.
    fn span(self, from: usize, to: usize) -> BufferRange {
        let offset = |block: usize| self.counts.offset((block * self.width).min(self.limit));
        let [from, to] = [from, to].map(|block| (offset(block) - offset(self.first)).min(self.whole.len));
        self.whole.part(from, to)
    }

    fn one(self, block: usize) -> BufferRange {
        self.span(block, block + 1)
    }
}

pub fn build(schedule: &mut Schedule, call: &Call<'_>, algorithm: Algorithm, rank: usize) {
    use {Algorithm::*, Collective::*};
    assert!(call.collective.algorithms().contains(&algorithm) && rank.max(call.root) < call.ranks);
    let (group, root, len) = (&mut Group::all(schedule, call.ranks, rank), call.root, call.len());
    let [input_len, output_len] = Call { in_place: false, ..*call }.buffer_lens(rank);
    let mut input = BufferRange {
        space: if call.in_place { Space::Output } else { Space::Input },
        at: 0,
        len: input_len,
    };
    let mut output = BufferRange { space: Space::Output, at: 0, len: output_len };
    // In place, a rank that holds every block keeps its own where it lies.
    let own_at = |holds_all: bool| if call.in_place && holds_all { call.counts.offset(rank) } else { 0 };
    let commutes = call.operation != crate::Operation::Ordered;
    match call.collective {
        Barrier if algorithm == TwoPhase => grid::allreduce(group, call, output),
        Barrier => ring::disseminate(group, output),
        Bcast if algorithm == TwoPhase => grid::broadcast(group, call, output),
        Bcast => broadcast(&mut group.from(root), algorithm, output),
        Scatter | Scatterv => {
            output.at = own_at(rank == root);
            let all = Blocks::new(input, call.counts);
            match algorithm {
                Binomial => tree::scatter_from_root(group, root, all, output),
                Linear => tree::scatter_directly(group, root, all, output),
                _ => grid::scatter(group, call, all, output),
            }
        }
        Gather | Gatherv => {
            input.at = own_at(rank == root);
            let all = Blocks::new(output, call.counts);
            match algorithm {
                Binomial => tree::gather_to_root(group, root, input, all),
                Linear => tree::gather_directly(group, root, input, all),
                _ => grid::gather(group, call, input, all),
            }
        }
        Allgather | Allgatherv => {
            let all = Blocks::new(output, call.counts);
            group.copy(BufferRange { at: own_at(true), ..input }, all.one(rank));
            match algorithm {
                RecursiveDoubling => doubling::allgather(group, all),
                Bruck => ring::bruck_allgather(group, all),
                Ring => ring::allgather(group, all),
                _ => grid::allgather(group, call, all),
            }
        }
        Alltoall | Alltoallv => {
            let (from, into) =
                (Blocks::new(input, call.counts), Blocks::new(output, call.receives.unwrap_or(call.counts)));
            match algorithm {
                Bruck => alltoall::bruck(group, from, into),
                Scattered => alltoall::direct(group, from, into, alltoall::SCATTERED_BATCH),
                _ => alltoall::direct(group, from, into, 1),
            }
        }
        Reduce if algorithm == Binomial && tree::only_gives(group, root, commutes) => {
            tree::reduce(group, root, input, commutes)
        }
        Reduce => {
            let sum = if rank == root { output } else { group.scratch(len) };
            group.copy(input, sum);
            match algorithm {
                Binomial => tree::reduce(group, root, sum, commutes),
                Rabenseifner => doubling::rabenseifner(group, sum, Some(root)),
                _ => grid::reduce(group, call, sum),
            }
        }
        Allreduce => {
            group.copy(input, output);
            match algorithm {
                RecursiveDoubling => doubling::allreduce(group, output),
                Rabenseifner => doubling::rabenseifner(group, output, None),
                _ => grid::allreduce(group, call, output),
            }
        }
        ReduceScatter => reduce_scatter(group, algorithm, Blocks::new(input, call.counts), output),
        Scan | Exscan => ring::scan(group, input, output, call.collective == Scan),
    }
    group.wait();
}

/// From the group's first member.
fn broadcast(group: &mut Group<'_>, algorithm: Algorithm, data: BufferRange) {
    if algorithm == Algorithm::Binomial {
        return tree::broadcast(group, data);
    }
    let pieces = Blocks::new(data, Counts::Each(data.len.div_ceil(group.size)));
    tree::scatter(group, pieces);
    if algorithm == Algorithm::ScatterRing {
        ring::allgather(group, pieces)
    } else {
        doubling::allgather(group, pieces)
    }
}

fn reduce_scatter(group: &mut Group<'_>, algorithm: Algorithm, input: Blocks<'_>, output: BufferRange) {
    let (me, size) = (group.me, group.size);
    if algorithm == Algorithm::Pairwise {
        // In place, the result would overwrite a block that has yet to be sent.
        let sum = if input.whole.space == Space::Input { output } else { group.scratch(output.len) };
        group.copy(input.one(me), sum);
        for step in 1..size {
            group.send((me + step) % size, input.one((me + step) % size));
            group.receive((me + size - step) % size, sum, Some(Side::Right));
            group.wait();
        }
        return group.copy(sum, output);
    }
    let sums = Blocks { whole: group.scratch(input.whole.len), ..input };
    group.copy(input.whole, sums.whole);
    match algorithm {
        Algorithm::RecursiveHalving => doubling::halve(group, sums),
        _ => doubling::allreduce(group, sums.whole),
    }
    group.copy(sums.one(me), output);
}
