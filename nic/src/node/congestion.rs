//! Which endpoints are congested, as far as this node knows.
//!
//! Each endpoint has a word that counts its changes, so it is odd during congestion. Every network passes the words that
//! have grown on to all its peers, and the largest wins. So the news travels back along whatever path feeds the congested
//! endpoint, and opens no connection.

use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU64, fence};

use crate::NodeSegment;

impl NodeSegment {
    pub(crate) fn congestion(&self) -> &[AtomicU64] {
        self.array(self.offsets.congestion, self.geometry().endpoints)
    }

    /// Marks the start of an endpoint's congestion, or its end. Only that endpoint may.
    pub fn toggle_congested(&self, endpoint: usize) {
        self.learn_congestion(endpoint, self.congestion()[endpoint].load(Relaxed) + 1);
    }

    pub(crate) fn learn_congestion(&self, endpoint: usize, changes: u64) {
        let known = self.congestion()[endpoint].fetch_max(changes, Relaxed);
        if changes <= known {
            return;
        }
        if changes % 2 != known % 2 && self.status().count_congested(changes % 2 == 1) {
            self.wake_programs();
        }
        if !self.node.is_whole() {
            self.header().congestion_changes.fetch_add(1, Release);
            fence(SeqCst);
            self.node.members().iter().for_each(|&member| self.bell(member).ring());
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Geometry, Node, NodeSegment};

    #[test]
    fn congestion_still_ends_after_four_billion_changes() {
        let shm =
            NodeSegment::create(Geometry { endpoints: 1, ring_bytes: 256 }, Node::new(&[()], 0, 0)).unwrap();
        shm.learn_congestion(0, u64::from(u32::MAX) - 1);
        for is_clear in [false, true, false, true] {
            shm.toggle_congested(0);
            assert_eq!(shm.status().is_clear(), is_clear);
        }
    }
}
