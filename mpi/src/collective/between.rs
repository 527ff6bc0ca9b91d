//! Collectives on inter-communicators.

use amlink_am::internal::worker;
use amlink_collective::{Between, Collective, Root};
use amlink_engine::collective::plan::Plan;

use super::{Call, Description, Staging};
use crate::{Communicator, ErrorClass, Result};

impl Call<'_, '_> {
    #[inline(never)]
    #[track_caller]
    pub(super) fn run_between(self, communicator: &Communicator<'_>) -> Result<()> {
        let at = std::panic::Location::caller();
        worker(communicator.job_rank()).scope(|scope| self.start(communicator, scope)?.finish_at(at))
    }

    pub(super) fn describe_between(
        &mut self,
        communicator: &Communicator<'_>,
        lens: [Option<usize>; 2],
    ) -> Result<Description<'_>> {
        use Collective::*;
        let (kind, team, element_bytes) = (self.kind, &communicator.team, self.element_bytes(lens)?);
        let (local, remote) = (communicator.size(), communicator.peers().len());
        let is_in_place = match self.root {
            _ if matches!(kind, Scan | Exscan) => {
                return Err(ErrorClass::Comm.because("an inter-communicator has no scans"));
            }
            _ if !kind.has_root() => kind != Barrier && lens[0].is_none(),
            Root::Rank(_) => self.root_among(remote).map(|_| lens == [None; 2])?,
            _ => false,
        };
        if is_in_place {
            return Err(
                ErrorClass::Buffer.because("a collective on an inter-communicator cannot be in place")
            );
        }
        let (lens, counts) = (lens.map(Option::unwrap_or_default), [&self.sends, &self.receives]);
        let is_whole = |which: usize, len: usize, ranks: usize| match counts[which].len() {
            0 => len.is_multiple_of(ranks),
            blocks => {
                blocks == ranks
                    && counts[which].iter().try_fold(0, |sum: usize, &one| sum.checked_add(one)) == Some(len)
            }
        };
        let fits = match (kind, self.root) {
            (Scatter | Scatterv, Root::Here) => is_whole(0, lens[0], remote),
            (Gather | Gatherv, Root::Here) | (Allgather | Allgatherv, _) => is_whole(1, lens[1], remote),
            (Alltoall | Alltoallv, _) => is_whole(0, lens[0], remote) && is_whole(1, lens[1], remote),
            (ReduceScatter, _) => {
                is_whole(1, lens[0], local) && counts[1].get(communicator.rank()) == Some(&lens[1])
            }
            _ => true,
        };
        if !fits {
            return Err(ErrorClass::Count
                .because(format_args!("`{}` needs buffers of one block for each rank", kind.name())));
        }
        let is_unchanged = kind == Bcast && self.root == Root::Here;
        let staging =
            Staging { input_from: None, lens, reads_output: is_unchanged, has_result: !is_unchanged };
        self.receives.iter_mut().for_each(|bytes| *bytes /= element_bytes);
        let start = team.id() - communicator.rank();
        let between = Between {
            collective: kind,
            groups: [start..start + local, if start == 0 { local..local + remote } else { 0..remote }],
            rank: team.id(),
            root: self.root,
            lens: lens.map(|bytes| bytes / element_bytes),
            counts: [&self.sends, &self.receives],
        };
        let schedule = (kind != Barrier).then(|| between.schedule());
        Ok(Description { plan: Plan::new(kind, 0), element_bytes, schedule, staging })
    }
}
