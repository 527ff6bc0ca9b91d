//! The sending half of the connection table: it moves records from rings and frame queues into streams.

use std::io::IoSlice;
use std::sync::atomic::Ordering::*;

use super::ConnectionTable;
use crate::net::stream::table::{LinkState, Peer};
use crate::net::stream::{BATCH, Kind, Op};
use crate::net::{Body, PIECE_BYTES};
use crate::{Lane, NodeSegment, ReceiveQueue};

/// What this endpoint has told its peers of congestion.
pub struct CongestionReports {
    words: Box<[u64]>,
    changes: u64,
}

impl CongestionReports {
    pub fn new(endpoints: usize) -> Self {
        Self { words: vec![0; endpoints].into(), changes: 0 }
    }

    /// Tells a peer that has just connected who is congested.
    pub fn tell_new_peer(&self, peer: &mut Peer) {
        let congested = (0..).zip(&self.words).filter(|&(_, word)| word % 2 == 1);
        tell(peer, &congested.map(|(endpoint, &word)| [endpoint, word]).collect::<Vec<_>>());
    }

    #[inline]
    fn spread(&mut self, shm: &NodeSegment, peers: &mut [Peer]) {
        let changes = shm.header().congestion_changes.load(Acquire);
        if std::mem::replace(&mut self.changes, changes) != changes {
            let words = (0..).zip(&mut self.words).zip(shm.congestion());
            let news = words.filter_map(|((endpoint, told), word)| {
                let word = word.load(Relaxed);
                (std::mem::replace(told, word) != word).then_some([endpoint, word])
            });
            let news: Vec<_> = news.collect();
            peers.iter_mut().for_each(|peer| tell(peer, &news));
        }
    }
}

fn tell(peer: &mut Peer, news: &[[u64; 2]]) {
    if peer.link == LinkState::Up && !peer.is_remote && !news.is_empty() {
        peer.push(Kind::Congestion, bytemuck::cast_slice(news));
    }
}

impl ConnectionTable {
    /// Gathers from every ring, and offers every queue to its socket. True if anything moved.
    pub fn transmit(&mut self) -> bool {
        if self.shared.config.shm.status().has_failed() {
            self.spread_failure();
        }
        self.congestion.spread(&self.shared.config.shm, &mut self.peers);
        let (mut moved, mut batch, mut len) = (false, [0u32; BATCH], 0);
        for index in 0..self.peers.len() {
            let peer = &mut self.peers[index];
            if !peer.said_last {
                moved |= Lane::ALL.iter().fold(false, |moved, &lane| peer.queue.gather(lane) | moved);
            }
            if peer.is_closing && peer.queue.has_gathered_all() {
                peer.push(Kind::Goodbye, &[]);
            }
            if peer.queue.waiting().is_empty() || peer.blocked {
                continue;
            }
            if peer.link != LinkState::Up {
                self.report_if_needed(index);
                continue;
            }
            (batch[len], len) = (index as u32, len + 1);
            if len == BATCH {
                moved |= self.flush(&batch[..std::mem::take(&mut len)]);
            }
        }
        (len > 0 && self.flush(&batch[..len])) | moved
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
                moved = true;
            }
        }
        moved
    }

    #[cold]
    fn spread_failure(&mut self) {
        let Some((culprit, code, cause)) = self.shared.config.shm.status().failure() else { return };
        let body = [bytemuck::cast_slice(&[culprit as u32, code]), cause.as_bytes()].concat();
        self.peers.iter_mut().for_each(|peer| peer.push(Kind::Failure, &body));
    }

    pub fn give_credit(&mut self, receive_queues: &mut [ReceiveQueue]) {
        for peer in &mut self.peers {
            for (lane, queue) in Lane::ALL.into_iter().zip(peer.receive_queues) {
                if let Some(due) =
                    queue.and_then(|queue| receive_queues[queue].inbox().take_credit(peer.window / 4))
                {
                    peer.push(Kind::Credit(lane), &due.to_ne_bytes());
                }
            }
        }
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
        let (index, (tag, head, body)) = (self.reach(to), record);
        let peer = &mut self.peers[index];
        peer.queue.gather(lane);
        if !peer.queue.has_room(lane) || peer.said_last {
            peer.queue.starved = true;
            return None;
        }
        let taken = PIECE_BYTES.min(match body {
            Body::Slice(bytes) => bytes.len(),
            Body::Copied(len, _) => len,
        });
        let front = peer.queue.begin_long(lane, tag, head.len() + taken);
        let (front, padding) = (bytemuck::cast_slice(&front), &[0; 8][..taken.next_multiple_of(8) - taken]);
        match (body, sends && peer.link == LinkState::Up && !peer.blocked) {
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
