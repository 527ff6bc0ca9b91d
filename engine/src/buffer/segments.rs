//! Finding a segment by its number.
//!
//! A rank uses no number twice, so a stale pointer finds nothing. The slot of a segment of the whole job is the low bits of its
//! number, and a new one takes the next number whose slot is empty. So the table grows only with the segments that are live at once.
//! Teams' segments and chunks have numbers of their own, and are looked up out of line.

use std::sync::{Arc, Mutex};

use amlink_nic::{NodeSegment, Region, Span};
use rustc_hash::FxHashMap;

use super::chunks::Chunks;
use super::names::Names;
use super::{Access, Shape, Target, TeamParts, chunk_number};
use crate::error::no_such_rank;
use crate::locks::lock;
use crate::record::{FIRST_CHUNK, FIRST_OF_TEAM, token_of};
use crate::{Error, ErrorKind};

const FEWEST_SLOTS: usize = 32;

/// An empty slot has the number 0, which is the null pointer's.
#[derive(Clone, Default)]
struct Slot<M> {
    number: u32,
    allowed: Access,
    memory: M,
}

/// Every rank's tables get and lose the whole job's segments in the same order. Clones share their chunks and their names.
#[derive(Clone)]
pub struct Segments {
    /// The number of slots is a power of two, and at most half are in use.
    slots: Vec<Slot<Option<Region>>>,
    live: usize,
    last_number: u32,
    /// By their tokens.
    of_teams: FxHashMap<u32, Slot<TeamParts>>,
    last_of_team: u32,
    chunks: Arc<Chunks>,
    names: Arc<Mutex<Names>>,
    rank: usize,
}

fn is_of_team(segment: u32) -> bool {
    (FIRST_OF_TEAM..FIRST_CHUNK).contains(&token_of(segment))
}

impl Segments {
    pub fn new(shm: Arc<NodeSegment>, rank: usize) -> Self {
        let (live, last_number, of_teams, last_of_team, names) = Default::default();
        let (slots, chunks) = (vec![Slot::default(); FEWEST_SLOTS], Chunks::new(shm));
        Self { slots, live, last_number, of_teams, last_of_team, chunks, names, rank }
    }

    #[inline(always)]
    fn index(&self, segment: u32) -> usize {
        segment as usize & (self.slots.len() - 1)
    }

    /// The region in which to look for `rank`'s part of a segment, if the segment allows such an access now.
    #[inline(always)]
    pub fn region(&self, segment: u32, rank: usize, access: Access) -> Option<&Region> {
        match self.slots.get(self.index(segment)) {
            Some(slot) if slot.number == segment && slot.allowed >= access => slot.memory.as_ref(),
            _ => self.other_region(segment, rank, access),
        }
    }

    /// It is cold only so that callers keep their registers for the usual case.
    #[cold]
    #[inline(never)]
    fn other_region(&self, segment: u32, rank: usize, access: Access) -> Option<&Region> {
        if !is_of_team(segment) {
            return self.chunks.region(segment);
        }
        let slot = self.of_team(segment).filter(|slot| slot.allowed >= access)?;
        slot.memory.near[self.chunks.node().find(rank)?].as_ref()
    }

    #[inline]
    fn of_team(&self, segment: u32) -> Option<&Slot<TeamParts>> {
        self.of_teams.get(&token_of(segment)).filter(|slot| slot.number == segment)
    }

    /// Finds this rank's region by the low bits of its number, which a record carries. The sender has checked the whole number.
    #[inline(always)]
    pub fn region_of_token(&self, token: u32, access: Access) -> Option<&Region> {
        match self.slots.get(self.index(token)) {
            Some(slot) if token_of(slot.number) == token_of(token) && slot.allowed >= access => {
                slot.memory.as_ref()
            }
            _ => self.other_region_of_token(token, access),
        }
    }

    #[inline(never)]
    fn other_region_of_token(&self, token: u32, access: Access) -> Option<&Region> {
        self.other_region(
            self.of_teams.get(&token_of(token)).map_or(token, |slot| slot.number),
            self.rank,
            access,
        )
    }

    /// The number for a new segment of the whole job. At most about half are passed over, so there are about two billion.
    pub fn next_number(&self) -> Option<u32> {
        let is_free = |&number: &u32| {
            (1..FIRST_OF_TEAM).contains(&token_of(number)) && self.slots[self.index(number)].number == 0
        };
        (self.last_number.checked_add(1)?..=u32::MAX).find(is_free)
    }

    /// The first number from `least` that this rank can give a team's segment.
    pub fn next_number_of_team(&self, least: u32) -> Option<u32> {
        let least = least.max(self.last_of_team.checked_add(1)?);
        let rounds = (least - token_of(least)..=u32::MAX).step_by(1 + token_of(u32::MAX) as usize);
        let mut numbers = rounds.flat_map(|round| least.max(round + FIRST_OF_TEAM)..round + FIRST_CHUNK);
        numbers.find(|&number| !self.of_teams.contains_key(&token_of(number)))
    }

    /// For tests of what happens once the numbers are large.
    pub fn skip_to(&mut self, number: u32) {
        (self.last_number, self.last_of_team) = (number, number);
    }

    /// Adds a segment of the whole job, which allows no access yet.
    pub fn add(&mut self, number: u32, region: Region) {
        (self.last_number, self.live) = (number, self.live + 1);
        let count = self.slots.len().max((2 * self.live).next_power_of_two());
        let old = if count > self.slots.len() {
            std::mem::replace(&mut self.slots, vec![Slot::default(); count])
        } else {
            Vec::new()
        };
        let new = Slot { number, allowed: Access::None, memory: Some(region) };
        for slot in old.into_iter().filter(|slot| slot.number != 0).chain([new]) {
            let index = self.index(slot.number);
            self.slots[index] = slot;
        }
    }

    /// The same for a team's.
    pub fn add_of_team(&mut self, number: u32, memory: TeamParts) {
        assert_eq!(self.next_number_of_team(number), Some(number), "the number is free");
        self.last_of_team = number;
        self.of_teams.insert(token_of(number), Slot { number, allowed: Access::None, memory });
    }

    /// The parts of a team's segment on this node.
    pub fn near_parts(&self, segment: u32) -> impl Iterator<Item = &Region> {
        self.of_team(segment).into_iter().flat_map(|slot| slot.memory.near.iter().flatten())
    }

    /// What a segment allows now, unless it has been freed.
    pub fn allowed(&self, segment: u32) -> Option<Access> {
        let of_job =
            Some(&self.slots[self.index(segment)]).filter(|slot| slot.number == segment && segment != 0);
        of_job.map(|slot| slot.allowed).or_else(|| self.of_team(segment).map(|slot| slot.allowed))
    }

    /// Changes that. A segment that has been freed stays so.
    pub fn allow(&mut self, segment: u32, access: Access) {
        let index = self.index(segment);
        match (&mut self.slots[index], self.of_teams.get_mut(&token_of(segment))) {
            (Slot { number, allowed, .. }, _) | (_, Some(Slot { number, allowed, .. }))
                if *number == segment =>
            {
                *allowed = access
            }
            _ => {}
        }
    }

    /// Forgets a live segment.
    pub fn remove(&mut self, segment: u32) {
        if self.of_teams.remove(&token_of(segment)).is_none() {
            let index = self.index(segment);
            (self.slots[index], self.live) = (Slot::default(), self.live - 1);
        }
        lock(&self.names).free(segment);
    }

    /// Some elements, if they exist on this node and allow such an access.
    #[inline(always)]
    pub fn span(&self, target: Target, access: Access) -> Option<Span<'_>> {
        let region = self.region(target.segment, target.rank(), access)?;
        region.span(self.chunks.node().find(target.rank())?, target.index, target.count, target.element_bytes)
    }

    /// Whether some elements of a team's segment exist, on any node, and allow such an access.
    pub fn team_allows(&self, target: Target, access: Access) -> bool {
        self.of_team(target.segment)
            .is_some_and(|slot| slot.allowed >= access && slot.memory.shape(target.rank()).holds(target))
    }

    /// Whether this node has such a chunk, even if that cannot be mapped.
    pub fn has_chunk(&self, segment: u32) -> bool {
        self.chunks.region(segment).is_some() || self.chunks.obstacle(segment).is_some()
    }

    /// The shape of a segment, as far as `rank`'s part goes, or of one of this node's chunks.
    pub fn shape(&self, segment: u32, rank: usize) -> Option<Shape> {
        if let Some(slot) = self.of_team(segment) {
            return Some(slot.memory.shape(rank));
        }
        let (region, node) = (self.region(segment, rank, Access::None)?, self.chunks.node());
        let owner = node.members()[region.owners().start];
        let owners = if chunk_number(segment).is_some() { owner..owner + 1 } else { 0..node.endpoints() };
        Some(Shape { owners, len: region.part_len(), element_bytes: region.element_bytes() })
    }

    /// Gives a segment the name that errors call it by.
    pub fn set_name(&self, segment: u32, name: String) {
        lock(&self.names).add(segment, name);
    }

    /// What errors call a segment.
    #[cold]
    pub fn name(&self, segment: u32) -> String {
        let other =
            if chunk_number(segment).is_some() { "a piece of a rank's heap" } else { "the pointer's array" };
        lock(&self.names).get(segment).map_or(other.into(), String::clone)
    }

    /// Why [`Self::span`] found nothing.
    #[cold]
    pub fn explain(&self, target: Target, access: Access) -> Error {
        let shape = || self.shape(target.segment, target.rank());
        self.chunks.obstacle(target.segment).unwrap_or_else(|| self.explain_by(shape(), target, access))
    }

    /// The same for a segment of this shape.
    #[cold]
    pub fn explain_by(&self, shape: Option<Shape>, target: Target, access: Access) -> Error {
        use ErrorKind::{OutOfRange, Stale};
        let Target { segment, count, element_bytes: size, .. } = target;
        let (rank, index, name, ranks) =
            (target.rank(), target.index as isize, self.name(segment), self.chunks.node().endpoints());
        let (kind, message) = match (shape, self.allowed(segment).filter(|&allowed| allowed < access)) {
            (None, _) if segment == 0 => (OutOfRange, "the pointer is null".into()),
            (None, _) if lock(&self.names).get(segment).is_some() => {
                (Stale, format!("{name} has been freed"))
            }
            (None, _) => (Stale, format!("{name} has been freed, is another team's, or never existed")),
            (_, Some(Access::None)) => (Stale, format!("{name} is lent by `with_local` or `with_part`")),
            (_, Some(_)) => (Stale, format!("{name} is in a read-only phase")),
            _ if rank >= ranks => return no_such_rank(rank, ranks),
            (Some(Shape { owners, .. }), _) if owners.is_empty() => {
                (OutOfRange, format!("rank {rank} has no part of {name}"))
            }
            (Some(Shape { owners, .. }), _) if !owners.contains(&rank) => {
                (OutOfRange, format!("{name} was allocated by another rank alone, not by {rank}"))
            }
            (Some(Shape { element_bytes, .. }), _) if element_bytes != size => {
                (Stale, format!("{name} has elements of {element_bytes} bytes, and the pointer of {size}"))
            }
            (Some(Shape { len, .. }), _) => {
                let which = match count {
                    1 => format!("element {index} is"),
                    _ => format!("a range stays at one rank, and {count} elements from {index} are"),
                };
                (OutOfRange, format!("{which} outside rank {rank}'s part, which has {len}, of {name}"))
            }
        };
        Error::new(kind, message)
    }
}

#[cfg(test)]
mod tests {
    use amlink_nic::{Geometry, Node};

    use super::*;

    fn table() -> (Segments, Region) {
        let node = Node::new(vec![0], 1, [0, 1], 1 << 20);
        let shm = NodeSegment::create(Geometry { endpoints: 1, ring_bytes: 256 }, node).unwrap();
        (Segments::new(shm.clone(), 0), Region::map(shm.reserve(1, 8).unwrap(), 0..1, 1, 8).unwrap())
    }

    #[test]
    fn the_table_stays_small_however_many_segments_have_been_freed() {
        let (mut table, region) = table();
        table.add(1, region.clone());
        for _ in 0..1000 {
            let number = table.next_number().unwrap();
            table.add(number, region.clone());
            table.remove(number);
        }
        assert_eq!((table.slots.len(), table.slots[1].number), (FEWEST_SLOTS, 1));
    }

    #[test]
    fn the_numbers_of_teams_pass_over_live_tokens_and_end() {
        let (mut table, _) = table();
        table.add_of_team(FIRST_OF_TEAM, TeamParts { lens: [].into(), element_bytes: 8, near: Vec::new() });
        assert_eq!(table.next_number_of_team(0), Some(FIRST_OF_TEAM + 1));
        assert_eq!(table.next_number_of_team(FIRST_CHUNK), Some((1 << 24) + FIRST_OF_TEAM + 1));
        assert_eq!(table.next_number_of_team(u32::MAX - 100), None);
    }
}
