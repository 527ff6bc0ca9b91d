//! From rings and queues to sockets.

use super::Switch;
use crate::fabric::Fabric;
use crate::inbound::Inlet;
use crate::layout::Lane;
use crate::tcp::Body;
use crate::tcp::backend::{BATCH, Op};
use crate::tcp::frame::{Kind, PIECE_BYTES};
use crate::tcp::peer::Peer;
use std::io::IoSlice;
use std::sync::atomic::Ordering::*;

/// What this endpoint has told its peers of congestion.
pub struct Gossip {
    words: Box<[u64]>,
    changes: u64,
}

impl Gossip {
    pub fn new(endpoints: usize) -> Self {
        Self { words: vec![0; endpoints].into(), changes: 0 }
    }

    /// Tells a peer that has just connected who is congested.
    pub fn greet(&self, peer: &mut Peer) {
        let congested = (0..).zip(&self.words).filter(|&(_, word)| word % 2 == 1);
        tell(peer, &congested.map(|(endpoint, &word)| [endpoint, word]).collect::<Vec<_>>());
    }

    #[inline]
    fn spread(&mut self, fabric: &Fabric, peers: &mut [Peer]) {
        let changes = fabric.header().congestion_changes.load(Acquire);
        if std::mem::replace(&mut self.changes, changes) != changes {
            let words = (0..).zip(&mut self.words).zip(fabric.congestion());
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
    if peer.socket().is_some() && !news.is_empty() {
        peer.push(Kind::Congestion, bytemuck::cast_slice(news));
    }
}

impl Switch {
    /// Gathers from every ring, and offers every queue to its socket. True if anything moved.
    pub fn transmit(&mut self) -> bool {
        if self.office.fabric.status().has_failed() {
            self.spread_failure();
        }
        self.gossip.spread(&self.office.fabric, &mut self.peers);
        let (mut moved, mut batch, mut len) = (false, [0u16; BATCH], 0);
        for index in 0..self.peers.len() {
            let peer = &mut self.peers[index];
            if !peer.said_last {
                moved |= Lane::ALL.iter().fold(false, |moved, &lane| peer.queue.gather(lane) | moved);
            }
            if peer.queue.waiting().is_empty() || peer.blocked {
                continue;
            }
            if peer.socket().is_none() {
                self.report_if_needed(index);
                continue;
            }
            (batch[len], len) = (index as u16, len + 1);
            if len == BATCH {
                moved |= self.flush(&batch[..std::mem::take(&mut len)]);
            }
        }
        (len > 0 && self.flush(&batch[..len])) | moved
    }

    fn flush(&mut self, batch: &[u16]) -> bool {
        let peers = batch.iter().map(|&index| &self.peers[usize::from(index)]);
        let outcomes = self
            .backend
            .run(peers.map(|peer| Op::Send(peer.socket().expect("it is up"), peer.queue.waiting())));
        let mut moved = false;
        for (&index, outcome) in batch.iter().zip(outcomes) {
            let peer = &mut self.peers[usize::from(index)];
            let sent = peer.note_send(outcome, peer.queue.waiting().len(), &self.office);
            if sent > 0 {
                peer.queue.sent(sent);
                peer.relieve(&self.office);
                moved = true;
            }
        }
        moved
    }

    #[cold]
    fn spread_failure(&mut self) {
        let Some((culprit, code, cause)) = self.office.fabric.status().failure() else { return };
        let body = [bytemuck::cast_slice(&[culprit as u32, code]), cause.as_bytes()].concat();
        self.peers.iter_mut().for_each(|peer| peer.push(Kind::Failure, &body));
    }

    pub fn give_credit(&mut self, inlets: &mut [Inlet]) {
        for peer in &mut self.peers {
            for (lane, inlet) in Lane::ALL.into_iter().zip(peer.inlets) {
                if let Some(due) = inlet.and_then(|inlet| inlets[inlet].inbox().take_credit(self.window / 4))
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
        let socket = peer.socket().filter(|_| sends && !peer.blocked);
        match (body, socket) {
            (Body::Slice(bytes), Some(socket)) => {
                let (earlier, parts) = (peer.queue.waiting(), [front, head, &bytes[..taken], padding]);
                let all = [earlier, parts[0], parts[1], parts[2], parts[3]].map(IoSlice::new);
                let (outcome, earlier) = (self.backend.run([Op::Gather(socket, &all)])[0], earlier.len());
                let sent = peer.note_send(outcome, all.iter().map(|part| part.len()).sum(), &self.office);
                peer.queue.sent(sent.min(earlier));
                parts.iter().fold(sent.saturating_sub(earlier), |skip, part| {
                    peer.queue.extend(part.get(skip..).unwrap_or_default());
                    skip.saturating_sub(part.len())
                });
            }
            (body, socket) => {
                let flushes = socket.is_some();
                [front, head].iter().for_each(|part| peer.queue.extend(part));
                match body {
                    Body::Slice(bytes) => peer.queue.extend(&bytes[..taken]),
                    Body::Copied(_, fill) => fill(peer.queue.grow(taken)),
                }
                peer.queue.extend(padding);
                flushes.then(|| self.flush(&[index as u16]));
            }
        }
        Some(taken)
    }
}
