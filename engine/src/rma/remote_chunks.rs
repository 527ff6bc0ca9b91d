//! Checking an access to a chunk on another node, whose directory this rank cannot read. Its shape is asked for on its
//! first use, and never changes.

use amlink_nic::series_count;

use super::Initiator;
use super::access::request;
use super::target::Service;
use crate::buffer::{Access, Segments, Shape, Target, chunk_number};
use crate::progress::worker::Worker;
use crate::{Error, Result};

/// The answer to [`Service::Describe`]: the owner, the length and the element's size, or zeros.
pub fn describe(table: &Segments, segment: u32) -> [u64; 3] {
    let words = |shape: Shape| [shape.owners.start, shape.len, shape.element_bytes].map(|word| word as u64);
    table.shape(segment, 0).map(words).unwrap_or_default()
}

/// For an access that this rank's own table does not allow. If it is `Ok`, the caller must ship it.
#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn check_remote(worker: &Worker, memory: &Initiator, ptr: Target, access: Access) -> Result<()> {
    let at = std::panic::Location::caller();
    let refuse = |error: Error| Err(Error::new(error.kind(), format!("{error} (in the access at {at})")));
    worker.may_wait("an access to remote memory")?;
    if memory.segments.borrow().team_allows(ptr, access) {
        return Ok(());
    }
    let job = &worker.shared.job;
    let own = memory.segments.borrow().shape(ptr.segment, ptr.rank());
    let Some(number) = chunk_number(ptr.segment).filter(|_| job.spans_nodes() && ptr.rank() < job.ranks)
    else {
        return refuse(memory.segments.borrow().explain(ptr, access));
    };
    let mut shape = memory.remote_chunks.borrow().get(&(ptr.rank(), ptr.segment)).cloned();
    if job.is_near(ptr.rank()) && memory.segments.borrow().has_chunk(ptr.segment) {
        return refuse(memory.segments.borrow().explain(ptr, access));
    }
    // If the rank's own node has no such chunk, the node that is likeliest to have it can say what is wrong.
    let likeliest = job.nodes.firsts().get(number % series_count(job.nodes.firsts().len()));
    for rank in [ptr.rank()].into_iter().chain(likeliest).filter(|&rank| !job.is_near(rank)) {
        if shape.is_none() {
            shape = ask_shape(worker, memory, rank, ptr.segment)?;
        }
    }
    let shape = shape.or(own);
    if !shape.as_ref().is_some_and(|shape| shape.holds(ptr)) {
        return refuse(memory.segments.borrow().explain_by(shape, ptr, access));
    }
    Ok(())
}

fn ask_shape(worker: &Worker, memory: &Initiator, rank: usize, segment: u32) -> Result<Option<Shape>> {
    let asked = request(worker, rank, Service::Describe as u32, &[segment.into()]);
    let words: [u64; 3] = asked?.wait_with(|bytes| Ok(bytemuck::pod_read_unaligned(bytes)))?;
    let [owner, len, element_bytes] = words.map(|word| word as usize);
    let shape = (element_bytes > 0).then(|| Shape { owners: owner..owner + 1, len, element_bytes });
    memory.remote_chunks.borrow_mut().extend(shape.clone().map(|shape| ((owner, segment), shape)));
    Ok(shape)
}
