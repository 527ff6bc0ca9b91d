//! A distributed collection with no keys.

use std::cell::Cell;

use amlink_am::{Rank, Resources, Result, SliceHandler, State, Sum};

use crate::Value;
use crate::encoding::{Buffer, take};
use crate::keyed::{opaque_debug, resources};

/// Items that are spread over all ranks, in no order. It suits work that any rank can do.
///
/// ```
/// use amlink_containers::{Bag, am};
///
/// am::run(|rank| {
///     let work = Bag::<u32>::new(rank)?;
///     (0..10).try_for_each(|item| work.insert_at(0, &item))?;
///     work.rebalance()?;
///     assert_eq!(work.local_len()?, 10);
///     work.free()
/// })
/// .unwrap();
/// ```
pub struct Bag<'r, T> {
    resources: Resources<'r>,
    items: State<Vec<T>>,
    push: SliceHandler<(), [u8]>,
    /// The rank that gets the next item.
    next: Cell<usize>,
}

impl<'r, T: Value> Bag<'r, T> {
    /// Collective. Creates an empty bag. Every rank must do so from the same line, in the same order as its other containers.
    #[track_caller]
    pub fn new(rank: &'r Rank) -> Result<Self> {
        Self::named(rank, "")
    }

    /// Collective. [`Bag::new`] with a name that ranks must also agree on, which tells apart those that one line creates.
    #[track_caller]
    pub fn named(rank: &'r Rank, name: &str) -> Result<Self> {
        let resources = resources::<Self>(rank, name)?;
        let items = resources.state(Vec::new())?;
        let push = rank.try_slice_handler(items, |items, (), mut bytes: &[u8], _| {
            take(&mut bytes).map(|item| items.push(item))
        })?;
        Ok(Self { push: resources.keep(push)?, resources, items, next: rank.id().into() })
    }

    /// Adds an item. A rank deals its items out to all ranks in turn.
    #[inline]
    #[track_caller]
    pub fn insert(&self, item: &T) -> Result<()> {
        let to = self.next.get();
        self.next.set(if to + 1 == self.resources.rank().ranks() { 0 } else { to + 1 });
        self.insert_at(to, item)
    }

    /// Adds an item at a given rank.
    #[inline]
    #[track_caller]
    pub fn insert_at(&self, rank: usize, item: &T) -> Result<()> {
        self.resources.rank().send_slice(self.push, rank, (), Buffer::new().encode(item, &[])?)
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and moves as few items as it can until no rank has two more than another.
    #[track_caller]
    pub fn rebalance(&self) -> Result<()> {
        let rank = self.resources.rank();
        let (me, ranks, mut lens) = (rank.id(), rank.ranks(), vec![0; rank.ranks()]);
        rank.world().allgather(&[rank.quiesce_with(self.items, |items| items.len())?], &mut lens)?;
        // The fullest ranks keep the items that do not divide evenly.
        let (total, mut fullest) = (lens.iter().sum::<usize>(), Vec::from_iter(0..ranks));
        fullest.sort_by_key(|&other| std::cmp::Reverse(lens[other]));
        let mut goals = vec![total / ranks; ranks];
        fullest[..total % ranks].iter().for_each(|&other| goals[other] += 1);
        // All ranks' surplus items, in the order of the ranks, fill the gaps in that order.
        let earlier: usize = (0..me).map(|other| lens[other].saturating_sub(goals[other])).sum();
        let gaps =
            (0..ranks).flat_map(|other| std::iter::repeat_n(other, goals[other].saturating_sub(lens[other])));
        if lens[me] > goals[me] {
            let surplus = rank.with(self.items, |items| items.split_off(goals[me]))?;
            for (item, to) in surplus.into_iter().zip(gaps.skip(earlier)) {
                self.insert_at(to, &item)?;
            }
        }
        rank.quiesce()
    }

    /// Calls `visit` for each item that this rank has now, as [`Map::for_each`](crate::Map::for_each) does.
    #[track_caller]
    pub fn for_each(&self, mut visit: impl FnMut(&mut T) -> Result<()>) -> Result<()> {
        self.resources
            .rank()
            .for_each(self.items, 0..self.local_len()?, |items, index| visit(&mut items[index]))
    }

    /// Removes the items that this rank has now, and returns them.
    pub fn take_local(&self) -> Result<Vec<T>> {
        self.resources.rank().with(self.items, std::mem::take)
    }

    /// A copy of those items.
    pub fn to_local_vec(&self) -> Result<Vec<T>>
    where
        T: Clone,
    {
        self.resources.rank().with(self.items, |items| items.clone())
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and returns the number of items at all ranks.
    #[track_caller]
    pub fn len(&self) -> Result<usize> {
        let rank = self.resources.rank();
        rank.world().allreduce_one(rank.quiesce_with(self.items, |items| items.len())?, Sum)
    }

    /// Collective. Whether [`Bag::len`] is 0.
    #[track_caller]
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The number of items at this rank now.
    pub fn local_len(&self) -> Result<usize> {
        self.resources.rank().with(self.items, |items| items.len())
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and removes everything.
    #[track_caller]
    pub fn clear(&self) -> Result<()> {
        self.resources.rank().quiesce_with(self.items, Vec::clear)
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and releases the container.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.resources.free()
    }
}

opaque_debug!(Bag<T>);
