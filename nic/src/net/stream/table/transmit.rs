//! The sending half of the connection table: it moves records from rings and frame queues into streams, and opens and suspends
//! connections as that requires.

use std::io::IoSlice;

use super::ConnectionTable;
use crate::Lane;
use crate::net::Urgency;
use crate::net::stream::peer::wake_senders;
use crate::net::stream::table::{LinkState, Peer};
use crate::net::stream::{BATCH, Kind, Op};
use crate::net::{Body, PIECE_BYTES};

/// A peer with a larger buffer than this stays active, and keeps the buffer, until a check of the timers finds it idle.
const SMALL_BUFFER_BYTES: usize = 4 << 10;

impl ConnectionTable {
    /// Gathers from every ring, and offers every queue to its socket. True if any traffic moved.
    pub fn transmit(&mut self) -> bool {
        if self.shared.config.shm.status().has_failed() {
            self.spread_failure();
        }
        self.suspend_oldest();
        let (mut moved, mut batch, mut len, mut at) = (false, [0u32; BATCH], 0, 0);
        let mut first_unconnected = 0;
        self.unconnected = 0;
        while let Some(&index) = self.active.get(at) {
            let peer = &mut self.peers[index];
            if !peer.said_last && Lane::ALL.iter().fold(false, |moved, &lane| peer.queue.gather(lane) | moved)
            {
                (moved, peer.is_recent) = (true, true);
            }
            let is_usual = peer.link == LinkState::Up && !peer.is_closing && !peer.suspension.is_heard;
            if !is_usual {
                if self.unconnected == 0 {
                    first_unconnected = at;
                }
                self.advance_link(index);
            }
            let peer = &self.peers[index];
            if peer.link == LinkState::Up && !peer.blocked && !peer.queue.waiting().is_empty() {
                (batch[len], len) = (index as u32, len + 1);
            } else if !peer.queue.has_rings() && self.deactivate(at) {
                continue;
            }
            at += 1;
            if len == BATCH {
                moved |= self.flush(&batch[..std::mem::take(&mut len)]);
            }
        }
        // Peers take turns at being dialled.
        if self.unconnected > 0 {
            self.active.rotate_left(first_unconnected);
        }
        if self.is_starved && self.unconnected < self.most_unconnected() {
            self.is_starved = false;
            wake_senders(&self.shared.config);
        }
        (len > 0 && self.flush(&batch[..len])) | moved
    }

    /// For a peer whose connection is not simply open.
    #[inline(never)]
    fn advance_link(&mut self, index: usize) {
        let has_room = self.dialling < self.most_dials()
            && self.stream_count < self.shared.config.connections + self.most_dials();
        let peer = &mut self.peers[index];
        match peer.link {
            LinkState::Closed if peer.is_closing && (peer.queue.is_empty() || !peer.matters()) => {
                self.set_link(index, LinkState::Down)
            }
            LinkState::Closed if peer.is_unconnected() && (has_room || peer.is_pinned) => {
                let dialled = self.streams.connect(peer.endpoint);
                self.set_link(index, LinkState::Dialling);
                dialled.unwrap_or_else(|error| self.lose(index, error));
            }
            LinkState::Closed => {}
            LinkState::Down => self.report_if_needed(index),
            _ if peer.suspension.is_heard => {
                self.suspend(index);
                self.finish_suspension(index);
            }
            _ if peer.is_closing && peer.queue.has_gathered_all() => peer.push(Kind::Goodbye, &[]),
            _ => {}
        }
        self.unconnected += usize::from(self.peers[index].is_unconnected());
    }

    /// Makes room for the peers that wait for a connection. One that has been used since its last turn gets another.
    #[inline]
    fn suspend_oldest(&mut self) {
        while self.open.len() + self.unconnected.min(self.most_dials()) > self.shared.config.connections
            && let Some((_, index)) = self.open.pop_first()
        {
            let peer = &mut self.peers[index];
            peer.age = None;
            match (peer.is_pinned, std::mem::take(&mut peer.is_recent)) {
                (true, _) => self.stream_count -= usize::from(std::mem::take(&mut peer.is_counted)),
                (false, true) => self.renew(index),
                (false, false) => self.suspend(index),
            }
        }
    }

    fn suspend(&mut self, index: usize) {
        let peer = self.activate(index);
        if peer.suspension.said_at.is_none() && !peer.said_last && !peer.heard_last {
            peer.return_credit(1);
            peer.push(Kind::Suspend, &[]);
            peer.suspension.said_at = Some(peer.queue.position);
        }
        peer.age.take().map(|age| self.open.remove(&age));
    }

    /// Ends our direction of a stream, once both ends' `Suspend` frames have passed.
    fn finish_suspension(&mut self, index: usize) {
        let Peer { suspension, queue, stream, .. } = &mut self.peers[index];
        if suspension.is_heard
            && suspension.said_at.is_some()
            && queue.waiting().is_empty()
            && !suspension.is_finished
        {
            suspension.is_finished = true;
            self.streams.finish(*stream);
        }
    }

    /// Takes the peer at this place off the active list, if it has nothing to do. True if it did.
    fn deactivate(&mut self, at: usize) -> bool {
        let (index, peer) = (self.active[at], &mut self.peers[self.active[at]]);
        let is_busy =
            !peer.queue.is_empty() || peer.is_unconnected() || peer.queue.capacity() > SMALL_BUFFER_BYTES;
        if is_busy && peer.link != LinkState::Down {
            return false;
        }
        peer.is_active = false;
        peer.queue.shrink();
        self.active.swap_remove(at);
        self.take_counters(index);
        if self.peers[index].is_forgettable() {
            self.places.remove(&self.peers.remove(index).endpoint);
        }
        true
    }

    /// Frees the buffers of the peers that have been sent nothing since the last call.
    pub(super) fn free_idle_buffers(&mut self) {
        for &index in &self.active {
            let Peer { queue, position_at_last_check, .. } = &mut self.peers[index];
            (std::mem::replace(position_at_last_check, queue.position) == queue.position)
                .then(|| queue.shrink());
        }
        self.inboxes.free_spare();
    }

    fn flush(&mut self, batch: &[u32]) -> bool {
        let peers = batch.iter().map(|&index| &self.peers[index as usize]);
        let outcomes =
            self.streams.run(&mut peers.map(|peer| Op::Send(peer.stream, peer.queue.waiting())), false);
        let mut moved = false;
        for (&index, outcome) in batch.iter().zip(outcomes) {
            let peer = &mut self.peers[index as usize];
            let sent = peer.note_send(outcome, peer.queue.waiting().len(), &mut *self.streams);
            if sent > 0 {
                peer.queue.sent(sent);
                peer.wake_starved_senders(&self.shared.config);
                moved |= peer.queue.has_traffic;
                self.finish_suspension(index as usize);
            }
        }
        moved
    }

    #[cold]
    fn spread_failure(&mut self) {
        let Some((culprit, code, cause)) = self.shared.config.shm.status().failure() else { return };
        let body = [bytemuck::cast_slice(&[culprit as u32, code]), cause.as_bytes()].concat();
        for index in self.live_peers() {
            let peer = &self.peers[index];
            if !peer.said_last && (peer.link != LinkState::Closed || peer.matters()) {
                self.activate(index).push(Kind::Failure, &body);
            }
        }
    }

    pub fn post(&mut self, to: usize, urgency: Urgency, message: Option<&[u8]>) {
        let (peer, is_awaited) = (self.peer(to), urgency == Urgency::Awaited);
        (peer.is_pinned, peer.is_required) = (true, peer.is_required || is_awaited);
        message
            .inspect(|message| peer.push(if is_awaited { Kind::Control } else { Kind::BestEffort }, message));
        self.counters.control_messages += u64::from(message.is_some());
        self.transmit();
    }

    /// The place of a peer that can take another record on a lane, behind all that is in that lane's ring.
    fn with_room(&mut self, to: usize, lane: Lane) -> Option<usize> {
        let known = self.places.get(&to).copied();
        let is_new = known
            .map(|index| &self.peers[index])
            .is_none_or(|peer| peer.link == LinkState::Closed && !peer.is_active);
        if is_new && self.unconnected >= self.most_unconnected() {
            self.is_starved = true;
            return None;
        }
        let index = known.unwrap_or_else(|| self.place(to));
        let peer = self.activate(index);
        peer.queue.gather(lane);
        let has_room = peer.queue.has_room(lane) && !peer.said_last;
        (peer.is_recent, peer.queue.starved) = (true, peer.queue.starved || !has_room);
        has_room.then_some(index)
    }

    pub fn push(&mut self, to: usize, lane: Lane, header: u64, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.with_room(to, lane)
            .map(|index| fill(self.peers[index].queue.push_record(lane, header)))
            .is_some()
    }

    /// Queues a long record behind all that is in its lane's ring, and returns how much of the body it took. If the caller
    /// `sends`, a slice goes to the socket from where it is, and only what the kernel leaves is copied.
    pub fn push_long(
        &mut self,
        to: usize,
        lane: Lane,
        record: (u64, &[u8], Body<'_>),
        sends: bool,
    ) -> Option<usize> {
        let (index, (tag, head, body)) = (self.with_room(to, lane)?, record);
        let peer = &mut self.peers[index];
        let taken = PIECE_BYTES.min(match body {
            Body::Slice(bytes) => bytes.len(),
            Body::Copied(len, _) => len,
        });
        let front = peer.queue.begin_long(lane, tag, head.len() + taken);
        let (front, padding) = (bytemuck::cast_slice(&front), &[0; 8][..taken.next_multiple_of(8) - taken]);
        match (
            body,
            sends && peer.link == LinkState::Up && !peer.blocked && peer.suspension.said_at.is_none(),
        ) {
            (Body::Slice(bytes), true) => {
                let (earlier, parts) = (peer.queue.waiting(), [front, head, &bytes[..taken], padding]);
                let all = [earlier, parts[0], parts[1], parts[2], parts[3]].map(IoSlice::new);
                let (outcome, earlier) = (
                    self.streams.run(&mut [Op::Gather(peer.stream, &all)].into_iter(), false)[0],
                    earlier.len(),
                );
                let sent =
                    peer.note_send(outcome, all.iter().map(|part| part.len()).sum(), &mut *self.streams);
                peer.queue.sent(sent.min(earlier));
                parts.iter().fold(sent.saturating_sub(earlier), |skip, part| {
                    peer.queue.extend(part.get(skip..).unwrap_or_default());
                    skip.saturating_sub(part.len())
                });
            }
            (body, flushes) => {
                [front, head].iter().for_each(|part| peer.queue.extend(part));
                match body {
                    Body::Slice(bytes) => peer.queue.extend(&bytes[..taken]),
                    Body::Copied(_, fill) => fill(peer.queue.grow(taken)),
                }
                peer.queue.extend(padding);
                flushes.then(|| self.flush(&[index as u32]));
            }
        }
        Some(taken)
    }
}
