//! The credit that bounds the eager messages that a rank must keep.

use crate::MAX_RANKS;

/// All of a job's ranks together can make one rank keep this much for each protocol.
const JOB_BYTES: usize = 16 << 20;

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
        self.credit_bytes.min(JOB_BYTES / ranks)
    }
}

#[derive(Clone, Copy)]
struct Peer {
    /// The credit that we have spent there, and the credit that we have yet to return.
    spent: usize,
    owed: usize,
    /// How much is returned at once.
    batch: usize,
}

pub struct Credit {
    bytes: usize,
    limits: Limits,
    peers: Vec<Peer>,
}

impl Credit {
    pub fn new(ranks: usize, limits: Limits) -> Self {
        let bytes = limits.credit(ranks);
        let limits = Limits { eager_bytes: limits.eager_bytes.min(bytes / 2), ..limits };
        Self { bytes, limits, peers: vec![Peer { spent: 0, owed: 0, batch: bytes / 4 }; ranks] }
    }

    /// Another job may be of any size, so its credit is returned in the batches of the largest.
    pub fn set_peers(&mut self, peers: usize) {
        self.peers.resize(peers, Peer { spent: 0, owed: 0, batch: JOB_BYTES / MAX_RANKS / 4 });
    }

    #[inline(always)]
    pub fn spend(&mut self, to: usize, len: usize) -> bool {
        let (spent, charge) = (&mut self.peers[to].spent, len + self.limits.charge_bytes);
        let is_covered = len <= self.limits.eager_bytes && *spent + charge <= self.bytes;
        if is_covered {
            *spent += charge;
        }
        is_covered
    }

    /// Counts a message that is no longer kept. Returns the credit to send back, if a batch of it is due.
    #[inline(always)]
    pub fn refund(&mut self, sender: usize, len: usize) -> Option<usize> {
        let Peer { owed, batch, .. } = &mut self.peers[sender];
        *owed += len + self.limits.charge_bytes;
        (owed >= batch).then(|| std::mem::take(owed))
    }

    pub fn regain(&mut self, peer: usize, bytes: usize) {
        self.peers[peer].spent -= bytes;
    }
}
