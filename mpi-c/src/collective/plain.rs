//! Collectives on predefined datatypes, whose buffers are single runs and need no shapes.
//!
//! Anything unusual or wrong is left to the general way, which says what is wrong. Both ways give a team the same plan, so the ranks
//! of one call may take different ones.

use amlink_collective::Collective::{self, *};
use amlink_engine::buffer::Loan;
use amlink_engine::collective::Arguments;
use amlink_engine::collective::plan::Plan;
use amlink_mpi::internal::{
    Data, {self as mpi},
};

use super::Part;
use crate::prelude::*;

/// A buffer with the count and the datatype of one block.
#[derive(Clone, Copy)]
pub struct Items<B>(B, i64, Datatype);

impl<B: Buffer> Items<B> {
    #[inline(always)]
    pub fn of(buffer: B, count: impl Number, datatype: Datatype) -> Self {
        Self(buffer, count.wide() as i64, datatype)
    }

    #[inline(always)]
    fn blocks(self, blocks: usize) -> Option<Loan<'static>> {
        self.0.run(self.1.checked_mul(blocks as i64)?, self.2)
    }

    #[inline(always)]
    fn block_bytes(self) -> Option<usize> {
        self.2.plain()?.1.checked_mul(usize::try_from(self.1).ok()?)
    }
}

/// Runs a blocking collective within one group whose blocks are all alike, if its buffers are runs.
#[inline(always)]
pub fn run(
    comm: Comm,
    kind: Collective,
    root: Int,
    send: Items<impl Buffer>,
    receive: Items<Target>,
    op: Option<Op>,
) -> Option<Result<()>> {
    let comm = comm.find().filter(|comm| comm.remote_group().is_none())?;
    let (team, ranks, root) = (mpi::team(&comm), comm.size(), root as usize);
    let (is_root, none) =
        (comm.rank() == Some(root).filter(|&root| root < ranks)?, || Some(Loan::of::<u8>(&[])));
    let in_place = kind == Bcast
        || (send.0.is_in_place() && is_root && kind == Reduce)
        || (send.0.is_in_place() && matches!(kind, Allreduce | Scan));
    let input = match kind {
        _ if in_place => none(),
        Scatter if !is_root => none(),
        Scatter | Alltoall | ReduceScatter => send.blocks(ranks),
        _ => send.blocks(1),
    }?;
    let output = match kind {
        Gather | Reduce if !is_root => none(),
        Gather | Allgather | Alltoall => receive.blocks(ranks),
        _ => receive.blocks(1),
    }?;
    let (each, element_bytes, combiner) = match op {
        None => (if kind == Scatter { receive.block_bytes()? } else { send.block_bytes()? }, 1, None),
        Some(op) => {
            let (basic, size) = send.2.plain()?;
            (send.1 as usize, size, Some(mpi::combiner(op.plain()?, basic)?))
        }
    };
    let plan = if in_place { Plan::in_place(kind, each) } else { Plan::new(kind, each) };
    Some(go(team, Arguments { plan: plan.at(root), element_bytes, input, output, combiner }))
}

#[inline(never)]
fn go(team: &amlink_engine::collective::Team<'_>, arguments: Arguments<'_, '_>) -> Result<()> {
    Ok(team.run_on_loans(arguments).map_err(amlink_mpi::Error::from)?)
}

/// The blocks of a buffer whose counts vary, if each follows the one before from the start of the buffer.
#[inline(always)]
pub fn consecutive(
    peers: usize,
    buffer: impl Buffer,
    counts: In<impl Number>,
    starts: In<impl Number>,
    datatype: Datatype,
) -> Option<Part> {
    let (size, counts, starts) = (datatype.plain()?.1, counts.slice(peers).ok()?, starts.slice(peers).ok()?);
    let follow = |end: i128, (count, start): (i128, i128)| {
        (count == 0 || (count > 0 && start == end)).then_some(end + count)
    };
    let end =
        counts.iter().zip(starts).map(|(count, start)| (count.wide(), start.wide())).try_fold(0, follow)?;
    let run = buffer.run(i64::try_from(end).ok()?, datatype)?;
    Some((Some(Data::dense(run)), counts.iter().map(|count| count.wide() as usize * size).collect()))
}
