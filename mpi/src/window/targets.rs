//! What a rank knows of the other ranks' parts of a window. A rank on another node takes no room unless the parts differ.

use std::cell::RefCell;
use std::collections::BTreeMap;

use amlink_am::Max;
use amlink_collective::RankSet;
use amlink_engine::peer_map::PeerMap;

use super::epoch::Hold;
use crate::{Communicator, ErrorClass, Result};

/// One rank's part.
#[derive(Clone, Copy)]
pub struct Target {
    /// Its rank in the window, and in the job.
    pub place: usize,
    pub rank: usize,
    /// The number of its part in this node's shared memory, and where that starts; or 0.
    pub part: usize,
    pub start: usize,
    pub bytes: usize,
    pub displacement_unit: usize,
    /// This rank can load and store there.
    pub is_near: bool,
}

/// The length and displacement unit of each run of like parts, by its first rank in the window.
pub struct Sizes(BTreeMap<usize, [usize; 2]>);

impl Sizes {
    /// Collective. All ranks must give the same `kind`. Each learns every other's `size` only if those are not all the same.
    /// This also gives the least and the greatest of the ranks' `alignment`.
    #[track_caller]
    pub fn exchange(
        communicator: &Communicator<'_>,
        kind: [usize; 2],
        size: [usize; 2],
        alignment: usize,
    ) -> Result<(Self, [usize; 2])> {
        // A value is the same everywhere if the highest complement is the complement of the highest.
        let mut highest = [kind, size, [alignment; 2]].map(|values| values.map(|value| [value, !value]));
        communicator.team.allreduce(highest.as_flattened_mut().as_flattened_mut(), Max)?;
        let [is_one_kind, is_one_size, _] =
            highest.map(|values| values.iter().all(|[value, complement]| *value == !complement));
        if !is_one_kind {
            return Err(ErrorClass::NotSame
                .because("the ranks make different kinds of window, or with different elements"));
        }
        let mut all = vec![size; if is_one_size { 1 } else { communicator.size() }];
        if !is_one_size {
            communicator.team.allgather(&[size], &mut all)?;
        }
        let runs = (0..all.len()).filter(|&place| place == 0 || all[place] != all[place - 1]);
        let [greatest, complement] = highest[2][0];
        Ok((Self(runs.map(|place| (place, all[place])).collect()), [!complement, greatest]))
    }

    /// The part of a rank that is not near.
    fn target(&self, place: usize, rank: usize) -> Target {
        let (_, &[bytes, displacement_unit]) =
            self.0.range(..=place).next_back().expect("rank 0 has an entry");
        Target { place, rank, part: 0, start: 0, bytes, displacement_unit, is_near: false }
    }
}

pub struct Targets {
    ranks: RankSet,
    /// The targets from rank 0 up to the first that is not near; and the other near ones.
    first: Vec<Target>,
    near: BTreeMap<usize, Target>,
    sizes: Sizes,
    /// The targets that are started or locked one by one.
    holds: RefCell<PeerMap<Hold>>,
}

impl Targets {
    /// The parts of the ranks that are near lie one after another, each at a multiple of `alignment`.
    pub fn new(ranks: RankSet, sizes: Sizes, is_near: impl Fn(usize) -> bool, alignment: usize) -> Self {
        let (mut first, mut near, mut end) = (Vec::new(), BTreeMap::new(), 0usize);
        for (part, (place, rank)) in ranks.iter().enumerate().filter(|&(_, rank)| is_near(rank)).enumerate() {
            let start = end.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
            let target = Target { part, start, is_near: true, ..sizes.target(place, rank) };
            end = start.saturating_add(target.bytes);
            if place == first.len() { first.push(target) } else { near.extend([(place, target)]) }
        }
        Self { ranks, first, near, sizes, holds: RefCell::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    #[inline(always)]
    pub fn get(&self, place: usize) -> Option<Target> {
        self.first.get(place).copied().or_else(|| self.look_up(place))
    }

    /// A target that this rank can load from and store to.
    #[inline(always)]
    pub fn get_near(&self, place: usize) -> Option<&Target> {
        self.first.get(place).or_else(|| self.search(place))
    }

    #[inline(never)]
    fn search(&self, place: usize) -> Option<&Target> {
        self.near.get(&place)
    }

    #[inline(never)]
    fn look_up(&self, place: usize) -> Option<Target> {
        self.search(place).copied().or_else(|| Some(self.sizes.target(place, self.ranks.get(place)?)))
    }

    /// The near targets, in order.
    pub fn near(&self) -> impl Iterator<Item = &Target> {
        self.first.iter().chain(self.near.values())
    }

    #[inline(always)]
    pub fn hold(&self, place: usize) -> Hold {
        self.holds.borrow().get(place).copied().unwrap_or_default()
    }

    #[inline]
    pub fn set_hold(&self, place: usize, hold: Hold) {
        *self.holds.borrow_mut().entry(place) = hold;
    }

    #[inline]
    pub fn take_hold(&self, place: usize) -> Hold {
        self.holds.borrow_mut().take(place)
    }
}
