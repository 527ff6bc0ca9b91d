//! A queue in order of arrival, which can also be searched by key in constant time.
//!
//! Most searches end among the first few entries, and cost no hashing at all. An index takes in the entries only when a
//! search gets past those, and learns of removals only when it meets them.

#![allow(missing_docs, reason = "the plain methods do what their names say")]

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

/// Entries that are tried one by one.
const NEAR: usize = 16;
/// Removals that are tolerated beyond the number of entries left, before their traces are cleared.
const SLACK: usize = 64;

/// Tells the entries of a line apart, and grows with their order.
pub type Number = u64;

struct Index<K> {
    /// The entries before this are in it.
    next: Number,
    numbers: HashMap<K, VecDeque<Number>>,
}

pub struct MatchQueue<T, K, const INDEXES: usize> {
    /// The first is never a hole.
    entries: VecDeque<(Number, Option<T>)>,
    next: Number,
    live: usize,
    removed: usize,
    indexes: [Option<Box<Index<K>>>; INDEXES],
}

impl<T, K, const INDEXES: usize> Default for MatchQueue<T, K, INDEXES> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), next: 0, live: 0, removed: 0, indexes: [const { None }; INDEXES] }
    }
}

impl<T, K: Hash + Eq, const INDEXES: usize> MatchQueue<T, K, INDEXES> {
    #[inline(always)]
    pub fn push(&mut self, entry: T) -> Number {
        if self.entries.len() == self.entries.capacity() {
            self.entries.reserve(1);
        }
        // With room assured, the entry is built in its place.
        assert!(self.entries.len() < self.entries.capacity());
        self.entries.push_back((self.next, Some(entry)));
        (self.next, self.live) = (self.next + 1, self.live + 1);
        self.next - 1
    }

    #[inline(always)]
    pub fn get(&self, place: usize) -> &T {
        self.entries[place].1.as_ref().expect("a search found it")
    }

    #[inline(always)]
    pub fn first(&self) -> Option<&T> {
        self.entries.front()?.1.as_ref()
    }

    #[inline(always)]
    pub fn last_mut(&mut self) -> &mut T {
        self.entries.back_mut().and_then(|(_, entry)| entry.as_mut()).expect("one was just pushed")
    }

    /// The place of an entry that is still there.
    pub fn place_of(&self, number: Number) -> Option<usize> {
        place_in(&self.entries, number)
    }

    /// The place of the first entry that `fits`, by looking at every one.
    pub fn scan(&self, fits: impl Fn(&T) -> bool) -> Option<usize> {
        self.entries.iter().position(|(_, entry)| entry.as_ref().is_some_and(&fits))
    }

    /// The place of the first entry that `fits`. Those are the entries for which `key_of` gives one of `keys`. An index
    /// must always be used with the same `key_of`.
    #[inline(always)]
    pub fn find<const KEYS: usize>(
        &mut self,
        fits: impl Fn(&T) -> bool,
        index: usize,
        key_of: impl Fn(&T) -> K,
        keys: impl FnOnce() -> [K; KEYS],
    ) -> Option<usize> {
        if fits(self.first()?) {
            return Some(0);
        }
        let near = self.entries.iter().take(NEAR).position(|(_, entry)| entry.as_ref().is_some_and(&fits));
        if near.is_some() || self.entries.len() <= NEAR { near } else { self.look_up(index, key_of, &keys()) }
    }

    #[inline(never)]
    fn look_up(&mut self, index: usize, key_of: impl Fn(&T) -> K, keys: &[K]) -> Option<usize> {
        let index =
            self.indexes[index].get_or_insert_with(|| Box::new(Index { next: 0, numbers: HashMap::new() }));
        let fresh = self.entries.partition_point(|&(number, _)| number < index.next);
        for (number, entry) in self.entries.range(fresh..) {
            entry.iter().for_each(|entry| index.numbers.entry(key_of(entry)).or_default().push_back(*number));
        }
        index.next = self.next;
        let first = |key| {
            let numbers = index.numbers.get_mut(key)?;
            loop {
                match place_in(&self.entries, *numbers.front()?) {
                    None => numbers.pop_front(),
                    place => return place,
                };
            }
        };
        keys.iter().filter_map(first).min()
    }

    #[inline(always)]
    pub fn remove(&mut self, place: usize) -> T {
        let entry = self.entries[place].1.take().expect("a search found it");
        self.close_up();
        entry
    }

    /// Removes the first entry, and drops nothing of it but what `salvage` takes out.
    #[inline(always)]
    pub fn take_first<R>(&mut self, salvage: impl FnOnce(&mut T) -> R) -> R {
        let part = salvage(self.entries[0].1.as_mut().expect("the first is never a hole"));
        std::mem::forget(self.entries.pop_front());
        self.close_up();
        part
    }

    #[inline(always)]
    fn close_up(&mut self) {
        while self.entries.front().is_some_and(|(_, entry)| entry.is_none()) {
            // It holds nothing, and moving it out would wait for the store above.
            std::mem::forget(self.entries.pop_front());
        }
        (self.live, self.removed) = (self.live - 1, self.removed + 1);
        if self.removed > self.live + SLACK {
            self.tidy();
        }
    }

    #[inline(never)]
    fn tidy(&mut self) {
        if self.entries.len() > self.live {
            self.entries.retain(|(_, entry)| entry.is_some());
        }
        (self.removed, self.indexes) = (0, [const { None }; INDEXES]);
    }
}

fn place_in<T>(entries: &VecDeque<(Number, Option<T>)>, number: Number) -> Option<usize> {
    let place = entries.binary_search_by_key(&number, |&(number, _)| number).ok();
    place.filter(|&place| entries[place].1.is_some())
}
