//! Checking an access to a chunk on another island, whose directory this rank cannot read. Its shape is asked for on its
//! first use, and never changes.

use super::chunk::chunk_number;
use super::service::Service;
use super::{Shape, Table, explain};
use crate::progress::record::{Kind, Payload};
use crate::{Error, GlobalPtr, Rank, Result};

/// The answer to [`Service::Describe`]: the owner, the length and the element's size, or zeros.
pub fn describe(table: &Table, segment: u32) -> [u64; 3] {
    let words = |shape: Shape| [shape.owners.start, shape.len, shape.element_bytes].map(|word| word as u64);
    table.region(segment).map(Shape::of).map(words).unwrap_or_default()
}

impl Rank {
    /// For an access that this rank's own table does not allow. If it is `Ok`, the caller must ship it.
    #[cold]
    #[inline(never)]
    #[track_caller]
    pub(super) fn check_far<T>(&self, ptr: GlobalPtr<T>, count: usize) -> Result<()> {
        let at = std::panic::Location::caller();
        let refuse = |error: Error| {
            let names = self.memory.names.borrow();
            let name = names.get(&ptr.segment).map(|name| format!("; it is the array of {name}"));
            Err(Error::new(
                error.kind(),
                format!("{error}{} (in the access at {at})", name.unwrap_or_default()),
            ))
        };
        self.may_wait("an access to remote memory")?;
        let island = self.hub.member.fabric.island();
        let home = chunk_number(ptr.segment).map(|number| number % island.leaders().len());
        let Some(home) = home.filter(|&home| home != island.number()) else {
            return refuse(self.memory.segments.borrow().explain(ptr, count, self.ranks));
        };
        let known = self.memory.far_chunks.borrow().get(&ptr.segment).cloned();
        let at_home = ptr.rank() < self.ranks && island.number_of(ptr.rank()) == home;
        let shape = match known {
            Some(shape) => Some(shape),
            None => self.ask_shape(if at_home { ptr.rank() } else { island.leaders()[home] }, ptr.segment)?,
        };
        match &shape {
            Some(Shape { owners, len, element_bytes })
                if owners.contains(&ptr.rank())
                    && *element_bytes == size_of::<T>()
                    && ptr.index().checked_add(count).is_some_and(|end| end <= *len) =>
            {
                self.memory.unsettle(ptr.rank());
                Ok(())
            }
            _ => refuse(explain(shape, ptr, count, self.ranks)),
        }
    }

    fn ask_shape(&self, rank: usize, segment: u32) -> Result<Option<Shape>> {
        let question = [segment.into()];
        let asked = self.request::<()>(
            self.key.get(),
            rank,
            Kind::Service,
            Service::Describe as u32,
            Payload::words(&question),
        );
        let words: [u64; 3] = asked?.wait_with(|bytes| Ok(bytemuck::pod_read_unaligned(bytes)))?;
        let [owner, len, element_bytes] = words.map(|word| word as usize);
        let shape = (element_bytes > 0).then(|| Shape { owners: owner..owner + 1, len, element_bytes });
        self.memory.far_chunks.borrow_mut().extend(shape.clone().map(|shape| (segment, shape)));
        Ok(shape)
    }
}
