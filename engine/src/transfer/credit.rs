//! The credit that bounds the eager messages that a rank must keep.

use crate::peer_map::PeerMap;

/// A job's ranks share this much credit at each rank, for each protocol.
const JOB_BYTES: usize = 16 << 20;
/// However large the job is, a peer gets this much. Only a peer that sends can make a rank keep anything.
const LEAST_BYTES: usize = 8 << 10;

/// A protocol's limits on eager messages.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most credit that one peer gets.
    pub credit_bytes: usize,
    pub eager_bytes: usize,
    /// What keeping a message costs, beyond its data.
    pub charge_bytes: usize,
}

impl Limits {
    /// What each peer may make a rank keep, in a job of this size.
    pub fn credit(self, ranks: usize) -> usize {
        self.credit_bytes.min((JOB_BYTES / ranks).max(LEAST_BYTES))
    }
}

/// The credit that we have spent at a peer, and the credit that we have yet to return to it.
#[derive(Default)]
struct Peer {
    spent: usize,
    owed: usize,
}

pub struct Credit {
    bytes: usize,
    limits: Limits,
    ranks: usize,
    peers: PeerMap<Peer>,
}

impl Credit {
    pub fn new(ranks: usize, limits: Limits) -> Self {
        let bytes = limits.credit(ranks);
        let limits = Limits { eager_bytes: limits.eager_bytes.min(bytes / 2), ..limits };
        Self { bytes, limits, ranks, peers: PeerMap::default() }
    }

    #[inline(always)]
    pub fn spend(&mut self, to: usize, len: usize) -> bool {
        let (spent, charge) = (&mut self.peers.entry(to).spent, len + self.limits.charge_bytes);
        let is_covered = len <= self.limits.eager_bytes && *spent + charge <= self.bytes;
        if is_covered {
            *spent += charge;
        }
        is_covered
    }

    /// Counts a message that is no longer kept. Returns the credit to send back, if a batch of it is due.
    #[inline(always)]
    pub fn refund(&mut self, sender: usize, len: usize) -> Option<usize> {
        // Another job may be of any size, so its credit is returned in the batches of the largest.
        let batch = if sender < self.ranks { self.bytes } else { LEAST_BYTES } / 4;
        let owed = &mut self.peers.entry(sender).owed;
        *owed += len + self.limits.charge_bytes;
        (*owed >= batch).then(|| std::mem::take(owed))
    }

    pub fn regain(&mut self, peer: usize, bytes: usize) {
        self.peers.entry(peer).spent -= bytes;
    }
}
