//! The sending side of one lane.
//!
//! A record goes into the ring to its peer, if that peer [has one](super::rings). If the peer is on another node or in another
//! job, this endpoint's own network reads that ring. With no ring, a record goes into the peer's shared queue, or straight to the
//! network. A long payload goes into the lane's pool, or to the network.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use rustc_hash::FxHashSet;

use super::rings::{Rings, SendQueue};
use super::traffic::Traffic;
use crate::net::{Body, Network};
use crate::node::layout::{POOL_SLOTS, SLOT_BYTES};
use crate::node::ring_memory::RingMemory;
use crate::queue::consumer::RingConsumer;
use crate::queue::shared::Entry;
use crate::ring::{self, LONG, Writer};
use crate::{Chooser, Copier, Doorbell, Endpoint, Lane, NodeSegment, Sleeper, Status, copy_short};

/// The sending side of one lane. One thread uses it at a time. A function that fills a record must not use the lane.
pub struct Outbound {
    rings: Rings,
    /// The node segment's status, kept here to save the fast path two loads.
    status: NonNull<Status>,
    endpoint: Arc<Endpoint>,
    shm: Arc<NodeSegment>,
    lane: Lane,
    /// The bytes that have gone into shared queues, and into rings to the job's endpoints that have since been closed.
    other_bytes: Cell<u64>,
    /// The next peer's number, and the processes of other jobs that have not been forgotten.
    peers: usize,
    remote_peers: FxHashSet<usize>,
    /// The endpoint that each pool slot last went to.
    holders: [Cell<usize>; POOL_SLOTS],
    next_slot: Cell<usize>,
    chooser: Chooser,
    traffic: Option<Box<Traffic>>,
}

// SAFETY: its pointers, and its send queues', lead into the node segment, which it keeps alive.
unsafe impl Send for Outbound {}

/// The length of a payload of `head`, padding to a whole word, and `body`; and a function that writes it.
#[inline(always)]
fn joined(head: &[u8], body: &[u8]) -> (usize, impl FnMut(&mut [u8])) {
    let body_at = head.len().next_multiple_of(8);
    (
        body_at + body.len(),
        #[inline(always)]
        move |payload: &mut [u8]| {
            payload[..head.len()].copy_from_slice(head);
            copy_short(&mut payload[body_at..], body);
        },
    )
}

impl Outbound {
    /// # Safety
    /// No other may ever be made for this endpoint and lane.
    pub(super) unsafe fn new(endpoint: &Arc<Endpoint>, lane: Lane) -> Self {
        let (endpoint, shm, peers) = (endpoint.clone(), endpoint.shm.clone(), endpoint.shm.node.endpoints());
        let (other_bytes, remote_peers, holders, next_slot, chooser) = Default::default();
        let (rings, status) = (Rings::new(shm.geometry()), shm.status().into());
        Self {
            rings,
            status,
            endpoint,
            shm,
            lane,
            other_bytes,
            peers,
            remote_peers,
            holders,
            next_slot,
            chooser,
            traffic: None,
        }
    }

    /// Starts to count what is sent to each of the job's endpoints. Nothing may have been sent yet.
    pub fn count_traffic(&mut self) {
        self.traffic = Some(Box::new(Traffic::new(self.shm.node.endpoints())));
    }

    /// Gives `visit` each peer that has been sent something since the last call, with the bytes of those records. They are
    /// counted as [`crate::ReceiveQueue::taken`] counts them.
    #[inline]
    pub fn take_traffic(&self, visit: impl FnMut(usize, u64)) {
        self.traffic.iter().zip([visit]).for_each(|(traffic, visit)| traffic.take(&self.rings, visit));
    }

    /// Whether [`Self::take_traffic`] would find anything.
    #[inline]
    pub fn has_traffic(&self) -> bool {
        self.traffic.as_ref().is_some_and(|traffic| !traffic.is_empty())
    }

    /// Counts bytes that the position of no ring shows.
    #[inline(always)]
    fn count(&self, to: usize, bytes: i64) {
        self.traffic.iter().for_each(|traffic| traffic.add(to, bytes));
    }

    /// # Safety
    /// As [`Rings::remove`].
    unsafe fn remove_ring(&self, peer: usize) {
        self.rings.get(peer).inspect(|queue| self.count(peer, queue.writer.position() as i64));
        // SAFETY: the caller's promise.
        unsafe { self.rings.remove(peer) };
    }

    /// The state of the job.
    #[inline(always)]
    pub fn status(&self) -> &Status {
        // SAFETY: we keep the node segment mapped.
        unsafe { self.status.as_ref() }
    }

    /// The longest payload that [`Self::send`] takes.
    #[inline]
    pub fn max_inline_bytes(&self) -> usize {
        self.shm.geometry().max_inline_bytes()
    }

    /// The longest data that can reach `to` as one record, behind 64 bytes of headers.
    pub fn max_record_bytes(&self, to: usize) -> usize {
        if self.shm.node.has(to) { SLOT_BYTES - 64 } else { crate::net::PIECE_BYTES - 64 }
    }

    /// Queues `head`, padding to a whole word, and `body` as one record, if `to` has a ring and the room already known allows.
    /// The tag must be non-zero and fit [`crate::TAG_BITS`].
    ///
    /// This is the fast path. Its budget: no lock, allocation, fence or read-modify-write, and no system call unless the receiver
    /// sleeps.
    #[inline(always)]
    pub fn push(&self, to: usize, tag: u64, head: &[u8], body: &[u8]) -> bool {
        let (len, fill) = joined(head, body);
        let Some(queue) = self.rings.get(to) else { return false };
        len <= ring::MAX_PAYLOAD && self.write_in_ring(queue, ring::header(tag, len), len, fill)
    }

    #[inline(always)]
    fn write_in_ring(
        &self,
        queue: &SendQueue,
        header: u64,
        len: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> bool {
        // Passed on as it is, `fill` would be called through a shim that may not be inlined.
        #[allow(clippy::redundant_closure)]
        let written = queue.writer.push(
            header,
            len,
            #[inline(always)]
            |payload| fill(payload),
        );
        // SAFETY: a send queue that takes a record is not vacant, so its bell is static or in the node segment, which we keep mapped.
        if written && unsafe { queue.bell.get().as_ref() }.is_armed() {
            self.wake_reader(queue);
        }
        written
    }

    #[cold]
    #[inline(never)]
    fn wake_reader(&self, queue: &SendQueue) {
        let reader = self.reader_bell(queue.peer);
        if let Some(traffic) = &self.traffic {
            traffic.add(queue.peer, 0);
            queue.bell.set(reader.bell.into());
        }
        reader.ring();
    }

    fn reader_bell(&self, to: usize) -> Doorbell<'_> {
        if self.shm.node.has(to) { self.shm.bell(to) } else { self.shm.transmit_bell(self.endpoint.id) }
    }

    /// Whether `to` has a ring.
    #[inline(always)]
    pub fn has_ring(&self, to: usize) -> bool {
        self.rings.get(to).is_some()
    }

    /// Makes [`Self::push`] fail for `to`, until a record next goes there by another call.
    pub fn close(&self, to: usize) {
        self.rings.get(to).inspect(|queue| queue.writer.close());
    }

    /// [`Self::push`] by whatever way leads to `to`, which must be a peer. If there is no room, this endpoint's bell rings when
    /// there may be some.
    #[inline]
    pub fn send(&self, to: usize, tag: u64, head: &[u8], body: &[u8]) -> bool {
        let (len, fill) = joined(head, body);
        self.write(to, ring::header(tag, len), fill)
    }

    #[inline(always)]
    fn write(&self, to: usize, header: u64, mut fill: impl FnMut(&mut [u8])) -> bool {
        assert!(to < self.peers && ring::len_of(header) <= self.max_inline_bytes());
        if !self.has_ring(to) && self.rings.is_due(to) {
            self.open_ring(to);
        }
        if let Some(queue) = self.rings.get(to) {
            let len = ring::len_of(header);
            return self.make_room(queue, len) && self.write_in_ring(queue, header, len, fill);
        }
        let written = match self.network_to(to) {
            Some(network) => network.push(to, self.lane, header, &mut fill),
            None => self.write_shared(to, header, fill),
        };
        if written {
            self.count(to, ring::footprint(ring::len_of(header)) as i64);
            self.rings.count(to).then(|| self.close_idle_rings());
        }
        written
    }

    fn make_room(&self, queue: &SendQueue, len: usize) -> bool {
        let (before, look) = (queue.writer.position(), || queue.writer.make_room(len).then_some(()));
        let room = look().or_else(|| self.memory(queue).control().starved.find(look)).is_some();
        if queue.writer.position() != before {
            // It has skipped the end of the ring.
            self.count(queue.peer, before.wrapping_sub(queue.writer.position()) as i64);
            self.reader_bell(queue.peer).ring();
        }
        room
    }

    fn memory(&self, queue: &SendQueue) -> RingMemory {
        self.shm.ring(self.endpoint.id, self.lane, self.rings.usage(queue.peer).ring.get().into())
    }

    #[inline(always)]
    fn write_shared(&self, to: usize, header: u64, mut fill: impl FnMut(&mut [u8])) -> bool {
        // In an inbox, a long record has its length in a word of its own.
        let (len, front) = (ring::len_of(header), if header & LONG == 0 { 8 } else { 16 });
        let bytes = front + len.next_multiple_of(8);
        let written = self.write_entry(to, Entry::Record, bytes, |record| {
            record[front - 8..front].copy_from_slice(&(len as u64).to_ne_bytes());
            record[..8].copy_from_slice(&header.to_ne_bytes());
            fill(&mut record[front..][..len]);
        });
        self.other_bytes.update(|sum| sum.wrapping_add(if written { bytes as u64 } else { 0 }));
        written
    }

    #[inline(always)]
    fn write_entry(&self, to: usize, entry: Entry, len: usize, mut fill: impl FnMut(&mut [u8])) -> bool {
        let (state, lane) = (self.shm.state(to), self.lane as usize);
        // SAFETY: it is used only here, and for `push`.
        let (queue, header) =
            (unsafe { self.shm.shared_queue(to, self.lane) }, entry.header(self.endpoint.id, len));
        let mut push = || ring::shared::push(&queue, &state.tails[lane], header, &mut fill);
        let end = push().or_else(|| {
            self.join_waiters(to);
            state.shared_controls[lane].starved.find(push)
        });
        if end.is_some() {
            self.rings.usage(to).last_shared.set(end.map(|end| (to as u32, end as u32)));
            state.bell.is_armed().then(|| self.shm.bell(to).ring());
        }
        end.is_some()
    }

    #[cold]
    fn join_waiters(&self, to: usize) {
        let place = self.shm.node.place(self.endpoint.id);
        let (word, bit) = (&self.shm.waiters(to, self.lane)[place / 64], 1 << (place % 64));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            fence(SeqCst);
        }
    }

    /// Gives a peer a ring, if it can have one.
    #[cold]
    fn open_ring(&self, to: usize) {
        let (me, shm) = (self.endpoint.id, &self.shm);
        let is_free = |number| !shm.ring(me, self.lane, number).control().has_reader.load(Acquire);
        let Some((number, is_used)) = self.rings.choose(to, is_free) else { return };
        let memory = shm.ring(me, self.lane, number);
        // SAFETY: we do not write it, and its last reader has let go with a release that `is_free` has acquired.
        is_used.then(|| unsafe { memory.reset() });
        memory.control().has_reader.store(true, Relaxed);
        match self.network_to(to) {
            Some(network) => {
                // SAFETY: this is the one reader of this opening.
                network.open(to, self.lane, unsafe { RingConsumer::new(shm, me, self.lane, number) })
            }
            None if self.write_entry(to, Entry::Open(number), 0, |_| ()) => {}
            None => return memory.control().has_reader.store(false, Relaxed),
        }
        // SAFETY: we keep the node segment mapped, and `new` was promised that we are the only writer. No method keeps a send
        // queue across a call that opens or closes a ring.
        unsafe {
            let writer = Writer::new(memory.ring(), 0);
            let bell = Cell::new(self.reader_bell(to).bell.into());
            self.rings.insert(number, SendQueue { peer: to, writer, bell });
        }
        self.count(to, 0);
    }

    /// Takes the rings from the peers that are no longer busy, so that those peers stop polling them.
    #[cold]
    pub fn close_idle_rings(&self) {
        for peer in self.rings.idle_peers().into_iter().filter(|&peer| !self.has_unread(peer)) {
            let position = self.rings.get(peer).map_or(0, |queue| queue.writer.position());
            match self.network_to(peer) {
                Some(network) => network.close_ring(peer, self.lane),
                None if self.write_entry(peer, Entry::Close, 0, |_| ()) => {}
                None => continue,
            }
            self.other_bytes
                .update(|sum| sum.wrapping_add(if peer < self.shm.node.endpoints() { position } else { 0 }));
            // SAFETY: as in `open_ring`.
            unsafe { self.remove_ring(peer) };
        }
    }

    /// The number of peers that have rings.
    #[inline]
    pub fn open_rings(&self) -> usize {
        self.rings.open()
    }

    /// The number of peers, with those of other jobs that have been forgotten.
    pub fn peers(&self) -> usize {
        self.peers
    }

    /// Makes the process at the other end of a connection the next peer, and returns its number. Numbers are not used again.
    pub fn add_peer(&mut self, network: &dyn Network, connection: OwnedFd) -> io::Result<usize> {
        let peer = self.peers;
        network.adopt(peer, connection)?;
        self.peers += 1;
        self.remote_peers.insert(peer);
        self.endpoint.remote_peers.fetch_add(1, Relaxed);
        // The co-processor may be asleep where no network can wake it.
        fence(SeqCst);
        self.endpoint.bell().wake(Sleeper::Coprocessor);
        Ok(peer)
    }

    /// Forgets a peer that [`super::Inbound::take_ended`] has given.
    pub fn forget(&mut self, peer: usize) {
        self.remote_peers.remove(&peer);
        // SAFETY: nothing else borrows the lane.
        self.has_ring(peer).then(|| unsafe { self.remove_ring(peer) });
    }

    /// Whether `to` was a peer, and has been forgotten.
    #[inline]
    pub fn has_forgotten(&self, to: usize) -> bool {
        to >= self.shm.node.endpoints() && !self.remote_peers.contains(&to)
    }

    #[inline(always)]
    fn network_to(&self, to: usize) -> Option<&dyn Network> {
        (!self.shm.node.has(to)).then(|| self.endpoint.network().expect("the peer is on another node"))
    }

    /// [`Self::push_piece`] from a slice, which a socket can take with no copy on the way.
    pub fn push_slice(&self, to: usize, tag: u64, head: &[u8], body: &[u8]) -> Option<usize> {
        match self.network_to(to).filter(|_| head.len() + body.len() > self.max_inline_bytes()) {
            Some(network) => self.push_long(network, to, tag, head, Body::Slice(body)),
            None => self.push_piece(to, tag, head, body.len(), |piece, copier| {
                copier.copy(piece, &body[..piece.len()])
            }),
        }
    }

    fn push_long(
        &self,
        network: &dyn Network,
        to: usize,
        tag: u64,
        head: &[u8],
        body: Body<'_>,
    ) -> Option<usize> {
        let taken = network.push_long(to, self.lane, tag, head, body)?;
        self.count(to, ring::footprint(head.len() + taken) as i64);
        Some(taken)
    }

    /// Queues a record of `head`, a whole number of words, and as many bytes of a body as can go now: all of `body_len`, or whole
    /// words. `fill` writes those bytes. Returns how many they were, or `None` if [`Self::send`] would give false.
    pub fn push_piece(
        &self,
        to: usize,
        tag: u64,
        head: &[u8],
        body_len: usize,
        mut fill: impl FnMut(&mut [u8], Copier),
    ) -> Option<usize> {
        let (inline, me) = (self.max_inline_bytes(), self.endpoint.id);
        let long = head.len() + body_len > inline;
        if let Some(network) = self.network_to(to).filter(|_| long) {
            let body = Body::Copied(body_len, &mut |piece| fill(piece, Copier::Cached));
            return self.push_long(network, to, tag, head, body);
        }
        let mut fill = |payload: &mut [u8]| {
            let (start, rest) = payload.split_at_mut(head.len());
            start.copy_from_slice(head);
            self.chooser.fill(rest, &mut fill);
        };
        let (state, lane) = (self.shm.state(me), self.lane as usize);
        let free_slot = || {
            let mut slots = (0..POOL_SLOTS).map(|i| (self.next_slot.get() + i) % POOL_SLOTS);
            slots.find(|&slot| !state.slots[lane][slot].load(Acquire))
        };
        let mut slot = long.then(free_slot).flatten();
        // A slot that this receiver holds is worth waiting for. Slots that others hold must not delay it.
        if long && slot.is_none() && self.holders.iter().any(|holder| holder.get() == to) {
            slot = Some(state.slot_requests[lane].find(free_slot)?);
        }
        let Some(slot) = slot else {
            let len = inline.min(head.len() + body_len);
            return self.write(to, ring::header(tag, len), fill).then(|| len - head.len());
        };
        let taken = body_len.min(SLOT_BYTES - 64);
        let fill_slot = |place: &mut [u8]| {
            let len = head.len() + taken;
            state.slots[lane][slot].store(true, Relaxed);
            self.holders[slot].set(to);
            self.next_slot.set(slot + 1);
            self.count(to, (ring::footprint(len) - ring::footprint(place.len())) as i64);
            // SAFETY: the slot's flag was clear, and we read it with acquire, so its last reader is done with it.
            fill(unsafe { self.shm.pool_slot(me, self.lane, slot, len).as_mut() });
            place.copy_from_slice(bytemuck::bytes_of(&[slot as u32, len as u32]));
        };
        self.write(to, ring::header(tag, 8) | LONG, fill_slot).then_some(taken)
    }

    /// The wrapping sum of the bytes ever queued for the job's own endpoints, in rings and shared queues. It equals the readers' sum
    /// once all are consumed.
    pub fn position(&self) -> u64 {
        self.other_bytes.get().wrapping_add(self.rings.position(self.shm.node.endpoints()))
    }

    /// Whether the reader of the ring to `to` has yet to consume something. For a peer with no ring, it may miss that.
    pub fn has_unread(&self, to: usize) -> bool {
        if let Some(queue) = self.rings.get(to) {
            return self.memory(queue).control().consumed.load(Relaxed) != queue.writer.position();
        }
        self.rings.usage(to).last_shared.get().is_some_and(|(peer, end)| {
            let consumed = || self.shm.state(to).shared_controls[self.lane as usize].consumed.load(Relaxed);
            peer as usize == to && end.wrapping_sub(consumed() as u32) as i32 > 0
        })
    }
}
