//! Finding a segment by its number.
//!
//! No number is used twice, so a stale pointer finds nothing. A segment's slot is the low bits of its number, and a new segment
//! takes the next number whose slot is empty. So the table grows only with the segments that are live at once.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use amlink_nic::{Region, Span};

use super::chunk_number;
use super::chunks::Chunks;
use crate::error::no_such_rank;
use crate::record::{FIRST_CHUNK, token_of};
use crate::{Error, ErrorKind};

const FEWEST_SLOTS: usize = 32;

/// An element of type `T` in a segment at some rank. Nothing about it has been checked.
pub struct Address<T> {
    pub segment: u32,
    pub rank: u32,
    pub index: u64,
    pub element: PhantomData<fn() -> T>,
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<T> {}

impl<T> Address<T> {
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank as usize
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// What an access to a segment is checked against.
#[derive(Clone)]
pub struct Shape {
    pub owners: Range<usize>,
    pub len: usize,
    pub element_bytes: usize,
}

/// Why a segment of this shape has no `count` elements at `ptr`.
#[cold]
pub fn explain<T>(shape: Option<Shape>, ptr: Address<T>, count: usize, ranks: usize) -> Error {
    let (segment, index, size) = (ptr.segment, ptr.index() as isize, size_of::<T>());
    let (kind, message) = match shape {
        None if segment == 0 => (ErrorKind::OutOfRange, "the pointer is null".into()),
        None => (
            ErrorKind::Stale,
            format!(
                "segment {segment} has been freed, is lent by `with_local` or `with_part`, or never existed"
            ),
        ),
        Some(_) if ptr.rank() >= ranks => return no_such_rank(ptr.rank(), ranks),
        Some(Shape { owners, .. }) if !owners.contains(&ptr.rank()) => (
            ErrorKind::OutOfRange,
            format!("segment {segment} was allocated by another rank alone, not by {}", ptr.rank()),
        ),
        Some(Shape { element_bytes: actual, .. }) if actual != size => (
            ErrorKind::Stale,
            format!("segment {segment} has elements of {actual} bytes, and the pointer of {size}"),
        ),
        Some(Shape { len, .. }) => {
            let which = if count == 1 {
                format!("element {index} is")
            } else {
                format!("a range stays at one rank, and {count} elements from {index} are")
            };
            (
                ErrorKind::OutOfRange,
                format!("{which} outside segment {segment}, which has {len} at each rank"),
            )
        }
    };
    Error::new(kind, message)
}

/// An empty slot has the number 0, which is the null pointer's. A segment that is withdrawn keeps its slot, with no region.
#[derive(Clone, Default)]
struct Slot {
    number: u32,
    region: Option<Region>,
}

/// Every rank's tables get and lose the same segments in the same order.
pub struct Segments {
    /// The number of slots is a power of two, and at most half are in use.
    slots: Vec<Slot>,
    live: usize,
    last_number: u32,
    chunks: Arc<Chunks>,
}

impl Segments {
    pub fn new(chunks: Arc<Chunks>) -> Self {
        Self { slots: vec![Slot::default(); FEWEST_SLOTS], live: 0, last_number: 0, chunks }
    }

    #[inline(always)]
    fn index(&self, segment: u32) -> usize {
        segment as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    pub fn region(&self, segment: u32) -> Option<&Region> {
        match self.slots.get(self.index(segment)) {
            Some(slot) if slot.number == segment => slot.region.as_ref(),
            _ => self.chunks.region(segment),
        }
    }

    /// Finds a region by the low bits of its number, which a record carries. The sender has checked the whole number.
    #[inline(always)]
    pub fn region_of_token(&self, token: u32) -> Option<&Region> {
        match self.slots.get(self.index(token)) {
            Some(slot) if token_of(slot.number) == token_of(token) => slot.region.as_ref(),
            _ => self.chunks.region(token),
        }
    }

    /// The number for a new segment. At most about half are passed over, so there are more than two billion.
    pub fn next_number(&self) -> Option<u32> {
        let is_free = |&number: &u32| {
            (1..FIRST_CHUNK).contains(&token_of(number)) && self.slots[self.index(number)].number == 0
        };
        (self.last_number.checked_add(1)?..=u32::MAX).find(is_free)
    }

    /// For tests of what happens once the numbers are large.
    pub fn skip_to(&mut self, number: u32) {
        self.last_number = number;
    }

    /// Adds a segment with that number, which is withdrawn until it is given its region.
    pub fn add(&mut self, number: u32) {
        (self.last_number, self.live) = (number, self.live + 1);
        let count = self.slots.len().max((2 * self.live).next_power_of_two());
        let old = if count > self.slots.len() {
            std::mem::replace(&mut self.slots, vec![Slot::default(); count])
        } else {
            Vec::new()
        };
        for slot in old.into_iter().filter(|slot| slot.number != 0).chain([Slot { number, region: None }]) {
            let index = self.index(slot.number);
            self.slots[index] = slot;
        }
    }

    /// Withdraws a segment, or gives it its region. One that has been freed stays so.
    pub fn replace(&mut self, segment: u32, region: Option<Region>) -> Option<Region> {
        let index = self.index(segment);
        let slot = Some(&mut self.slots[index]).filter(|slot| slot.number == segment)?;
        std::mem::replace(&mut slot.region, region)
    }

    /// Forgets a segment that has been withdrawn.
    pub fn remove(&mut self, segment: u32) {
        let index = self.index(segment);
        (self.slots[index], self.live) = (Slot::default(), self.live - 1);
    }

    /// The `count` elements from `ptr`, if they exist on this node.
    #[inline(always)]
    pub fn span<T>(&self, ptr: Address<T>, count: usize) -> Option<Span<'_>> {
        self.region(ptr.segment)?.span(
            self.chunks.node().find(ptr.rank())?,
            ptr.index(),
            count,
            size_of::<T>(),
        )
    }

    /// Whether this node has such a chunk, even if that cannot be mapped.
    pub fn has_chunk(&self, segment: u32) -> bool {
        self.chunks.region(segment).is_some() || self.chunks.obstacle(segment).is_some()
    }

    /// The shape of a segment, or of one of this node's chunks.
    pub fn shape(&self, segment: u32) -> Option<Shape> {
        let (region, node) = (self.region(segment)?, self.chunks.node());
        let owner = node.members()[region.owners().start];
        let owners =
            if chunk_number(token_of(segment)).is_some() { owner..owner + 1 } else { 0..node.endpoints() };
        Some(Shape { owners, len: region.part_len(), element_bytes: region.element_bytes() })
    }

    /// Why [`Self::span`] found nothing.
    #[cold]
    pub fn explain<T>(&self, ptr: Address<T>, count: usize, ranks: usize) -> Error {
        let shape = self.shape(ptr.segment);
        self.chunks.obstacle(ptr.segment).unwrap_or_else(|| explain(shape, ptr, count, ranks))
    }
}

#[cfg(test)]
mod tests {
    use amlink_nic::{Geometry, Node, NodeSegment};

    use super::*;

    #[test]
    fn the_table_stays_small_however_many_segments_have_been_freed() {
        let shm =
            NodeSegment::create(Geometry { endpoints: 1, ring_bytes: 256 }, Node::new(vec![0], 1, [0, 1], 0))
                .unwrap();
        let mut table = Segments::new(Chunks::new(shm));
        table.add(1);
        for _ in 0..1000 {
            let number = table.next_number().unwrap();
            table.add(number);
            table.remove(number);
        }
        assert_eq!((table.slots.len(), table.slots[1].number), (FEWEST_SLOTS, 1));
    }
}
