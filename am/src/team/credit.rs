//! What collectives send, and the credit that bounds how much of it a rank must keep.
//!
//! A message that its peer's credit covers is sent at once, and is kept if its receive has not started. For any
//! other only an envelope travels, and the data follows when the receive answers.

use crate::Result;
use crate::progress::outbox::Outbox;
use crate::progress::record::{Kind, Payload, Tag};

/// What keeping a message costs, beyond its data.
const MESSAGE_CHARGE: usize = 512;

/// A record's target. Its payload starts with the collective's key in two words, its signature and the message's length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// A piece of a message that spent credit.
    Eager,
    Envelope,
    /// The answer to an envelope.
    Go,
    /// A piece of a message that was asked for.
    Granted,
    /// Returns as much credit as its length says.
    Credit,
}

impl Part {
    pub fn of(tag: Tag) -> Self {
        [Self::Eager, Self::Envelope, Self::Go, Self::Granted, Self::Credit][tag.target() as usize]
    }

    pub fn tag(self) -> Tag {
        Tag::new(Kind::Collective, self as u32, 0)
    }
}

/// This rank's dealings with each peer, for all its collectives.
pub struct Ledger {
    /// Credit that we have spent there, and credit that we have yet to return.
    pub spent: Vec<usize>,
    owed: Vec<usize>,
    ranks: usize,
    credit: usize,
}

/// All of a job's ranks together can make one keep 16 MiB.
#[inline]
fn credit(ranks: usize) -> usize {
    ((16 << 20) / ranks).min(256 << 10)
}

impl Ledger {
    pub fn new(ranks: usize) -> Self {
        Self { spent: vec![0; ranks], owed: vec![0; ranks], ranks, credit: credit(ranks) }
    }

    pub fn grow(&mut self, peers: usize) {
        self.spent.resize(peers, 0);
        self.owed.resize(peers, 0);
    }

    pub fn spend(&mut self, peer: usize, bytes: usize) -> bool {
        let covered = bytes <= self.credit / 2 && self.spent[peer] + bytes + MESSAGE_CHARGE <= self.credit;
        self.spent[peer] += if covered { bytes + MESSAGE_CHARGE } else { 0 };
        covered
    }

    pub fn refund(&mut self, peer: usize, bytes: usize, outbox: &mut Outbox) -> Result<()> {
        self.owed[peer] += bytes + MESSAGE_CHARGE;
        // Another job may be of any size, and so may its credit.
        if self.owed[peer]
            < if peer < self.ranks { self.credit } else { credit(amlink_nic::MAX_ENDPOINTS) } / 4
        {
            return Ok(());
        }
        outbox.send(
            peer,
            Part::Credit.tag(),
            Payload::words(&[0, 0, 0, std::mem::take(&mut self.owed[peer]) as u64]),
        )
    }
}
