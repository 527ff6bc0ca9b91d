//! The receiving side of an endpoint: the rings that senders have announced, and what sockets have brought.

use crate::fabric::Fabric;
use crate::layout::Lane;
use crate::ring::{self, LONG};
use crate::tap::Tap;
use crate::tcp::{Inbox, Network};
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

/// The receiving side of an endpoint. Its table of inlets grows as senders first use their lanes.
pub struct Inbound {
    inlets: Vec<Inlet>,
    /// The inlets that are rings.
    rings: usize,
    fabric: Arc<Fabric>,
    endpoint: usize,
    network: Option<Arc<Network>>,
}

/// The records from one sender on one lane.
pub struct Inlet {
    source: Source,
    /// What `peek` last found; at first, a value that no header has.
    header: u64,
    taken: [u64; 2],
    sender: usize,
    lane: Lane,
}

enum Source {
    Ring(Tap),
    Socket(Inbox),
}

impl Inbound {
    /// # Safety
    /// No other may ever be made for this endpoint.
    pub(crate) unsafe fn new(fabric: &Arc<Fabric>, endpoint: usize, network: Option<Arc<Network>>) -> Self {
        Self { inlets: Vec::new(), rings: 0, fabric: fabric.clone(), endpoint, network }
    }

    /// Every inlet in use so far, always in the same order.
    #[inline]
    pub fn inlets(&mut self) -> &mut [Inlet] {
        while let Some(entry) = self.fabric.arrivals(self.endpoint).get(self.rings) {
            match entry.load(Acquire) {
                0 => break,
                entry => self.admit(entry as usize - 1),
            }
        }
        &mut self.inlets
    }

    #[cold]
    fn admit(&mut self, inlet: usize) {
        let endpoints = self.fabric.geometry().endpoints;
        let (sender, lane) = (inlet % endpoints, Lane::ALL[inlet / endpoints]);
        // SAFETY: a ring is announced once, and to this one reader.
        let source = Source::Ring(unsafe { Tap::new(&self.fabric, sender, lane, self.endpoint) });
        self.inlets.push(Inlet { source, header: u64::MAX, taken: [0; 2], sender, lane });
        self.rings += 1;
    }

    /// Sends what has been queued for other islands, and takes in a bounded amount of what they have sent. True if
    /// anything moved.
    #[inline]
    pub fn exchange(&mut self) -> bool {
        self.network.as_ref().is_some_and(|network| network.exchange(&mut self.inlets))
    }

    /// After consuming: sends other islands what handlers have queued, and their credit.
    #[inline]
    pub fn answer(&mut self) -> bool {
        self.network.as_ref().is_some_and(|network| network.answer(&mut self.inlets))
    }

    /// Ends the connections, once all that was sent on them has arrived. If the job has failed, it waits only briefly.
    pub fn close(&mut self) {
        self.network.iter().for_each(|network| network.close(&mut self.inlets));
    }

    /// The wrapping sum of the bytes ever consumed.
    pub fn position(&self) -> u64 {
        self.inlets.iter().fold(0, |sum, inlet| sum.wrapping_add(inlet.position()))
    }
}

impl Inlet {
    pub(crate) fn of_socket(sender: usize, lane: Lane) -> Self {
        Self { source: Source::Socket(Inbox::default()), header: u64::MAX, taken: [0; 2], sender, lane }
    }

    pub(crate) fn inbox(&mut self) -> &mut Inbox {
        match &mut self.source {
            Source::Socket(inbox) => inbox,
            Source::Ring(_) => unreachable!("a network knows only its own inlets"),
        }
    }

    /// The endpoint that sends here.
    #[inline]
    pub fn sender(&self) -> usize {
        self.sender
    }

    /// The lane that it belongs to.
    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// The bytes ever consumed, wrapping.
    #[inline]
    pub fn position(&self) -> u64 {
        match &self.source {
            Source::Ring(tap) => tap.reader.position(),
            Source::Socket(inbox) => inbox.position(),
        }
    }

    /// The tag of the next record, if it has arrived.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u64> {
        self.header = match &mut self.source {
            Source::Ring(tap) => tap.reader.peek(),
            Source::Socket(inbox) => inbox.peek(),
        }?;
        Some(ring::tag_of(self.header))
    }

    /// The records taken so far, and the bytes of their payloads.
    pub fn taken(&self) -> [u64; 2] {
        self.taken
    }

    /// Whether the record that `peek` found was too long for a ring. If so, only `take` can read it.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.header & LONG != 0
    }

    /// Consumes the record that `peek` found, and those right behind it with the same tag and length, for as
    /// long as `visit` returns true, up to a bound. Returns how many.
    #[inline(always)]
    pub fn take_run(&mut self, visit: impl FnMut(&[u8]) -> bool) -> usize {
        let count = match &mut self.source {
            Source::Ring(tap) => tap.reader.consume(self.header, visit),
            Source::Socket(inbox) => inbox.take_run(self.header, visit),
        };
        self.taken =
            [self.taken[0] + count as u64, self.taken[1] + (count * ring::len_of(self.header)) as u64];
        count
    }

    /// Consumes the record that `peek` found. Its payload is aligned to a word.
    #[inline]
    pub fn take(&mut self, mut visit: impl FnMut(&[u8])) {
        let mut visit = |payload: &[u8]| {
            self.taken = [self.taken[0] + 1, self.taken[1] + payload.len() as u64];
            visit(payload);
        };
        match &mut self.source {
            Source::Ring(tap) => tap.take(self.header, visit),
            Source::Socket(inbox) => visit(inbox.take()),
        }
    }

    /// Gives consumed room back to the sender, in batches. Call it after consuming, and after a `peek` that
    /// moved [`Self::position`].
    #[inline]
    pub fn return_credit(&mut self) {
        if let Source::Ring(tap) = &mut self.source {
            tap.return_credit();
        }
    }
}
