//! The receiving side of an endpoint: the rings that senders have announced, and what the network has brought.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Endpoint;
use crate::net::Ended;
use crate::queue::consumer::Tap;
use crate::{Inlet, Lane};

/// The receiving side of an endpoint. Its table of inlets grows as senders first use their lanes.
pub struct Inbound {
    inlets: Vec<Inlet>,
    /// The inlets that are rings.
    rings: usize,
    endpoint: Arc<Endpoint>,
}

impl Inbound {
    /// # Safety
    /// No other may ever be made for this endpoint.
    pub(super) unsafe fn new(endpoint: &Arc<Endpoint>) -> Self {
        Self { inlets: Vec::new(), rings: 0, endpoint: endpoint.clone() }
    }

    /// Every inlet in use so far, always in the same order.
    #[inline]
    pub fn inlets(&mut self) -> &mut [Inlet] {
        while let Some(entry) = self.endpoint.fabric.arrivals(self.endpoint.id).get(self.rings) {
            match entry.load(Acquire) {
                0 => break,
                entry => self.admit(entry as usize - 1),
            }
        }
        &mut self.inlets
    }

    #[cold]
    fn admit(&mut self, inlet: usize) {
        let (fabric, members) = (&self.endpoint.fabric, self.endpoint.fabric.island.members());
        let (sender, lane) = (members[inlet % members.len()], Lane::ALL[inlet / members.len()]);
        // SAFETY: a ring is announced once, and to this one reader.
        let ring = unsafe { Tap::new(fabric, sender, lane, fabric.ring(sender, lane, self.endpoint.id)) };
        self.inlets.push(Inlet::new(sender, lane, Some(ring)));
        self.rings += 1;
    }

    /// Runs [`Network::exchange`](crate::net::Network::exchange), if there is a network.
    #[inline]
    pub fn exchange(&mut self) -> bool {
        self.endpoint.network().is_some_and(|network| network.exchange(&mut self.inlets))
    }

    /// Runs [`Network::answer`](crate::net::Network::answer), if there is a network.
    #[inline]
    pub fn answer(&mut self) -> bool {
        self.endpoint.network().is_some_and(|network| network.answer(&mut self.inlets))
    }

    /// Forgets one peer of another job whose connection has ended and whose records have all been consumed, and returns it.
    #[inline]
    pub fn take_ended(&mut self) -> Option<Ended> {
        let network = self.endpoint.has_remote_peers().then(|| self.endpoint.network())??;
        network.take_ended(&mut self.inlets).inspect(|_| _ = self.endpoint.remote_peers.fetch_sub(1, Relaxed))
    }

    /// Runs [`Network::close`](crate::net::Network::close), if there is a network.
    pub fn close(&mut self) {
        self.endpoint.network().iter().for_each(|network| network.close(&mut self.inlets));
    }

    /// The wrapping sum of the bytes ever consumed from the job's own endpoints.
    pub fn position(&self) -> u64 {
        let own = self.inlets.iter().filter(|inlet| inlet.sender() < self.endpoint.fabric.island.endpoints());
        own.fold(0, |sum, inlet| sum.wrapping_add(inlet.position()))
    }
}
