//! The receiving side of an endpoint: the rings that senders have announced, and what the network has brought.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Endpoint;
use crate::net::Ended;
use crate::queue::consumer::RingConsumer;
use crate::{Lane, ReceiveQueue};

/// The receiving side of an endpoint. Its table of receive queues grows as senders first use their lanes.
pub struct Inbound {
    receive_queues: Vec<ReceiveQueue>,
    /// The receive queues that are rings.
    rings: usize,
    endpoint: Arc<Endpoint>,
}

impl Inbound {
    /// # Safety
    /// No other may ever be made for this endpoint.
    pub(super) unsafe fn new(endpoint: &Arc<Endpoint>) -> Self {
        Self { receive_queues: Vec::new(), rings: 0, endpoint: endpoint.clone() }
    }

    /// The endpoint that it belongs to.
    #[inline(always)]
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Every receive queue in use so far, always in the same order.
    #[inline]
    pub fn receive_queues(&mut self) -> &mut [ReceiveQueue] {
        while let Some(entry) = self.endpoint.arrivals().get(self.rings) {
            match entry.load(Acquire) {
                0 => break,
                entry => self.admit(entry as usize - 1),
            }
        }
        &mut self.receive_queues
    }

    #[cold]
    fn admit(&mut self, queue_index: usize) {
        let (shm, members) = (&self.endpoint.shm, self.endpoint.shm.node.members());
        let (sender, lane) = (members[queue_index % members.len()], Lane::ALL[queue_index / members.len()]);
        // SAFETY: a ring is announced once, and to this one reader.
        let ring = unsafe { RingConsumer::new(shm, sender, lane, shm.ring(sender, lane, self.endpoint.id)) };
        self.receive_queues.push(ReceiveQueue::new(sender, lane, Some(ring)));
        self.rings += 1;
    }

    /// Runs [`Network::exchange`](crate::net::Network::exchange), if there is a network.
    #[inline]
    pub fn exchange(&mut self) -> bool {
        self.endpoint.network().is_some_and(|network| network.exchange(&mut self.receive_queues))
    }

    /// Runs [`Network::answer`](crate::net::Network::answer), if there is a network.
    #[inline]
    pub fn answer(&mut self) -> bool {
        self.endpoint.network().is_some_and(|network| network.answer(&mut self.receive_queues))
    }

    /// Forgets one peer of another job whose connection has ended and whose records have all been consumed, and returns it.
    #[inline]
    pub fn take_ended(&mut self) -> Option<Ended> {
        let network = self.endpoint.has_remote_peers().then(|| self.endpoint.network())??;
        network
            .take_ended(&mut self.receive_queues)
            .inspect(|_| _ = self.endpoint.remote_peers.fetch_sub(1, Relaxed))
    }

    /// Runs [`Network::close`](crate::net::Network::close), if there is a network.
    pub fn close(&mut self) {
        self.endpoint.network().iter().for_each(|network| network.close(&mut self.receive_queues));
    }

    /// The wrapping sum of the bytes ever consumed from the job's own endpoints.
    pub fn position(&self) -> u64 {
        let own =
            self.receive_queues.iter().filter(|queue| queue.sender() < self.endpoint.shm.node.endpoints());
        own.fold(0, |sum, queue| sum.wrapping_add(queue.position()))
    }
}
