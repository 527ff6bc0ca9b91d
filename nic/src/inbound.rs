//! The receiving side of an endpoint: the rings that senders have announced.

use crate::bell::Sleeper;
use crate::fabric::Fabric;
use crate::layout::Lane;
use crate::ring::{self, POOLED, Reader};
use std::sync::Arc;
use std::sync::atomic::{Ordering::*, fence};

/// The receiving side of an endpoint. Its table of inlets grows as senders first use their rings.
pub struct Inbound {
    inlets: Vec<Inlet>,
    fabric: Arc<Fabric>,
    endpoint: usize,
}

/// The ring from one sender on one lane.
pub struct Inlet {
    reader: Reader,
    /// What `peek` last found; at first, a value that no header has.
    header: u64,
    sender: usize,
    lane: Lane,
    receiver: usize,
    fabric: Arc<Fabric>,
}

impl Inbound {
    /// # Safety
    /// No other may ever be made for this endpoint.
    pub(crate) unsafe fn new(fabric: &Arc<Fabric>, endpoint: usize) -> Self {
        Self { inlets: Vec::new(), fabric: fabric.clone(), endpoint }
    }

    /// Every ring announced so far, always in the same order.
    #[inline]
    pub fn inlets(&mut self) -> &mut [Inlet] {
        while let Some(entry) = self.fabric.arrivals(self.endpoint).get(self.inlets.len()) {
            match entry.load(Acquire) {
                0 => break,
                entry => self.admit(entry as usize - 1),
            }
        }
        &mut self.inlets
    }

    #[cold]
    fn admit(&mut self, inlet: usize) {
        let (fabric, receiver) = (self.fabric.clone(), self.endpoint);
        let endpoints = fabric.geometry().endpoints;
        // SAFETY: the inlet keeps the fabric alive; a ring is announced once, and to this one reader.
        let reader = Reader::new(unsafe { fabric.ring(receiver, inlet) }, 0);
        let (sender, lane) = (inlet % endpoints, Lane::ALL[inlet / endpoints]);
        self.inlets.push(Inlet { reader, header: u64::MAX, sender, lane, receiver, fabric });
    }

    /// The wrapping sum of the bytes ever consumed.
    pub fn position(&self) -> u64 {
        self.inlets.iter().fold(0, |sum, inlet| sum.wrapping_add(inlet.reader.position()))
    }
}

impl Inlet {
    /// The endpoint that writes this ring.
    #[inline]
    pub fn sender(&self) -> usize {
        self.sender
    }

    /// The lane that it belongs to.
    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// The bytes ever consumed from this ring, wrapping.
    #[inline]
    pub fn position(&self) -> u64 {
        self.reader.position()
    }

    /// The tag of the next record, if it has arrived.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u64> {
        self.header = self.reader.peek()?;
        Some(ring::tag_of(self.header))
    }

    /// Whether the record that `peek` found lies in the sender's pool. If so, only `take` can read it.
    #[inline]
    pub fn is_pooled(&self) -> bool {
        self.header & POOLED != 0
    }

    /// Consumes the record that `peek` found, and those right behind it with the same tag and length, for as
    /// long as `visit` returns true, up to a bound. Returns how many.
    #[inline(always)]
    pub fn take_run(&mut self, visit: impl FnMut(&[u8]) -> bool) -> usize {
        self.reader.consume(self.header, visit)
    }

    /// Consumes the record that `peek` found. Its payload is aligned to a word.
    #[inline]
    pub fn take(&mut self, mut visit: impl FnMut(&[u8])) {
        let Self { reader, header, fabric, sender, lane, .. } = self;
        let pooled = *header & POOLED != 0;
        reader.consume(*header, |mut payload| {
            let mut busy = None;
            if pooled {
                let [slot, len] = bytemuck::pod_read_unaligned::<[u32; 2]>(payload).map(|n| n as usize);
                busy = Some(&fabric.station(*sender).slots[*lane as usize][slot]);
                // SAFETY: the sender filled the slot before it wrote the record, and leaves it alone until we
                // clear its flag below.
                payload = unsafe { fabric.pool_slot(fabric.inlet(*sender, *lane), slot, len).as_ref() };
            }
            visit(payload);
            if let Some(busy) = busy {
                busy.store(false, Release);
            }
            false
        });
        if pooled {
            self.relieve_sender();
        }
    }

    /// Gives consumed room back to the sender, in batches. Call it after consuming, and after a `peek` that
    /// moved [`Self::position`].
    #[inline]
    pub fn return_credit(&mut self) {
        if self.reader.return_credit() {
            self.relieve_sender();
        }
    }

    /// A starved sender sets the flag, fences, and looks for room again. We made room,
    /// fence, and look at the flag. So one of us sees the other.
    fn relieve_sender(&self) {
        fence(SeqCst);
        let starved = &self.fabric.link(self.receiver, self.fabric.inlet(self.sender, self.lane)).starved;
        if starved.load(Relaxed) {
            starved.store(false, SeqCst);
            fence(SeqCst);
            let bell = self.fabric.bell(self.sender);
            match self.lane {
                Lane::Handlers => bell.ring(),
                Lane::Program | Lane::Threads => bell.wake(Sleeper::Program),
            }
        }
    }
}
