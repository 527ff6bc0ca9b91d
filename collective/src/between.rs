//! Collectives between two groups, in which each gets what the other gives.

use crate::{BufferRange, Collective, Schedule, Side, Space, Step};
use std::ops::Range;

/// The root of a collective, as one rank sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// That with this rank; between groups, in the other.
    Rank(usize),
    /// This rank, between groups.
    Here,
    /// Another rank of this group, between groups. This one then takes no part.
    Beside,
}

/// One rank's call. It cannot be a barrier, which is that of all ranks, or a scan.
#[derive(Clone, Debug)]
pub struct Between<'a> {
    /// What is asked for.
    pub collective: Collective,
    /// The ranks of this group, and those of the other.
    pub groups: [Range<usize>; 2],
    /// This rank.
    pub rank: usize,
    /// The root, if it has one.
    pub root: Root,
    /// The elements in the input, and in the output.
    pub lens: [usize; 2],
    /// Those in each block of either, if they vary. A reduce-scatter has the blocks of this group's result.
    pub counts: [&'a [usize]; 2],
}

fn blocks(
    whole: BufferRange,
    counts: &[usize],
    ranks: Range<usize>,
) -> impl Iterator<Item = (usize, BufferRange)> {
    let even = whole.len / ranks.len();
    ranks.enumerate().scan(0, move |at, (index, rank)| {
        let start = std::mem::replace(at, *at + counts.get(index).copied().unwrap_or(even));
        Some((rank, whole.part(start, *at)))
    })
}

impl Between<'_> {
    /// Its steps. Every message goes straight to its rank, except that a reduction for all goes through a group's first.
    pub fn schedule(&self) -> Schedule {
        use Collective::*;
        let ([ours, theirs], mut schedule) = (self.groups.clone(), Schedule::default());
        let input = BufferRange { space: Space::Input, at: 0, len: self.lens[0] };
        let output = BufferRange { space: Space::Output, at: 0, len: self.lens[1] };
        let send = |(peer, from)| Step::Send { peer, from };
        let receive = |(peer, into)| Step::Receive { peer, into, side: None };
        let to_all = |from| theirs.clone().map(move |peer| send((peer, from)));
        let scatter = || blocks(input, self.counts[0], theirs.clone()).map(send);
        let gather = || blocks(output, self.counts[1], theirs.clone()).map(receive);
        let fold = |into| {
            let side = |peer| (peer != self.groups[1].start).then_some(Side::Right);
            theirs.clone().flat_map(move |peer| [Step::Receive { peer, into, side: side(peer) }, Step::Wait])
        };
        let steps = &mut schedule.steps;
        match (self.collective, self.root) {
            (Allgather | Allgatherv, _) => steps.extend(to_all(input).chain(gather())),
            (Alltoall | Alltoallv, _) => steps.extend(scatter().chain(gather())),
            (Allreduce | ReduceScatter, _) if self.rank != ours.start => {
                steps.extend([send((theirs.start, input)), receive((ours.start, output))]);
            }
            (Allreduce, _) => {
                steps.push(send((theirs.start, input)));
                steps.extend(fold(output).chain(ours.skip(1).map(|peer| send((peer, output)))));
            }
            (ReduceScatter, _) => {
                let all = BufferRange { space: Space::Scratch, ..input };
                steps.extend([send((theirs.start, input))].into_iter().chain(fold(all)));
                steps.push(Step::Local { from: all.part(0, output.len), into: output, side: None });
                steps.extend(blocks(all, self.counts[1], ours).skip(1).map(send));
                schedule.scratch_len = all.len;
            }
            (_, Root::Beside) => {}
            (Bcast | Scatter | Scatterv, Root::Rank(root)) => {
                steps.push(receive((theirs.start + root, output)))
            }
            (_, Root::Rank(root)) => steps.push(send((theirs.start + root, input))),
            (Bcast, _) => steps.extend(to_all(output)),
            (Scatter | Scatterv, _) => steps.extend(scatter()),
            (Gather | Gatherv, _) => steps.extend(gather()),
            _ => steps.extend(fold(output)),
        }
        schedule.steps.push(Step::Wait);
        schedule
    }
}
