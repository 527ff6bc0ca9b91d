//! Collectives on inter-communicators.

use amlink_am::internal::{untyped, worker};
use amlink_collective::{Between, Collective, Root};
use amlink_engine::buffer::Scope;
use amlink_engine::collective::plan::Plan;
use amlink_engine::collective::{Arguments, Started};

use super::{Call, dense, zeros};
use crate::data::Data;
use crate::{Communicator, ErrorClass, Result};

impl<'e> Call<'_, 'e> {
    #[inline(never)]
    #[track_caller]
    pub(super) fn run_between(self, communicator: &Communicator<'_>) -> Result<()> {
        let at = std::panic::Location::caller();
        worker(communicator.job_rank()).scope(|scope| self.start(communicator, scope)?.finish_at(at))
    }

    pub(super) fn start_between(
        &mut self,
        communicator: &Communicator<'_>,
        scope: &Scope<'e>,
    ) -> Result<(Started, Option<Data<'e>>)> {
        use Collective::*;
        let (kind, team, element_bytes) = (self.kind, &communicator.team, self.element_bytes()?);
        let (local, remote) = (communicator.size(), communicator.peers().len());
        let is_in_place = match self.root {
            _ if matches!(kind, Scan | Exscan) => {
                return Err(ErrorClass::Comm.because("an inter-communicator has no scans"));
            }
            _ if !kind.has_root() => kind != Barrier && self.send.is_none(),
            Root::Rank(_) => {
                self.root_among(remote).map(|_| self.send.is_none() && self.receive.is_none())?
            }
            _ => false,
        };
        if is_in_place {
            return Err(
                ErrorClass::Buffer.because("a collective on an inter-communicator cannot be in place")
            );
        }
        let (send, receive) =
            (self.send.take().unwrap_or_else(Data::empty), self.receive.take().unwrap_or_else(Data::empty));
        let (lens, counts) = ([send.bytes(), receive.bytes()], [&self.sends, &self.receives]);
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
        let (output, target) = match receive.shape.is_dense() || is_unchanged {
            true => (dense(receive)?, None),
            false => (zeros(lens[1])?, Some(receive)),
        };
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
        let combiner = self.operation.map(|operation| &*operation.combiner);
        let order =
            Arguments { plan: Plan::new(kind, 0), element_bytes, input: dense(send)?, output, combiner };
        Ok((
            untyped(team).start(order, (kind != Barrier).then(|| between.schedule()).as_ref(), scope)?,
            target,
        ))
    }
}
