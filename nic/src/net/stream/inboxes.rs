//! The receive queues that a network fills. A peer's lane has one only while it has records, so a step polls no idle peer.

use crate::queue::inbox::Inbox;
use crate::queue::receive::Source;
use crate::{Lane, ReceiveQueue};

/// The most empty inboxes that are kept for their buffers.
const MOST_SPARE: usize = 32;

#[derive(Default)]
pub struct Inboxes {
    /// For each receive queue, its peer's place in the connection table.
    pub owners: Vec<usize>,
    spare: Vec<Inbox>,
}

impl Inboxes {
    /// Adds a queue for the peer at `place`, and returns its index.
    pub fn add(&mut self, queues: &mut Vec<ReceiveQueue>, place: usize, sender: usize, lane: Lane) -> u32 {
        queues.push(ReceiveQueue::new(
            sender,
            lane,
            Source::Inbox(self.spare.pop().unwrap_or_default(), None),
        ));
        self.owners.push(place);
        queues.len() as u32 - 1
    }

    /// Removes a queue. The last one takes its index.
    pub fn remove(&mut self, queues: &mut Vec<ReceiveQueue>, index: usize) {
        let mut inbox = std::mem::take(queues.swap_remove(index).inbox());
        inbox.take_consumed();
        self.owners.swap_remove(index);
        self.spare.extend((self.spare.len() < MOST_SPARE && inbox.is_empty()).then_some(inbox));
    }

    pub fn free_spare(&mut self) {
        self.spare.clear();
    }
}
