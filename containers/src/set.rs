//! A distributed hash set.

use amlink_am::{Rank, Result};

use crate::keyed::{Keyed, keyed_methods, opaque_debug};
use crate::{Answer, AsKey, Key, Visitor};

/// A hash set whose keys are spread over all ranks.
///
/// ```
/// use amlink_containers::{Set, am};
///
/// am::run(|rank| {
///     let seen = Set::<String>::new(rank)?;
///     seen.insert("every rank inserts this")?;
///     assert_eq!(seen.len()?, 1);
///     seen.free()
/// })
/// .unwrap();
/// ```
pub struct Set<'r, K> {
    keyed: Keyed<'r, K, ()>,
    insert: Visitor<K, (), (), bool>,
    contains: Visitor<K, (), (), bool>,
    remove: Visitor<K, (), (), bool>,
}

impl<'r, K: Key> Set<'r, K> {
    /// Collective. Creates an empty set. Every rank must do so from the same line, in the same order as its other containers.
    #[track_caller]
    pub fn new(rank: &'r Rank) -> Result<Self> {
        Self::named(rank, "")
    }

    /// Collective. [`Set::new`] with a name that ranks must also agree on, which tells apart those that one line creates.
    #[track_caller]
    pub fn named(rank: &'r Rank, name: &str) -> Result<Self> {
        let keyed = Keyed::<K, ()>::new::<Self>(rank, name)?;
        Ok(Self {
            insert: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.insert(()).is_none(),
            )?,
            contains: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.get().is_some(),
            )?,
            remove: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.remove().is_some(),
            )?,
            keyed,
        })
    }

    /// Adds a key.
    #[inline]
    #[track_caller]
    pub fn insert(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<()> {
        self.keyed.send(self.insert, key, &())
    }

    /// Adds a key, and asks whether it was new. Of ranks that do so at once, exactly one hears that it was.
    #[inline]
    #[track_caller]
    pub fn insert_new(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, bool>> {
        self.keyed.call(self.insert, key, &())
    }

    /// Asks whether a key is there.
    #[inline]
    #[track_caller]
    pub fn contains(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, bool>> {
        self.keyed.call(self.contains, key, &())
    }

    /// Removes a key, and asks whether it was there.
    #[inline]
    #[track_caller]
    pub fn remove(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, bool>> {
        self.keyed.call(self.remove, key, &())
    }

    /// Removes a key, with no answer.
    #[inline]
    #[track_caller]
    pub fn erase(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<()> {
        self.keyed.send(self.remove, key, &())
    }

    /// Calls `visit` for each of this rank's keys, as [`Map::for_each`](crate::Map::for_each) does.
    #[track_caller]
    pub fn for_each(&self, mut visit: impl FnMut(&K) -> Result<()>) -> Result<()> {
        self.keyed.for_each(|key, ()| visit(key))
    }

    /// A copy of this rank's keys, in no order.
    pub fn to_local_vec(&self) -> Result<Vec<K>>
    where
        K: Clone,
    {
        self.keyed.to_local_vec(|(key, ())| key.clone())
    }

    keyed_methods!();
}

opaque_debug!(Set<K>);
