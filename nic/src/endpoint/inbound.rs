//! The receiving side of an endpoint: the list of the queues that may have records.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Endpoint;
use crate::net::Ended;
use crate::queue::consumer::RingConsumer;
use crate::queue::inbox::Inbox;
use crate::queue::receive::Source;
use crate::queue::shared::{Entry, SharedConsumer};
use crate::{Lane, ReceiveQueue};

/// The receiving side of an endpoint. What a step polls follows use: the rings that senders have open, the shared queues if they
/// have entries, and the inboxes that the network has filled.
pub struct Inbound {
    /// The shared queue of each lane, and then the open rings.
    near: Vec<ReceiveQueue>,
    far: Vec<ReceiveQueue>,
    /// The sum of the shared queues' tails when all three were last found empty.
    emptied_at: u64,
    /// The bytes that were consumed from rings which have since been closed.
    closed_bytes: u64,
    endpoint: Arc<Endpoint>,
}

const LANES: usize = Lane::ALL.len();
const MANY_QUEUES: usize = 64;

impl Inbound {
    /// # Safety
    /// No other may ever be made for this endpoint.
    pub(super) unsafe fn new(endpoint: &Arc<Endpoint>) -> Self {
        let shared = |lane| {
            // SAFETY: the caller's promise.
            let consumer = unsafe { SharedConsumer::new(&endpoint.shm, endpoint.id, lane) };
            ReceiveQueue::new(endpoint.id, lane, Source::Inbox(Inbox::default(), Some(consumer.into())))
        };
        let (near, endpoint) = (Lane::ALL.map(shared).into(), endpoint.clone());
        Self { near, far: Vec::new(), emptied_at: 0, closed_bytes: 0, endpoint }
    }

    /// The endpoint that it belongs to.
    #[inline(always)]
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Every receive queue that may have a record.
    #[inline(always)]
    pub fn receive_queues(&mut self) -> impl Iterator<Item = &mut ReceiveQueue> {
        let tails =
            self.endpoint.state().tails.iter().fold(0, |sum, tail| tail.load(Relaxed).wrapping_add(sum));
        let first = if tails == self.emptied_at { LANES } else { self.read_changes() };
        if self.near.len() > MANY_QUEUES {
            self.prefetch();
        }
        self.near[first..].iter_mut().chain(&mut self.far)
    }

    /// Each ring lies on pages of its own. Asking for all their next lines at once lets the cache and TLB misses overlap.
    #[inline(never)]
    fn prefetch(&self) {
        self.near.iter().for_each(ReceiveQueue::prefetch);
    }

    /// Opens and closes the rings that the shared queues say to. Returns the first queue that need be polled.
    #[inline(never)]
    fn read_changes(&mut self) -> usize {
        let (mut heads, mut is_empty) = (0u64, true);
        for lane in Lane::ALL {
            let tail = self.endpoint.state().tails[lane as usize].load(Relaxed);
            loop {
                // A change must wait until the records before it have run.
                let (inbox, shared) = self.near[lane as usize].shared();
                match (inbox.is_empty() && shared.position() != tail).then(|| shared.take_change()).flatten()
                {
                    Some(change) => self.change(lane, change),
                    None => {
                        (heads, is_empty) =
                            (heads.wrapping_add(shared.position()), is_empty && inbox.is_empty());
                        break;
                    }
                }
            }
            is_empty &= self.near[lane as usize].shared().1.position() == tail;
        }
        if is_empty {
            self.emptied_at = heads;
        }
        if is_empty { LANES } else { 0 }
    }

    #[cold]
    fn change(&mut self, lane: Lane, (entry, sender): (Entry, usize)) {
        self.near[lane as usize].return_credit();
        if let Entry::Open(number) = entry {
            // SAFETY: a sender writes one such entry for each opening, and to this one reader.
            let ring = unsafe { RingConsumer::new(&self.endpoint.shm, sender, lane, number) };
            return self.near.push(ReceiveQueue::new(sender, lane, Source::Ring(ring)));
        }
        let place =
            self.near[LANES..].iter().position(|queue| (queue.sender(), queue.lane()) == (sender, lane));
        let mut ring = self.near.swap_remove(LANES + place.expect("only an open ring is closed"));
        assert!(ring.peek().is_none(), "a ring is closed only when it is empty");
        self.closed_bytes = self.closed_bytes.wrapping_add(ring.position());
    }

    /// Runs [`Network::exchange`](crate::net::Network::exchange), if there is a network.
    #[inline]
    pub fn exchange(&mut self) -> bool {
        self.endpoint.network().is_some_and(|network| network.exchange(&mut self.far))
    }

    /// Runs [`Network::answer`](crate::net::Network::answer), if there is a network.
    #[inline]
    pub fn answer(&mut self) -> bool {
        self.endpoint.network().is_some_and(|network| network.answer(&mut self.far))
    }

    /// Forgets one peer of another job whose connection has ended and whose records have all been consumed, and returns it.
    #[inline]
    pub fn take_ended(&mut self) -> Option<Ended> {
        let network = self.endpoint.has_remote_peers().then(|| self.endpoint.network())??;
        network.take_ended(&mut self.far).inspect(|_| _ = self.endpoint.remote_peers.fetch_sub(1, Relaxed))
    }

    /// Runs [`Network::close`](crate::net::Network::close), if there is a network.
    pub fn close(&mut self) {
        self.endpoint.network().iter().for_each(|network| network.close(&mut self.far));
    }

    /// The wrapping sum of the bytes ever consumed from this node's endpoints.
    pub fn position(&self) -> u64 {
        self.near.iter().fold(self.closed_bytes, |sum, queue| sum.wrapping_add(queue.position()))
    }
}
