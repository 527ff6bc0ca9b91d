//! A distributed multiset.

use std::cmp::Reverse;

use amlink_am::{Rank, Result};

use crate::encoding::{append, take};
use crate::keyed::{Keyed, keyed_methods, opaque_debug};
use crate::table::Table;
use crate::{Answer, AsKey, Entry, Key, Visitor};

/// Counts how often each key has been inserted, over all ranks.
///
/// ```
/// use amlink_containers::{CountingSet, am};
///
/// am::run(|rank| {
///     let words = CountingSet::<String>::new(rank)?;
///     "to be or not to be so be it".split(' ').try_for_each(|word| words.insert(word))?;
///     assert_eq!(words.top_k(1)?, [("be".into(), 3 * rank.ranks() as u64)]);
///     words.free()
/// })
/// .unwrap();
/// ```
#[doc(alias("histogram", "multiset", "counter"))]
pub struct CountingSet<'r, K> {
    keyed: Keyed<'r, K, u64>,
    insert: Visitor<K, u64, ()>,
    add: Visitor<K, u64, u64>,
    count: Visitor<K, u64, (), u64>,
    remove: Visitor<K, u64, (), u64>,
}

#[inline(always)]
fn add<K: Key>(entry: Entry<'_, K, u64>, amount: u64) {
    let count = entry.or_default();
    *count = count.saturating_add(amount);
}

/// A count with its encoded key. These sort with the highest counts first, and in the same order on any number of ranks.
type Ranked = (Reverse<u64>, Vec<u8>);

fn highest<K: Key>(table: &Table<K, u64>, k: usize) -> Result<Vec<Ranked>> {
    let mut counts = Vec::from_iter(table.entries.iter().map(|&(_, count)| Reverse(count)));
    let Reverse(least) = if k < counts.len() { *counts.select_nth_unstable(k).1 } else { Reverse(0) };
    let candidates = table.entries.iter().filter(|&&(_, count)| count >= least);
    candidates
        .map(|(key, count)| Ok((Reverse(*count), append(key, Vec::new())?)))
        .collect::<Result<_>>()
        .map(|all| first(all, k))
}

fn first(mut all: Vec<Ranked>, k: usize) -> Vec<Ranked> {
    if k < all.len() {
        all.select_nth_unstable(k);
        all.truncate(k);
    }
    all
}

impl<'r, K: Key> CountingSet<'r, K> {
    /// Collective. Creates an empty counting set. Every rank must do so from the same line, in the same order as its other containers.
    #[track_caller]
    pub fn new(rank: &'r Rank) -> Result<Self> {
        Self::named(rank, "")
    }

    /// Collective. [`CountingSet::new`] with a name that ranks must also agree on, which tells apart those that one line creates.
    #[track_caller]
    pub fn named(rank: &'r Rank, name: &str) -> Result<Self> {
        let keyed = Keyed::<K, u64>::new::<Self>(rank, name)?;
        Ok(Self {
            insert: keyed.visitor(
                #[inline(always)]
                |entry, (), _| add(entry, 1),
            )?,
            add: keyed.visitor(
                #[inline(always)]
                |entry, amount, _| add(entry, amount),
            )?,
            count: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.get().copied().unwrap_or(0),
            )?,
            remove: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.remove().unwrap_or(0),
            )?,
            keyed,
        })
    }

    /// Counts a key once.
    #[inline]
    #[track_caller]
    pub fn insert(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<()> {
        self.keyed.send(self.insert, key, &())
    }

    /// Counts a key `amount` times. A count stops at `u64::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, key: &(impl AsKey<K> + ?Sized), amount: u64) -> Result<()> {
        if amount == 0 { Ok(()) } else { self.keyed.send(self.add, key, &amount) }
    }

    /// Asks for a key's count, which is 0 if it is not there.
    #[inline]
    #[track_caller]
    pub fn count(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, u64>> {
        self.keyed.call(self.count, key, &())
    }

    /// Removes a key, and asks for the count that it had.
    #[inline]
    #[track_caller]
    pub fn remove(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, u64>> {
        self.keyed.call(self.remove, key, &())
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and gives every rank the `k` keys with the highest counts, the highest first. Ties
    /// are broken in the same way on any number of ranks.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> Result<Vec<(K, u64)>> {
        let (rank, world) = (self.keyed.rank(), self.keyed.rank().world());
        let own = rank.quiesce_with(self.keyed.table, |table| highest(table, k))??;
        let mut top =
            world.reduce_values(0, &own, |some, more| first([some, more].concat(), k))?.unwrap_or_default();
        top.sort_unstable();
        world.broadcast_value(0, &mut top)?;
        top.into_iter().map(|(Reverse(count), key)| Ok((take(&mut &key[..])?, count))).collect()
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and returns the sum of all counts.
    #[track_caller]
    pub fn total(&self) -> Result<u64> {
        self.keyed.sum(|table| table.entries.iter().fold(0, |sum, (_, count)| count.wrapping_add(sum)))
    }

    /// Calls `visit` for each of this rank's keys with its count, as [`Map::for_each`](crate::Map::for_each) does.
    #[track_caller]
    pub fn for_each(&self, mut visit: impl FnMut(&K, u64) -> Result<()>) -> Result<()> {
        self.keyed.for_each(|key, count| visit(key, *count))
    }

    /// A copy of this rank's keys with their counts, in no order.
    pub fn to_local_vec(&self) -> Result<Vec<(K, u64)>>
    where
        K: Clone,
    {
        self.keyed.to_local_vec(Clone::clone)
    }

    keyed_methods!();
}

opaque_debug!(CountingSet<K>);
