//! The neighbourhood collectives.

use amlink_engine::buffer::Scope;
use amlink_mpi::internal::{
    Data, RawRequest, {self as mpi},
};

use crate::mpi::prelude::*;

/// Gives the data of a buffer's block from its index.
trait Blocks: Fn(usize) -> Result<Data<'static>> {}
impl<F: Fn(usize) -> Result<Data<'static>>> Blocks for F {}

/// `count` items that start so many `bytes` into a buffer.
fn block(buffer: impl Buffer, bytes: i128, count: impl Number, datatype: Datatype) -> Result<Data<'static>> {
    buffer.shaped(mpi::shifted(datatype.shape(count.count()?)?, bytes)?)
}

/// `count` items that start so many `items` into a buffer. With none, the datatype may be null.
fn block_at_item(
    buffer: impl Buffer,
    items: i128,
    count: impl Number,
    datatype: Datatype,
) -> Result<Data<'static>> {
    let extent = if count.wide() == 0 { 0 } else { datatype.look(|object| object.datatype.extent())? };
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

/// Checks every block before any message starts.
fn start(comm: Comm, sent: &dyn Blocks, received: &dyn Blocks) -> Result<RawRequest<'static>> {
    let object = comm.get()?;
    let neighbourhood = object.neighbourhood()?;
    let mut transfers = Vec::with_capacity(neighbourhood.sends.len() + neighbourhood.receives.len());
    for (ends, blocks) in [(&neighbourhood.sends, sent), (&neighbourhood.receives, received)] {
        for (index, route) in ends {
            transfers.push((route, blocks(*index)?));
        }
    }
    Ok(RawRequest::of_transfers(object.job_rank(), transfers, true, &Scope::forever())?)
}

/// Defines each collective in its blocking and its immediate form, from the blocks that it sends and those that it receives.
macro_rules! both {
    ($(fn $blocking:ident $immediate:ident($($argument:ident: $type:ty),* $(,)?) { $sent:expr, $received:expr })*) => {
        counted! {$(
            fn $blocking($($argument: $type,)* comm: Comm) on comm {
                let raw = start(comm, &$sent, &$received)?;
                raw.finish(true)?;
                Ok(mpi::checked(raw.conclude()).map(drop)?)
            }
            fn $immediate($($argument: $type,)* comm: Comm, request: New<Request>) on comm {
                request.checked()?.put(Request::of(start(comm, &$sent, &$received)?, comm))
            }
        )*}
    };
}

both! {
    fn Neighbor_allgather Ineighbor_allgather(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype,
    ) { same(sendbuf, sendcount, sendtype), even(recvbuf, recvcount, recvtype) }
    fn Neighbor_allgatherv Ineighbor_allgatherv(
        sendbuf: Source, sendcount: Count, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, displs: In<Displacement>, recvtype: Datatype,
    ) { same(sendbuf, sendcount, sendtype), varying(recvbuf, recvcounts, displs, recvtype) }
    fn Neighbor_alltoall Ineighbor_alltoall(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype,
    ) { even(sendbuf, sendcount, sendtype), even(recvbuf, recvcount, recvtype) }
    fn Neighbor_alltoallv Ineighbor_alltoallv(
        sendbuf: Source, sendcounts: In<Count>, sdispls: In<Displacement>, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, rdispls: In<Displacement>, recvtype: Datatype,
    ) { varying(sendbuf, sendcounts, sdispls, sendtype), varying(recvbuf, recvcounts, rdispls, recvtype) }
    fn Neighbor_alltoallw Ineighbor_alltoallw(
        sendbuf: Source, sendcounts: In<Count>, sdispls: In<isize>, sendtypes: In<Datatype>,
        recvbuf: Target, recvcounts: In<Count>, rdispls: In<isize>, recvtypes: In<Datatype>,
    ) { typed(sendbuf, sendcounts, sdispls, sendtypes), typed(recvbuf, recvcounts, rdispls, recvtypes) }
}
