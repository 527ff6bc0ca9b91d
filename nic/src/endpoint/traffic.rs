//! Counting what a lane sends to each peer, for the profiler, at no cost to the fast path.
//!
//! A ring's position already counts its bytes. To learn which rings have moved without visiting them all, a ring that has been
//! counted gets a bell that always looks armed. The next record then takes the slow path once, which lists the peer here.

use std::cell::{Cell, RefCell};

use super::rings::Rings;
use crate::Bell;

#[derive(Default)]
struct Peer {
    /// The bytes that have not been taken are this plus the position of the peer's ring, if it has one.
    offset: Cell<i64>,
    is_listed: Cell<bool>,
}

pub struct Traffic {
    peers: Box<[Peer]>,
    /// The peers that may have bytes to take.
    listed: RefCell<Vec<usize>>,
}

impl Traffic {
    pub fn new(endpoints: usize) -> Self {
        Self { peers: (0..endpoints).map(|_| Peer::default()).collect(), listed: RefCell::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.listed.borrow().is_empty()
    }

    /// Processes of other jobs are not counted.
    #[inline(never)]
    pub fn add(&self, to: usize, bytes: i64) {
        let Some(peer) = self.peers.get(to) else { return };
        peer.offset.update(|offset| offset.wrapping_add(bytes));
        if !peer.is_listed.replace(true) {
            self.listed.borrow_mut().push(to);
        }
    }

    #[inline]
    pub fn take(&self, rings: &Rings, mut visit: impl FnMut(usize, u64)) {
        for to in self.listed.borrow_mut().drain(..) {
            let (peer, queue) = (&self.peers[to], rings.get(to));
            queue.inspect(|queue| queue.bell.set(Bell::always_armed().into()));
            let position = queue.map_or(0, |queue| queue.writer.position() as i64);
            let bytes = peer.offset.replace(position.wrapping_neg()).wrapping_add(position);
            peer.is_listed.set(false);
            if bytes != 0 {
                visit(to, bytes as u64);
            }
        }
    }
}
