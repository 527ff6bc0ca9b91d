//! One rank's part of a container that has keys.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::key::{Key, Received};

pub struct Table<K, V> {
    pub entries: HashTable<(K, V)>,
    hasher: RandomState,
}

impl<K: Key, V> Table<K, V> {
    pub fn new() -> Self {
        Self { entries: HashTable::new(), hasher: RandomState::default() }
    }

    #[inline(always)]
    pub fn entry<'a>(&'a mut self, key: Received<'a, K>) -> Entry<'a, K, V> {
        Entry { hash: key.hash(&self.hasher), key, table: self }
    }
}

/// The place of one key in a [`Map`](crate::Map), as a visitor sees it at the key's owner. It may be empty.
pub struct Entry<'a, K, V> {
    table: &'a mut Table<K, V>,
    key: Received<'a, K>,
    hash: u64,
}

struct Vacant<'a, K, V> {
    entries: &'a mut HashTable<(K, V)>,
    hasher: &'a RandomState,
    key: Received<'a, K>,
    hash: u64,
}

impl<'a, K: Key, V> Vacant<'a, K, V> {
    #[inline]
    fn insert(self, value: V) -> &'a mut V {
        let rehash = |(key, _): &(K, V)| self.hasher.hash_one(key);
        &mut self.entries.insert_unique(self.hash, (self.key.into_key(), value), rehash).into_mut().1
    }
}

impl<'a, K: Key, V> Entry<'a, K, V> {
    /// A copy of the key.
    pub fn key(&self) -> K
    where
        K: Clone,
    {
        self.key.to_key()
    }

    /// The value, if there is one.
    #[inline(always)]
    pub fn get(&self) -> Option<&V> {
        self.table.entries.find(self.hash, |(key, _)| self.key.is(key)).map(|(_, value)| value)
    }

    /// The same, to change it.
    #[inline(always)]
    pub fn get_mut(&mut self) -> Option<&mut V> {
        self.stored().map(|(_, value)| value)
    }

    #[inline(always)]
    pub(crate) fn stored(&mut self) -> Option<&mut (K, V)> {
        self.table.entries.find_mut(self.hash, |(key, _)| self.key.is(key))
    }

    /// The value, or else the place for one. Most operations find their key, so this does not prepare to insert.
    #[inline(always)]
    fn find(self) -> Result<&'a mut V, Vacant<'a, K, V>> {
        let Table { entries, hasher } = self.table;
        match entries.find_entry(self.hash, |(key, _)| self.key.is(key)) {
            Ok(entry) => Ok(&mut entry.into_mut().1),
            Err(absent) => {
                Err(Vacant { entries: absent.into_table(), hasher, key: self.key, hash: self.hash })
            }
        }
    }

    /// The value, which `make` gives first if there is none.
    #[inline(always)]
    pub fn or_insert_with(self, make: impl FnOnce() -> V) -> &'a mut V {
        match self.find() {
            Ok(value) => value,
            Err(vacant) => vacant.insert(make()),
        }
    }

    /// The value, which is set to `value` first if there is none.
    #[inline(always)]
    pub fn or_insert(self, value: V) -> &'a mut V {
        self.or_insert_with(|| value)
    }

    /// The value, which is set to its default first if there is none.
    #[inline(always)]
    pub fn or_default(self) -> &'a mut V
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }

    /// Sets the value, and returns the old one.
    #[inline(always)]
    pub fn insert(self, value: V) -> Option<V> {
        match self.find() {
            Ok(old) => Some(std::mem::replace(old, value)),
            Err(vacant) => {
                vacant.insert(value);
                None
            }
        }
    }

    /// Removes the key, and returns its value.
    #[inline]
    pub fn remove(self) -> Option<V> {
        let ((_, value), _) =
            self.table.entries.find_entry(self.hash, |(key, _)| self.key.is(key)).ok()?.remove();
        Some(value)
    }
}

impl<K, V> std::fmt::Debug for Entry<'_, K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Entry").finish_non_exhaustive()
    }
}
