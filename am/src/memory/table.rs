//! Finding a segment by its number.
//!
//! No number is used twice, so a stale pointer finds nothing. A segment's slot is the low bits of its number, and a new segment
//! takes the next number whose slot is empty. So the table grows only with the segments that are live at once.

use super::chunk::Chunks;
use super::{Shape, explain};
use crate::progress::member::Member;
use crate::progress::record::{FIRST_CHUNK, token_of};
use crate::{Error, GlobalPtr};
use amlink_nic::{Region, Span};
use std::sync::Arc;

const FEWEST_SLOTS: usize = 32;

/// An empty one has the number 0, which is the null pointer's. A segment that is withdrawn keeps its slot, with no region.
#[derive(Clone, Default)]
struct Slot {
    number: u32,
    region: Option<Region>,
}

/// Every rank's tables get and lose the same segments in the same order.
pub struct Table {
    /// Their count is a power of two, and at most half are in use.
    slots: Vec<Slot>,
    live: usize,
    last_number: u32,
    chunks: Arc<Chunks>,
}

impl Table {
    pub fn new(member: &Member) -> Self {
        Self {
            slots: vec![Slot::default(); FEWEST_SLOTS],
            live: 0,
            last_number: 0,
            chunks: member.chunks.clone(),
        }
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

    /// The same for a record's token. Its sender has checked the whole number.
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

    /// The `count` elements from `ptr`, if they exist.
    #[inline(always)]
    pub fn span<T>(&self, ptr: GlobalPtr<T>, count: usize) -> Option<Span<'_>> {
        self.region(ptr.segment)?.span(ptr.rank(), ptr.index(), count, size_of::<T>())
    }

    /// Why [`Self::span`] found nothing.
    #[cold]
    pub fn explain<T>(&self, ptr: GlobalPtr<T>, count: usize, ranks: usize) -> Error {
        let shape = self.region(ptr.segment).map(Shape::of);
        self.chunks.obstacle(ptr.segment).unwrap_or_else(|| explain(shape, ptr, count, ranks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AtomicOp, ErrorKind, Result};

    #[test]
    fn numbers_pass_the_end_of_the_tokens_in_a_small_table_and_no_old_pointer_comes_back_to_life() {
        crate::testing::job(2, |rank| {
            let (peer, kept, freed) = (1 - rank.id(), rank.segment::<u64>(1)?, rank.segment::<u64>(1)?);
            rank.free(freed)?;
            for start in [FIRST_CHUNK - 3, u32::MAX - (1 << 16) - 70] {
                rank.memory.segments.borrow_mut().last_number = start;
                for value in 0..if start < FIRST_CHUNK { 70 } else { 68 } {
                    let place = rank.segment::<u64>(1)?;
                    rank.put(place.at(peer, 0), value)?;
                    rank.update(place.at(peer, 0), AtomicOp::Add, 1)?;
                    rank.update(kept.at(peer, 0), AtomicOp::Add, 1)?;
                    assert_eq!(rank.fetch_update(place.at(peer, 0), AtomicOp::Add, 1)?, value + 1);
                    assert_eq!(rank.read(place.at(peer, 0))?, value + 2);
                    assert_eq!(rank.read(freed.at(peer, 0)).unwrap_err().kind(), ErrorKind::Stale);
                    rank.free(place)?;
                }
            }
            assert_eq!(rank.segment::<u64>(1).unwrap_err().kind(), ErrorKind::Limit);
            assert_eq!(
                (rank.read(kept.at(peer, 0))?, rank.memory.segments.borrow().slots.len()),
                (138, FEWEST_SLOTS)
            );
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn the_table_grows_with_the_segments_that_are_live() {
        crate::testing::job(2, |rank| {
            let (peer, segments) =
                (1 - rank.id(), (0..100).map(|_| rank.segment(1)).collect::<Result<Vec<_>>>()?);
            segments
                .iter()
                .zip(0u32..)
                .try_for_each(|(segment, value)| rank.put(segment.at(peer, 0), value))?;
            for (segment, value) in segments.iter().zip(0..) {
                assert_eq!(rank.read(segment.at(peer, 0))?, value);
            }
            Ok(())
        })
        .unwrap();
    }
}
