//! Partitioned sends and receives.

use amlink_mpi::internal::{Lender, Peer, partitioned};

use crate::mpi::prelude::*;

/// The number of partitions, and their buffer.
fn lender(
    buffer: impl Buffer,
    partitions: Int,
    count: impl Number,
    datatype: Datatype,
) -> Result<(usize, Lender)> {
    let partitions = partitions.natural(ErrorClass::Arg)?;
    let kept = Kept::new(buffer.shaped(datatype.shape(count.count()?.saturating_mul(partitions))?)?);
    Ok((partitions, Box::new(move || kept.lend())))
}

fn mark_ready(request: Request, mut partitions: impl Iterator<Item = Int>) -> Result<()> {
    request
        .with_raw(|raw| partitions.try_for_each(|partition| partitioned::mark_ready(raw, partition as usize)))
}

functions! {
    fn Psend_init(
        buf: Source, partitions: Int, count: i64, datatype: Datatype, dest: Int, tag: Int, comm: Comm, _info: Info,
        request: New<Request>,
    ) on comm {
        let (request, (partitions, lend)) = (request.checked()?, lender(buf, partitions, count, datatype)?);
        request.put(Request::of(partitioned::send_init(&*comm.get()?, (Peer::of(dest), tag), partitions, lend)?, comm))
    }
    fn Precv_init(
        buf: Target, partitions: Int, count: i64, datatype: Datatype, source: Int, tag: Int, comm: Comm, _info: Info,
        request: New<Request>,
    ) on comm {
        let (request, (partitions, lend)) = (request.checked()?, lender(buf, partitions, count, datatype)?);
        request.put(Request::of(partitioned::receive_init(&*comm.get()?, (Peer::of(source), tag), partitions, lend)?, comm))
    }
    fn Pready(partition: Int, request: Request) { mark_ready(request, [partition].into_iter()) }
    fn Pready_range(partition_low: Int, partition_high: Int, request: Request) { mark_ready(request, partition_low..=partition_high) }
    fn Pready_list(length: Int, array_of_partitions: In<Int>, request: Request) {
        mark_ready(request, array_of_partitions.slice(length.count()?)?.iter().copied())
    }
    fn Parrived(request: Request, partition: Int, flag: Out<Int>) {
        flag.put((request == REQUEST_NULL || request.with_raw(|raw| partitioned::has_arrived(raw, partition as usize))?).into())
    }
}
