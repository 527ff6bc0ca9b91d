//! The sending side of one lane: a ring to each endpoint, and a pool for long payloads.
//!
//! The ring to an endpoint on another island is read by this endpoint's own network, which also takes long payloads.

use crate::bell::Bell;
use crate::cache::{Chooser, Copier, copy_short};
use crate::doorbell::{Doorbell, Knockers};
use crate::fabric::Fabric;
use crate::layout::{Lane, POOL_SLOTS, SLOT_BYTES};
use crate::ring::{self, LONG, Writer};
use crate::status::Status;
use crate::tcp::{Body, Network};
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*, fence};

/// The sending side of one lane. One thread uses it at a time.
pub struct Outbound {
    outlets: Box<[Outlet]>,
    /// For each ring: whether its reader has been told of it.
    announced: Box<[Cell<bool>]>,
    network: Option<Arc<Network>>,
    /// The fabric's, kept here to save the fast path two loads.
    status: NonNull<Status>,
    fabric: Arc<Fabric>,
    endpoint: usize,
    lane: Lane,
    /// The endpoint that each pool slot last went to.
    holders: [Cell<usize>; POOL_SLOTS],
    next_slot: Cell<usize>,
    chooser: Chooser,
}

/// The ring to one endpoint.
#[repr(align(64))]
pub struct Outlet {
    writer: Writer,
    bell: NonNull<Bell>,
    knockers: Option<NonNull<Knockers>>,
}

// SAFETY: its pointers, and its outlets', lead into the fabric, which it keeps alive.
unsafe impl Send for Outbound {}

impl Outlet {
    /// Queues `head`, padding to a whole word, and `body` as one record, if the room already known allows.
    /// The tag must be non-zero and fit [`crate::TAG_BITS`].
    ///
    /// This is the fast path. Its budget: no lock, allocation, fence or read-modify-write, and no system
    /// call unless the receiver sleeps.
    #[inline(always)]
    pub fn push(&self, tag: u64, head: &[u8], body: &[u8]) -> bool {
        let body_at = head.len().next_multiple_of(8);
        let len = body_at + body.len();
        len <= ring::MAX_PAYLOAD
            && self.write(
                ring::header(tag, len),
                len,
                #[inline(always)]
                |payload| {
                    payload[..head.len()].copy_from_slice(head);
                    copy_short(&mut payload[body_at..], body);
                },
            )
    }

    #[inline(always)]
    fn write(&self, header: u64, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        // SAFETY: the `Outbound` that lent out this outlet keeps the fabric mapped.
        let bell = unsafe { self.bell.as_ref() };
        let written = self.writer.push(header, len, fill);
        if written && bell.is_armed() {
            self.ring();
        }
        written
    }

    #[cold]
    #[inline(never)]
    fn ring(&self) {
        // SAFETY: the `Outbound` that lent out this outlet keeps the fabric alive.
        unsafe { Doorbell { bell: self.bell.as_ref(), knockers: self.knockers.map(|them| them.as_ref()) } }
            .ring();
    }

    /// Makes `push` fail until the next [`Outbound::make_room`].
    pub fn close(&self) {
        self.writer.close();
    }
}

impl Outbound {
    /// # Safety
    /// No other may ever be made for this endpoint and lane.
    pub(crate) unsafe fn new(
        fabric: &Arc<Fabric>,
        endpoint: usize,
        lane: Lane,
        network: Option<Arc<Network>>,
    ) -> Self {
        let outlet = |to| {
            let reader = if fabric.island.has(to) { fabric.bell(to) } else { fabric.departures(endpoint) };
            Outlet {
                // SAFETY: we keep the fabric alive, and the caller makes us the only writer.
                writer: Writer::new(unsafe { fabric.ring(to, fabric.inlet(endpoint, lane)) }, 0),
                bell: reader.bell.into(),
                knockers: reader.knockers.map(NonNull::from),
            }
        };
        let outlets = (0..fabric.geometry().endpoints).map(outlet).collect();
        let (holders, next_slot, chooser) = Default::default();
        Self {
            outlets,
            announced: vec![Cell::new(false); fabric.geometry().endpoints].into(),
            network,
            status: fabric.status().into(),
            fabric: fabric.clone(),
            endpoint,
            lane,
            holders,
            next_slot,
            chooser,
        }
    }

    /// The state of the job.
    #[inline(always)]
    pub fn status(&self) -> &Status {
        // SAFETY: we keep the fabric mapped.
        unsafe { self.status.as_ref() }
    }

    /// The longest payload that `make_room` takes.
    pub fn max_inline_bytes(&self) -> usize {
        self.fabric.geometry().max_inline_bytes()
    }

    /// The ring to `to`, if there is such an endpoint.
    #[inline(always)]
    pub fn outlet(&self, to: usize) -> Option<&Outlet> {
        self.outlets.get(to)
    }

    /// Looks for room for a payload of `len` bytes, at most [`Self::max_inline_bytes`]. If there is
    /// none, this endpoint's bell rings when there may be.
    pub fn make_room(&self, to: usize, len: usize) -> bool {
        let outlet = &self.outlets[to];
        if !self.announced[to].replace(true) {
            self.announce(to);
        }
        let before = outlet.writer.position();
        let room = outlet.writer.make_room(len) || (self.starve(to) && outlet.writer.make_room(len));
        if outlet.writer.position() != before {
            outlet.ring();
        }
        room
    }

    #[cold]
    fn announce(&self, to: usize) {
        if let Some(network) = self.network_to(to) {
            return network.open(to, self.lane);
        }
        let entry = self.fabric.station(to).arrivals.fetch_add(1, Relaxed) as usize;
        self.fabric.arrivals(to)[entry].store(self.inlet() as u32 + 1, Release);
    }

    #[inline]
    fn network_to(&self, to: usize) -> Option<&Network> {
        self.network.as_deref().filter(|_| !self.fabric.island.has(to))
    }

    /// [`Self::push_piece`] from a slice, which a socket can take with no copy on the way.
    pub fn push_slice(&self, to: usize, tag: u64, head: &[u8], body: &[u8]) -> Option<usize> {
        match self.network_to(to).filter(|_| head.len() + body.len() > self.max_inline_bytes()) {
            Some(network) => network.push_long(to, self.lane, tag, head, Body::Slice(body)),
            None => self.push_piece(to, tag, head, body.len(), |piece, copier| {
                copier.copy(piece, &body[..piece.len()])
            }),
        }
    }

    /// Queues a record of `head`, a whole number of words, and as many bytes of a body as can go now: all of
    /// `body_len`, or whole words. `fill` writes those bytes, and must not use this lane. Returns how
    /// many they were, or `None` as `make_room` would.
    pub fn push_piece(
        &self,
        to: usize,
        tag: u64,
        head: &[u8],
        body_len: usize,
        mut fill: impl FnMut(&mut [u8], Copier),
    ) -> Option<usize> {
        let inline = self.max_inline_bytes();
        let long = head.len() + body_len > inline;
        if let Some(network) = self.network_to(to).filter(|_| long) {
            let body = Body::Copied(body_len, &mut |piece| fill(piece, Copier::Cached));
            return network.push_long(to, self.lane, tag, head, body);
        }
        let mut fill = |payload: &mut [u8]| {
            let (start, rest) = payload.split_at_mut(head.len());
            start.copy_from_slice(head);
            self.chooser.fill(rest, &mut fill);
        };
        let mut slot = if long { self.free_slot() } else { None };
        // A slot that this receiver holds is worth waiting for. Slots that others hold must not delay it.
        if long && slot.is_none() && self.holders.iter().any(|holder| holder.get() == to) {
            slot = Some(self.starve(to).then(|| self.free_slot())??);
        }
        let Some(slot) = slot else {
            let len = inline.min(head.len() + body_len);
            let written =
                self.make_room(to, len) && self.outlets[to].write(ring::header(tag, len), len, fill);
            return written.then(|| len - head.len());
        };
        if !self.make_room(to, 8) {
            return None;
        }
        let taken = body_len.min(SLOT_BYTES - 64);
        let len = head.len() + taken;
        self.slots()[slot].store(true, Relaxed);
        self.holders[slot].set(to);
        self.next_slot.set(slot + 1);
        // SAFETY: the slot's flag was clear, and we read it with acquire, so its last reader is done with it.
        fill(unsafe { self.fabric.pool_slot(self.inlet(), slot, len).as_mut() });
        let place = [slot as u32, len as u32];
        let header = ring::header(tag, 8) | LONG;
        let written = self.outlets[to].write(header, 8, |to| to.copy_from_slice(bytemuck::bytes_of(&place)));
        assert!(written, "room was just made");
        Some(taken)
    }

    /// The wrapping sum of the bytes ever queued. It equals the readers' sum once all are consumed.
    pub fn position(&self) -> u64 {
        self.outlets.iter().fold(0, |sum, outlet| sum.wrapping_add(outlet.writer.position()))
    }

    /// Whether the reader of the ring to `to` has yet to consume something.
    pub fn has_unread(&self, to: usize) -> bool {
        self.announced[to].get()
            && self.fabric.link(to, self.inlet()).consumed.load(Relaxed) != self.outlets[to].writer.position()
    }

    fn inlet(&self) -> usize {
        self.fabric.inlet(self.endpoint, self.lane)
    }

    fn slots(&self) -> &[CachePadded<AtomicBool>; POOL_SLOTS] {
        &self.fabric.station(self.endpoint).slots[self.lane as usize]
    }

    fn free_slot(&self) -> Option<usize> {
        (0..POOL_SLOTS)
            .map(|i| (self.next_slot.get() + i) % POOL_SLOTS)
            .find(|&i| !self.slots()[i].load(Acquire))
    }

    /// Asks `to` to ring when it frees room. If it had not been asked yet, the caller must look once more.
    fn starve(&self, to: usize) -> bool {
        let starved = &self.fabric.link(to, self.inlet()).starved;
        let news = !starved.load(Relaxed);
        if news {
            starved.store(true, Relaxed);
            fence(SeqCst);
        }
        news
    }
}
