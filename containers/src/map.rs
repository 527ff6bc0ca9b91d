//! A distributed hash map.

use amlink_am::{Context, Error, ErrorKind, HandlerBody, Rank, Result};

use crate::keyed::{Keyed, keyed_methods, opaque_debug};
use crate::{Answer, AsKey, Entry, Key, Value, Visitor};

/// A hash map whose entries are spread over all ranks.
///
/// ```
/// use amlink_containers::{Map, am};
///
/// am::run(|rank| {
///     let lists = Map::<u64, Vec<usize>>::new(rank)?;
///     let push = lists.visitor(|entry, item: usize, _cx| entry.or_default().push(item))?;
///     lists.visit(push, &7, &rank.id())?;
///     rank.quiesce()?;
///     assert_eq!(lists.get(&7)?.wait()?.unwrap().len(), rank.ranks());
///     lists.free()
/// })
/// .unwrap();
/// ```
#[doc(alias("DHT", "hash table", "dist_map"))]
pub struct Map<'r, K, V> {
    keyed: Keyed<'r, K, V>,
    insert: Visitor<K, V, V>,
    get: Visitor<K, V, (), Option<V>>,
    contains: Visitor<K, V, (), bool>,
    remove: Visitor<K, V, (), Option<V>>,
}

impl<'r, K: Key, V: Value + Clone> Map<'r, K, V> {
    /// Collective. Creates an empty map. Every rank must do so from the same line, in the same order as its other containers.
    #[track_caller]
    pub fn new(rank: &'r Rank) -> Result<Self> {
        Self::named(rank, "")
    }

    /// Collective. [`Map::new`] with a name that ranks must also agree on, which tells apart those that one line creates.
    #[track_caller]
    pub fn named(rank: &'r Rank, name: &str) -> Result<Self> {
        let keyed = Keyed::<K, V>::new::<Self>(rank, name)?;
        Ok(Self {
            insert: keyed.visitor(
                #[inline(always)]
                |entry, value, _| drop(entry.insert(value)),
            )?,
            get: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.get().cloned(),
            )?,
            contains: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.get().is_some(),
            )?,
            remove: keyed.visitor(
                #[inline(always)]
                |entry, (), _| entry.remove(),
            )?,
            keyed,
        })
    }

    /// Sets a key's value.
    #[inline]
    #[track_caller]
    pub fn insert(&self, key: &(impl AsKey<K> + ?Sized), value: &V) -> Result<()> {
        self.keyed.send(self.insert, key, value)
    }

    /// Asks for a copy of a key's value.
    #[inline]
    #[track_caller]
    pub fn get(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, Option<V>>> {
        self.keyed.call(self.get, key, &())
    }

    /// Asks whether a key has a value.
    #[inline]
    #[track_caller]
    pub fn contains(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, bool>> {
        self.keyed.call(self.contains, key, &())
    }

    /// Removes a key, and asks for the value that it had.
    #[inline]
    #[track_caller]
    pub fn remove(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, Option<V>>> {
        self.keyed.call(self.remove, key, &())
    }

    /// Removes a key, with no answer.
    #[inline]
    #[track_caller]
    pub fn erase(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<()> {
        self.keyed.send(self.remove, key, &())
    }

    /// Collective. Registers a function that runs at a key's owner, as a handler. It gets the key's [`Entry`], an argument and the
    /// handler's context, and it lasts as long as the map.
    #[track_caller]
    pub fn visitor<A: Value, R: Value>(
        &self,
        body: impl FnMut(Entry<'_, K, V>, A, &mut Context<'_>) -> R + HandlerBody,
    ) -> Result<Visitor<K, V, A, R>> {
        self.keyed.visitor(body)
    }

    /// Collective. [`Map::visitor`] for a function that [sends](Visitor::send) itself on to other keys. `make` is given the visitor,
    /// and returns the function.
    #[track_caller]
    pub fn recursive_visitor<A: Value, R: Value, F>(
        &self,
        make: impl FnOnce(Visitor<K, V, A, R>) -> F,
    ) -> Result<Visitor<K, V, A, R>>
    where
        F: FnMut(Entry<'_, K, V>, A, &mut Context<'_>) -> R + HandlerBody,
    {
        self.keyed.recursive_visitor(make)
    }

    /// Runs a visitor on a key, with no answer.
    ///
    /// # Errors
    /// [`ErrorKind::Stale`] if the visitor is another map's.
    #[inline]
    #[track_caller]
    pub fn visit<A: Value, R>(
        &self,
        visitor: Visitor<K, V, A, R>,
        key: &(impl AsKey<K> + ?Sized),
        argument: &A,
    ) -> Result<()> {
        self.keyed.send(self.own(visitor)?, key, argument)
    }

    /// Runs a visitor on a key, and asks for what it returns.
    ///
    /// # Errors
    /// As [`Map::visit`].
    #[inline]
    #[track_caller]
    pub fn call<A: Value, R: Value>(
        &self,
        visitor: Visitor<K, V, A, R>,
        key: &(impl AsKey<K> + ?Sized),
        argument: &A,
    ) -> Result<Answer<'r, R>> {
        self.keyed.call(self.own(visitor)?, key, argument)
    }

    #[inline(always)]
    fn own<A, R>(&self, visitor: Visitor<K, V, A, R>) -> Result<Visitor<K, V, A, R>> {
        if visitor.table == self.keyed.table {
            Ok(visitor)
        } else {
            Err(Error::new(ErrorKind::Stale, "this visitor is another map's"))
        }
    }

    /// Calls `visit` for each of this rank's entries, in no order, and stops at its first error.
    ///
    /// The closure is a borrow as in [`Rank::for_each`]: it can update any container and send messages, but cannot wait. Handlers run
    /// between visits, so other ranks' look-ups get right answers. Each key that is there throughout is visited once, and keys that
    /// are new meanwhile are not.
    #[track_caller]
    pub fn for_each(&self, visit: impl FnMut(&K, &mut V) -> Result<()>) -> Result<()> {
        self.keyed.for_each(visit)
    }

    /// A copy of this rank's entries, in no order.
    pub fn to_local_vec(&self) -> Result<Vec<(K, V)>>
    where
        K: Clone,
    {
        self.keyed.to_local_vec(Clone::clone)
    }

    keyed_methods!();
}

opaque_debug!(Map<K, V>);
