//! The sending side of one lane: a ring to each endpoint, and a pool for long payloads.
//!
//! The ring to an endpoint on another node, or to a process of another job, is private. This endpoint's own network reads
//! it, and also takes long payloads.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, fence};

use crossbeam_utils::CachePadded;

use super::Endpoint;
use crate::bell::Bell;
use crate::cache::{Chooser, Copier, copy_short};
use crate::net::{Body, Network};
use crate::node::doorbell::WakeDescriptors;
use crate::node::layout::{POOL_SLOTS, SLOT_BYTES};
use crate::node::ring_memory::RingMemory;
use crate::queue::consumer::RingConsumer;
use crate::ring::{self, LONG, Writer};
use crate::{Lane, NodeSegment, Sleeper, Status};

/// The sending side of one lane. One thread uses it at a time.
pub struct Outbound {
    /// By peer: first the job's endpoints, and then the processes of other jobs.
    send_queues: Vec<SendQueue>,
    /// For each send queue: its memory, until its peer is forgotten; and whether its reader has been told of it.
    rings: Vec<(Option<RingMemory>, Cell<bool>)>,
    endpoint: Arc<Endpoint>,
    /// The node segment's status, kept here to save the fast path two loads.
    status: NonNull<Status>,
    shm: Arc<NodeSegment>,
    lane: Lane,
    /// The endpoint that each pool slot last went to.
    holders: [Cell<usize>; POOL_SLOTS],
    next_slot: Cell<usize>,
    chooser: Chooser,
}

/// The ring to one endpoint.
#[repr(align(64))]
pub struct SendQueue {
    writer: Writer,
    bell: NonNull<Bell>,
    wake_fds: NonNull<WakeDescriptors>,
}

// SAFETY: its pointers, and its send queues', lead into the node segment and the rings, which it keeps alive.
unsafe impl Send for Outbound {}

impl SendQueue {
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
        // SAFETY: the `Outbound` that lent out this send queue keeps the node segment mapped.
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
        // SAFETY: the `Outbound` that lent out this send queue keeps the node segment alive.
        let (bell, wake_fds) = unsafe { (self.bell.as_ref(), self.wake_fds.as_ref()) };
        bell.is_armed().then(|| bell.wake_armed(|who| wake_fds.signal(who)));
    }

    /// Makes `push` fail until the next [`Outbound::make_room`].
    pub fn close(&self) {
        self.writer.close();
    }
}

impl Outbound {
    /// # Safety
    /// No other may ever be made for this endpoint and lane.
    pub(super) unsafe fn new(endpoint: &Arc<Endpoint>, lane: Lane) -> io::Result<Self> {
        let (shm, (send_queues, rings, holders, next_slot, chooser)) =
            (endpoint.shm.clone(), Default::default());
        let (node, status) = (&endpoint.shm.node, shm.status().into());
        let mut private =
            RingMemory::private(node.endpoints() - node.members().len(), shm.geometry().ring_bytes)?;
        let mut this = Self {
            send_queues,
            rings,
            endpoint: endpoint.clone(),
            status,
            shm,
            lane,
            holders,
            next_slot,
            chooser,
        };
        for to in 0..node.endpoints() {
            let shared = node.has(to).then(|| endpoint.shm.ring(endpoint.id, lane, to));
            this.add(shared.or_else(|| private.next()).expect("there is one for each"));
        }
        Ok(this)
    }

    /// Adds the ring to the next peer. Nobody else writes it.
    fn add(&mut self, memory: RingMemory) {
        let to = self.send_queues.len();
        let reader =
            if self.shm.node.has(to) { self.shm.bell(to) } else { self.shm.transmit_bell(self.endpoint.id) };
        // SAFETY: we keep the memory until the send queue is closed for good, and `new` was promised that we are the only writer.
        let writer = Writer::new(unsafe { memory.ring() }, 0);
        self.send_queues.push(SendQueue {
            writer,
            bell: reader.bell.into(),
            wake_fds: reader.wake_fds().into(),
        });
        self.rings.push((Some(memory), Cell::new(false)));
    }

    /// Makes the process at the other end of a connection the next peer, and returns its number. Numbers are not used again.
    pub fn add_peer(&mut self, network: &dyn Network, connection: OwnedFd) -> io::Result<usize> {
        let (peer, mut rings) =
            (self.send_queues.len(), RingMemory::private(1, self.shm.geometry().ring_bytes)?);
        network.adopt(peer, connection)?;
        self.add(rings.next().expect("there is one"));
        self.endpoint.remote_peers.fetch_add(1, Relaxed);
        // The co-processor may be asleep where no network can wake it.
        fence(SeqCst);
        self.endpoint.bell().wake(Sleeper::Coprocessor);
        Ok(peer)
    }

    /// Frees the ring to a peer that [`super::Inbound::take_ended`] has given.
    pub fn forget(&mut self, peer: usize) {
        self.send_queues[peer].close();
        self.rings[peer] = (None, Cell::new(false));
    }

    /// Whether `to` was a peer, and has been forgotten.
    pub fn has_forgotten(&self, to: usize) -> bool {
        self.rings.get(to).is_some_and(|(memory, _)| memory.is_none())
    }

    /// The state of the job.
    #[inline(always)]
    pub fn status(&self) -> &Status {
        // SAFETY: we keep the node segment mapped.
        unsafe { self.status.as_ref() }
    }

    /// The longest payload that `make_room` takes.
    #[inline]
    pub fn max_inline_bytes(&self) -> usize {
        self.shm.geometry().max_inline_bytes()
    }

    /// The ring to `to`, if there is such an endpoint.
    #[inline(always)]
    pub fn send_queue(&self, to: usize) -> Option<&SendQueue> {
        self.send_queues.get(to)
    }

    /// Looks for room for a payload of `len` bytes, at most [`Self::max_inline_bytes`]. If there is
    /// none, this endpoint's bell rings when there may be.
    pub fn make_room(&self, to: usize, len: usize) -> bool {
        let send_queue = &self.send_queues[to];
        if !self.rings[to].1.replace(true) {
            self.announce(to);
        }
        let before = send_queue.writer.position();
        let room =
            self.ring(to).control().starved.find(|| send_queue.writer.make_room(len).then_some(())).is_some();
        if send_queue.writer.position() != before {
            send_queue.ring();
        }
        room
    }

    #[cold]
    fn announce(&self, to: usize) {
        if let Some(network) = self.network_to(to) {
            // SAFETY: a ring is announced once, and nobody else has this one.
            return network.open(to, self.lane, unsafe {
                RingConsumer::new(&self.shm, self.endpoint.id, self.lane, self.ring(to).clone())
            });
        }
        let entry = self.shm.state(to).arrivals.fetch_add(1, Relaxed) as usize;
        self.shm.arrivals(to)[entry].store(self.queue_index() as u32 + 1, Release);
    }

    #[inline]
    fn network_to(&self, to: usize) -> Option<&dyn Network> {
        (!self.shm.node.has(to)).then(|| self.endpoint.network().expect("the peer is on another node"))
    }

    #[inline]
    fn ring(&self, to: usize) -> &RingMemory {
        self.rings[to].0.as_ref().expect("nothing is sent to a peer that is forgotten")
    }

    /// The longest data that can reach `to` as one record, behind 64 bytes of headers.
    pub fn max_record_bytes(&self, to: usize) -> usize {
        if self.shm.node.has(to) { SLOT_BYTES - 64 } else { crate::net::PIECE_BYTES - 64 }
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
            slot = Some(self.ring(to).control().starved.find(|| self.free_slot())?);
        }
        let Some(slot) = slot else {
            let len = inline.min(head.len() + body_len);
            let written =
                self.make_room(to, len) && self.send_queues[to].write(ring::header(tag, len), len, fill);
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
        fill(unsafe { self.shm.pool_slot(self.queue_index(), slot, len).as_mut() });
        let place = [slot as u32, len as u32];
        let header = ring::header(tag, 8) | LONG;
        let written =
            self.send_queues[to].write(header, 8, |to| to.copy_from_slice(bytemuck::bytes_of(&place)));
        assert!(written, "room was just made");
        Some(taken)
    }

    /// The wrapping sum of the bytes ever queued for the job's own endpoints. It equals the readers' sum once all are consumed.
    pub fn position(&self) -> u64 {
        self.send_queues[..self.shm.node.endpoints()]
            .iter()
            .fold(0, |sum, send_queue| sum.wrapping_add(send_queue.writer.position()))
    }

    /// Whether the reader of the ring to `to` has yet to consume something.
    pub fn has_unread(&self, to: usize) -> bool {
        self.rings[to].1.get()
            && self.ring(to).control().consumed.load(Relaxed) != self.send_queues[to].writer.position()
    }

    fn queue_index(&self) -> usize {
        self.shm.queue_index(self.endpoint.id, self.lane)
    }

    fn slots(&self) -> &[CachePadded<AtomicBool>; POOL_SLOTS] {
        &self.shm.state(self.endpoint.id).slots[self.lane as usize]
    }

    fn free_slot(&self) -> Option<usize> {
        (0..POOL_SLOTS)
            .map(|i| (self.next_slot.get() + i) % POOL_SLOTS)
            .find(|&i| !self.slots()[i].load(Acquire))
    }
}
