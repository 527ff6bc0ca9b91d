//! The neighbourhood collectives.

use amlink_engine::buffer::Scope;
use amlink_mpi::internal::{
    Data, Neighbourhood, RawRequest, Route, Transfers, {self as mpi},
};

use crate::mpi::communicator::CommObject;
use crate::mpi::prelude::*;

/// Gives the data of a buffer's block from its index.
trait Blocks: Fn(usize) -> Result<Data<'static>> {}
impl<F: Fn(usize) -> Result<Data<'static>>> Blocks for F {}

/// `count` items that start so many `bytes` into a buffer.
#[inline(always)]
fn block(buffer: impl Buffer, bytes: i128, count: impl Number, datatype: Datatype) -> Result<Data<'static>> {
    buffer.shaped(mpi::shifted(datatype.shape(count.count()?)?, bytes)?)
}

/// `count` items that start so many `items` into a buffer. With none, the datatype may be null.
#[inline(always)]
fn block_at_item(
    buffer: impl Buffer,
    items: i128,
    count: impl Number,
    datatype: Datatype,
) -> Result<Data<'static>> {
    let extent = match datatype.plain() {
        Some((_, size)) => size as isize,
        None if count.wide() == 0 => 0,
        None => datatype.look(|object| object.datatype.extent())?,
    };
    block(buffer, items.saturating_mul(extent as i128), count, datatype)
}

fn entry<T: Copy>(array: In<T>, index: usize) -> Result<T> {
    Ok(array.slice(index + 1)?[index])
}

fn same(buffer: Source, count: impl Number, datatype: Datatype) -> impl Blocks {
    move |_| buffer.data(count, datatype)
}

fn even(buffer: impl Buffer, count: impl Number, datatype: Datatype) -> impl Blocks {
    move |index| block_at_item(buffer, index as i128 * count.wide(), count, datatype)
}

fn varying(
    buffer: impl Buffer,
    counts: In<impl Number>,
    starts: In<impl Number>,
    datatype: Datatype,
) -> impl Blocks {
    move |index| block_at_item(buffer, entry(starts, index)?.wide(), entry(counts, index)?, datatype)
}

fn typed(
    buffer: impl Buffer,
    counts: In<impl Number>,
    starts: In<isize>,
    types: In<Datatype>,
) -> impl Blocks {
    move |index| block(buffer, entry(starts, index)?.wide(), entry(counts, index)?, entry(types, index)?)
}

/// Gives each send and then each receive its data.
#[inline(always)]
fn for_each_transfer(
    Neighbourhood { transfers: [sends, receives], .. }: &Neighbourhood,
    (sent, received): &(impl Blocks, impl Blocks),
    mut visit: impl FnMut(&Route, Data<'static>) -> Result<()>,
) -> Result<()> {
    sends.iter().try_for_each(|(index, route)| visit(route, sent(*index)?))?;
    receives.iter().try_for_each(|(index, route)| visit(route, received(*index)?))
}

/// Checks every block before any message starts.
#[inline(always)]
fn start(comm: &CommObject, blocks: (impl Blocks, impl Blocks), transfers: &mut Transfers) -> Result<()> {
    let neighbourhood = Neighbourhood::of(comm)?;
    for_each_transfer(neighbourhood, &blocks, |_, _| Ok(()))?;
    for_each_transfer(neighbourhood, &blocks, |route, data| {
        Ok(transfers.add(comm.job_rank(), route, data, &Scope::forever())?)
    })
}

fn persist(comm: &CommObject, blocks: (impl Blocks, impl Blocks)) -> Result<RawRequest<'static>> {
    let mut all = Vec::new();
    for_each_transfer(&Neighbourhood::persistent(comm)?, &blocks, |route, data| {
        all.push((*route, Kept::new(data)));
        Ok(())
    })?;
    Ok(restartable(comm, all))
}

fn restartable(comm: &CommObject, all: Vec<(Route, Kept)>) -> RawRequest<'static> {
    RawRequest::restartable(comm.job_rank(), move |rank| {
        let mut transfers = Transfers::of_collective();
        all.iter()
            .try_for_each(|(route, kept)| transfers.add(rank, route, kept.lend(), &Scope::forever()))?;
        Ok(transfers.into_request(rank))
    })
}

/// Defines each collective in its three forms, from the blocks that it sends and those that it receives.
macro_rules! forms {
    ($(fn $blocking:ident $immediate:ident $persistent:ident($($argument:ident: $type:ty),* $(,)?) { $sent:expr, $received:expr })*) => {
        counted! {$(
            fn $blocking($($argument: $type,)* comm: Comm) on comm {
                let (object, mut transfers) = (comm.get()?, Transfers::of_collective());
                start(&object, ($sent, $received), &mut transfers)?;
                Ok(transfers.finish(object.job_rank())?)
            }
            fn $immediate($($argument: $type,)* comm: Comm, request: New<Request>) on comm {
                let (object, request, mut transfers) = (comm.get()?, request.checked()?, Transfers::of_collective());
                start(&object, ($sent, $received), &mut transfers)?;
                request.put(Request::reusing_for(transfers.into_request(object.job_rank()), comm)?)
            }
            fn $persistent($($argument: $type,)* comm: Comm, _info: Info, request: New<Request>) on comm {
                request.checked()?.put(Request::of(persist(&*comm.get()?, ($sent, $received))?, comm))
            }
        )*}
    };
}

forms! {
    fn Neighbor_allgather Ineighbor_allgather Neighbor_allgather_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype,
    ) { same(sendbuf, sendcount, sendtype), even(recvbuf, recvcount, recvtype) }
    fn Neighbor_allgatherv Ineighbor_allgatherv Neighbor_allgatherv_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, displs: In<Displacement>, recvtype: Datatype,
    ) { same(sendbuf, sendcount, sendtype), varying(recvbuf, recvcounts, displs, recvtype) }
    fn Neighbor_alltoall Ineighbor_alltoall Neighbor_alltoall_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype,
    ) { even(sendbuf, sendcount, sendtype), even(recvbuf, recvcount, recvtype) }
    fn Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallv_init(
        sendbuf: Source, sendcounts: In<Count>, sdispls: In<Displacement>, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, rdispls: In<Displacement>, recvtype: Datatype,
    ) { varying(sendbuf, sendcounts, sdispls, sendtype), varying(recvbuf, recvcounts, rdispls, recvtype) }
    fn Neighbor_alltoallw Ineighbor_alltoallw Neighbor_alltoallw_init(
        sendbuf: Source, sendcounts: In<Count>, sdispls: In<isize>, sendtypes: In<Datatype>,
        recvbuf: Target, recvcounts: In<Count>, rdispls: In<isize>, recvtypes: In<Datatype>,
    ) { typed(sendbuf, sendcounts, sdispls, sendtypes), typed(recvbuf, recvcounts, rdispls, recvtypes) }
}
