//! Checking an access to a chunk on another node, whose directory this rank cannot read. Its shape is asked for on its
//! first use, and never changes.

use super::Initiator;
use super::access::request;
use super::target::Service;
use crate::buffer::{Address, Segments, Shape, chunk_number, explain};
use crate::progress::worker::Worker;
use crate::{Error, Result};

/// The answer to [`Service::Describe`]: the owner, the length and the element's size, or zeros.
pub fn describe(table: &Segments, segment: u32) -> [u64; 3] {
    let words = |shape: Shape| [shape.owners.start, shape.len, shape.element_bytes].map(|word| word as u64);
    table.region(segment).map(Shape::of).map(words).unwrap_or_default()
}

/// For an access that this rank's own table does not allow. If it is `Ok`, the caller must ship it.
#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn check_remote<T>(
    worker: &Worker,
    memory: &Initiator,
    ptr: Address<T>,
    count: usize,
) -> Result<()> {
    let at = std::panic::Location::caller();
    let refuse = |error: Error| {
        let names = memory.names.borrow();
        let name = names.get(&ptr.segment).map(|name| format!("; it is the array of {name}"));
        Err(Error::new(error.kind(), format!("{error}{} (in the access at {at})", name.unwrap_or_default())))
    };
    worker.may_wait("an access to remote memory")?;
    let node = worker.shared.job.shm.node();
    let home = chunk_number(ptr.segment).map(|number| number % node.leaders().len());
    let Some(home) = home.filter(|&home| home != node.number()) else {
        return refuse(memory.segments.borrow().explain(ptr, count, worker.ranks));
    };
    let known = memory.remote_chunks.borrow().get(&ptr.segment).cloned();
    let at_home = ptr.rank() < worker.ranks && node.number_of(ptr.rank()) == home;
    let shape = match known {
        Some(shape) => Some(shape),
        None => {
            ask_shape(worker, memory, if at_home { ptr.rank() } else { node.leaders()[home] }, ptr.segment)?
        }
    };
    match &shape {
        Some(Shape { owners, len, element_bytes })
            if owners.contains(&ptr.rank())
                && *element_bytes == size_of::<T>()
                && ptr.index().checked_add(count).is_some_and(|end| end <= *len) =>
        {
            memory.mark_unflushed(ptr.rank());
            Ok(())
        }
        _ => refuse(explain(shape, ptr, count, worker.ranks)),
    }
}

fn ask_shape(worker: &Worker, memory: &Initiator, rank: usize, segment: u32) -> Result<Option<Shape>> {
    let asked = request(worker, rank, Service::Describe as u32, &[segment.into()]);
    let words: [u64; 3] = asked?.wait_with(|bytes| Ok(bytemuck::pod_read_unaligned(bytes)))?;
    let [owner, len, element_bytes] = words.map(|word| word as usize);
    let shape = (element_bytes > 0).then(|| Shape { owners: owner..owner + 1, len, element_bytes });
    memory.remote_chunks.borrow_mut().extend(shape.clone().map(|shape| (segment, shape)));
    Ok(shape)
}
