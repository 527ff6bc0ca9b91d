//! Collectives on predefined datatypes, whose buffers are single runs and need no shapes.
//!
//! Anything unusual or wrong is left to the general way, which says what is wrong. Both ways give a team the same plan, so the ranks
//! of one call may take different ones.

use std::cell::Cell;

use amlink_collective::Collective::{self, *};
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::collective::Arguments;
use amlink_engine::collective::plan::Plan;
use amlink_mpi::internal::{
    RawRequest, {self as mpi},
};

use crate::lock::Global;
use crate::mpi::communicator::CommObject;
use crate::mpi::prelude::*;

/// Room for the lengths of the blocks that a call sends and receives.
static LENGTHS: Global<Cell<[Vec<usize>; 2]>> = Global(Cell::new([Vec::new(), Vec::new()]));

/// A call's communicator, and the place for its request unless it blocks.
type On = (Comm, Option<Out<Request>>);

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

/// A buffer with the count and the displacement of each block, and their datatype.
pub struct Varying<B, N, D>(pub B, pub In<N>, pub In<D>, pub Datatype);

/// One side of a collective whose blocks vary.
pub trait Side {
    /// Its run. If it has a block for each of some `ranks`, their bytes replace `lengths`.
    fn run(self, ranks: usize, lengths: &mut Vec<usize>) -> Option<Loan<'static>>;
}

impl<B: Buffer> Side for Items<B> {
    #[inline(always)]
    fn run(self, _: usize, _: &mut Vec<usize>) -> Option<Loan<'static>> {
        self.blocks(1)
    }
}

impl<B: Buffer, N: Number, D: Number> Side for Varying<B, N, D> {
    /// Each block must follow the one before, from the start of the buffer.
    #[inline(always)]
    fn run(self, ranks: usize, lengths: &mut Vec<usize>) -> Option<Loan<'static>> {
        // In place, the other arguments need not point at anything.
        let (size, mut end) = (self.3.plain().filter(|_| !self.0.is_in_place())?.1, 0i64);
        lengths.clear();
        for (count, start) in self.1.slice(ranks).ok()?.iter().zip(self.2.slice(ranks).ok()?) {
            let (count, start) = (count.wide() as i64, start.wide() as i64);
            end = end.checked_add(count).filter(|_| count == 0 || (count > 0 && start == end))?;
            lengths.push((count as usize).wrapping_mul(size));
        }
        self.0.run(end, self.3)
    }
}

#[inline(always)]
fn none() -> Option<Loan<'static>> {
    Some(Loan::of::<u8>(&[]))
}

/// A communicator that has one group, with a root in it.
#[inline(always)]
fn within(comm: Comm, root: Int) -> Option<Rc<CommObject>> {
    comm.find().filter(|comm| comm.remote_group().is_none() && (root as usize) < comm.size())
}

#[inline(always)]
pub fn barrier(on: On) -> Option<Result<()>> {
    let (plan, input, output) = (Plan::new(Barrier, 0), none()?, none()?);
    Some(go(&*within(on.0, 0)?, on, Arguments { plan, element_bytes: 1, input, output, combiner: None }))
}

/// Makes a call whose blocks are all alike.
#[inline(always)]
pub fn even(
    on: On,
    kind: Collective,
    root: Int,
    send: Items<impl Buffer>,
    receive: Items<Target>,
    op: Option<Op>,
) -> Option<Result<()>> {
    let comm = within(on.0, root)?;
    let (ranks, is_root) = (comm.size(), comm.rank() == root as usize);
    let in_place = kind == Bcast
        || (send.0.is_in_place() && (matches!(kind, Allreduce | Scan) || (kind == Reduce && is_root)));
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
    Some(go(&comm, on, Arguments { plan: plan.at(root as usize), element_bytes, input, output, combiner }))
}

/// Makes a call whose blocks vary.
#[inline(always)]
pub fn uneven(
    on: On,
    kind: Collective,
    root: Int,
    send: impl Side,
    receive: impl Side,
) -> Option<Result<()>> {
    let (comm, [mut sends, mut receives]) = (within(on.0, root)?, LENGTHS.0.take());
    let (ranks, is_root) = (comm.size(), comm.rank() == root as usize);
    let input = if kind == Scatterv && !is_root { none() } else { send.run(ranks, &mut sends) }?;
    let output = if kind == Gatherv && !is_root { none() } else { receive.run(ranks, &mut receives) }?;
    let plan = match kind {
        Gatherv if !is_root => Plan::new(kind, input.len()),
        Scatterv if !is_root => Plan::new(kind, output.len()),
        Scatterv => Plan::uneven(kind, &sends, None),
        Alltoallv => Plan::uneven(kind, &sends, Some(&receives)),
        _ => Plan::uneven(kind, &receives, None),
    };
    let outcome = go(
        &comm,
        on,
        Arguments { plan: plan.at(root as usize), element_bytes: 1, input, output, combiner: None },
    );
    LENGTHS.0.set([sends, receives]);
    Some(outcome)
}

/// Makes a reduce-scatter whose blocks vary.
#[inline(always)]
pub fn reduce_scatter(
    on: On,
    send: Source,
    receive: Target,
    counts: In<impl Number>,
    datatype: Datatype,
    op: Op,
) -> Option<Result<()>> {
    let (comm, [mut lengths, unused], (basic, size)) =
        (within(on.0, 0)?, LENGTHS.0.take(), datatype.plain()?);
    lengths.clear();
    for count in counts.slice(comm.size()).ok()? {
        lengths.push(count.count().ok()?);
    }
    let (all, own) = (lengths.iter().copied().fold(0, usize::saturating_add), lengths[comm.rank()]);
    let input = send.run(i64::try_from(all).ok()?, datatype)?;
    let output = if own == 0 { none() } else { receive.run(own as i64, datatype) }?;
    let (plan, combiner) =
        (Plan::uneven(ReduceScatter, &lengths, None), Some(mpi::combiner(op.plain()?, basic)?));
    let outcome = go(&comm, on, Arguments { plan, element_bytes: size, input, output, combiner });
    LENGTHS.0.set([lengths, unused]);
    Some(outcome)
}

#[inline(always)]
fn go(comm: &CommObject, (handle, request): On, mut arguments: Arguments<'_, 'static>) -> Result<()> {
    #[inline(never)]
    fn run(comm: &CommObject, arguments: &mut Arguments<'_, '_>) -> Result<()> {
        Ok(mpi::team(comm).run_on_loans(arguments).map_err(amlink_mpi::Error::from)?)
    }
    #[inline(never)]
    fn start(comm: &CommObject, handle: Comm, arguments: Arguments<'_, 'static>) -> Result<Request> {
        let started =
            mpi::team(comm).start(arguments, None, &Scope::forever()).map_err(amlink_mpi::Error::from)?;
        Request::reusing_for(RawRequest::of_collective(comm.job_rank(), started, None), handle)
    }
    match request {
        None => run(comm, &mut arguments),
        Some(request) => request.put(start(comm, handle, arguments)?),
    }
}
