//! A value for each peer that has been used.

use rustc_hash::FxHashMap;

/// The lowest peers have their values in an array, which spares a small job any hashing.
const DENSE: usize = 32;

/// A peer that has never been given a value has the default, and takes no room.
#[derive(Default)]
pub struct PeerMap<T> {
    dense: [T; DENSE],
    sparse: FxHashMap<usize, T>,
}

impl<T: Default> PeerMap<T> {
    #[inline(always)]
    pub fn get(&self, peer: usize) -> Option<&T> {
        if peer < DENSE { Some(&self.dense[peer]) } else { self.get_sparse(peer) }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, peer: usize) -> Option<&mut T> {
        if peer < DENSE { Some(&mut self.dense[peer]) } else { self.sparse.get_mut(&peer) }
    }

    /// [`Self::get`] if that takes no hashing.
    #[inline(always)]
    pub fn get_dense(&self, peer: usize) -> Option<&T> {
        self.dense.get(peer)
    }

    #[inline(never)]
    fn get_sparse(&self, peer: usize) -> Option<&T> {
        self.sparse.get(&peer)
    }

    /// The peer's value, which is given room if it has none.
    #[inline(always)]
    pub fn entry(&mut self, peer: usize) -> &mut T {
        if peer < DENSE { &mut self.dense[peer] } else { self.sparse_entry(peer) }
    }

    #[inline(never)]
    fn sparse_entry(&mut self, peer: usize) -> &mut T {
        self.sparse.entry(peer).or_default()
    }

    /// Returns the peer's value, and frees its room.
    pub fn take(&mut self, peer: usize) -> T {
        self.dense.get_mut(peer).map(std::mem::take).or_else(|| self.sparse.remove(&peer)).unwrap_or_default()
    }
}
