//! The connection table: an endpoint's peers under one lock, as they come and go. Its two halves move the bytes.

mod receive;
mod transmit;

use std::io;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::frame::Parser;
use super::peer::{LinkState, NOBODY, Peer};
use super::{Event, Shared, Streams};
use crate::net::{Config, Ended, Fault};
use crate::{Lane, ReceiveQueue};

const NO_PEER: u32 = u32::MAX;
/// For each lane, up to 32 peers together can make a rank keep this much. So can each process of another job, since neither
/// end knows the other's settings.
const WINDOWS_BYTES: usize = 8 << 20;

pub struct ConnectionTable {
    shared: Arc<Shared>,
    pub streams: Box<dyn Streams>,
    /// In the order of first use. An endpoint that is never used costs only its entry in `places`.
    pub peers: Vec<Peer>,
    parsers: Vec<Parser>,
    places: Vec<u32>,
    /// The job's endpoints. The stream to a process of another job has this number plus its place.
    endpoints: usize,
    receiver: receive::Receiver,
    congestion: transmit::CongestionReports,
}

impl ConnectionTable {
    pub(super) fn new(shared: Arc<Shared>, streams: Box<dyn Streams>) -> Self {
        let endpoints = shared.config.shm.node.endpoints();
        let (receiver, congestion) = (receive::Receiver::new(), transmit::CongestionReports::new(endpoints));
        let (peers, parsers, places) = (Vec::new(), Vec::new(), vec![NO_PEER; endpoints]);
        Self { shared, streams, peers, parsers, places, endpoints, receiver, congestion }
    }

    /// The job's endpoints that records have been queued for since this last gave them.
    pub fn take_receivers(&mut self) -> impl Iterator<Item = usize> {
        self.peers.iter_mut().filter(|peer| !peer.is_remote).filter_map(|peer| {
            (std::mem::replace(&mut peer.requested, peer.queue.position) != peer.queue.position)
                .then_some(peer.endpoint)
        })
    }

    /// The place of a stream's peer, which is added if it is new.
    fn place(&mut self, stream: usize) -> usize {
        if let Some(index) = stream.checked_sub(self.endpoints) {
            return index;
        } else if self.places[stream] == NO_PEER {
            let window = (WINDOWS_BYTES / (self.endpoints - 1).max(1)).max(256 << 10);
            self.places[stream] = self.peers.len() as u32;
            self.peers.push(Peer::new(stream, stream, window));
            self.parsers.push(Parser::new(window));
        }
        self.places[stream] as usize
    }

    /// The place of `to`, which is dialled on its first use.
    fn reach(&mut self, to: usize) -> usize {
        if self.places[to] == NO_PEER {
            let index = self.place(to);
            self.streams.connect(to).unwrap_or_else(|error| self.lose(index, error));
        }
        self.places[to] as usize
    }

    pub fn peer(&mut self, to: usize) -> &mut Peer {
        let index = self.reach(to);
        &mut self.peers[index]
    }

    pub fn require(&mut self, endpoint: usize) {
        let index = self.reach(endpoint);
        self.peers[index].is_required = true;
        self.report_if_needed(index);
    }

    pub fn adopt(&mut self, endpoint: usize, connection: OwnedFd) -> io::Result<()> {
        let index = self.peers.iter().position(|peer| peer.endpoint == NOBODY).unwrap_or(self.peers.len());
        self.streams.adopt(self.endpoints + index, connection)?;
        let peer = Peer {
            link: LinkState::Up,
            is_remote: true,
            ..Peer::new(endpoint, self.endpoints + index, WINDOWS_BYTES)
        };
        let place = index..self.peers.len().min(index + 1);
        self.peers.splice(place.clone(), [peer]);
        self.parsers.splice(place, [Parser::new(WINDOWS_BYTES)]);
        self.places.extend((endpoint == self.places.len()).then_some(index as u32));
        Ok(())
    }

    pub fn take_ended(&mut self, receive_queues: &mut [ReceiveQueue]) -> Option<Ended> {
        let mut has_ended = |peer: &Peer| {
            peer.link == LinkState::Down
                && peer.receive_queues.iter().flatten().all(|&at| receive_queues[at].peek().is_none())
        };
        let mut remote = self
            .peers
            .iter()
            .filter(|peer| peer.is_remote && peer.link == LinkState::Down)
            .map(|peer| peer.endpoint);
        let endpoint = remote.find(|&endpoint| {
            self.peers.iter().filter(|peer| peer.endpoint == endpoint).all(&mut has_ended)
        })?;
        let mut end = Ok(());
        for peer in self.peers.iter_mut().filter(|peer| peer.endpoint == endpoint) {
            peer.receive_queues
                .iter()
                .flatten()
                .for_each(|&at| receive_queues[at] = ReceiveQueue::new(NOBODY, Lane::Handlers, None));
            end = end.and(peer.fault.take().map_or(Ok(()), |error| match error.kind() {
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                    Err("it ended before its job had finished".into())
                }
                _ => Err(error.to_string()),
            }));
            *peer = Peer { link: LinkState::Down, heard_last: true, ..Peer::new(NOBODY, NOBODY, 0) };
        }
        Some((endpoint, end))
    }

    /// Deals with an event, and returns the place of a peer that has become readable.
    fn handle_event(&mut self, event: Event) -> Option<usize> {
        match event {
            Event::Readable(stream) => return Some(self.place(stream)),
            Event::Connected(stream) => {
                let index = self.place(stream);
                self.peers[index].link = LinkState::Up;
                self.congestion.tell_new_peer(&mut self.peers[index]);
            }
            Event::Writable(stream) => {
                let index = self.place(stream);
                self.peers[index].set_blocked(false, &mut *self.streams);
            }
            Event::Lost(stream, error) => {
                let index = self.place(stream);
                self.lose(index, error);
            }
            Event::CannotAccept(error) => (self.shared.config.report)(Fault::CannotAccept(error)),
        }
        None
    }

    /// If only best-effort messages went to this peer, it may have exited normally. So the error is kept, and is reported only
    /// once real traffic goes there.
    fn lose(&mut self, index: usize, error: io::Error) {
        let (peer, Config { shm, endpoint, .. }) = (&mut self.peers[index], &self.shared.config);
        self.streams.close(peer.stream);
        peer.link = LinkState::Down;
        peer.fault = peer.fault.take().or((!peer.is_closing && !peer.heard_last).then_some(error));
        // The thread that found it may leave it for another.
        peer.is_remote.then(|| shm.bell(*endpoint).ring());
        self.report_if_needed(index);
    }

    fn report_if_needed(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let matters = peer.matters() && !peer.is_remote;
        if let Some(error) = peer.fault.take_if(|_| matters) {
            (self.shared.config.report)(self.streams.fault(peer.endpoint, error));
        }
    }

    /// Starts to end the connections to the endpoints that are `chosen`.
    pub fn say_goodbye(&mut self, chosen: impl Fn(usize) -> bool) {
        self.peers.iter_mut().for_each(|peer| peer.is_closing |= chosen(peer.endpoint));
        self.transmit();
    }

    pub fn close_all(&mut self) {
        for peer in self.peers.iter_mut().filter(|peer| peer.link != LinkState::Down) {
            self.streams.close(peer.stream);
            peer.link = LinkState::Down;
        }
    }
}
