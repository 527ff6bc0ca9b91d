//! The connection table: an endpoint's peers under one lock, as they come and go. Its two halves move the bytes.
//!
//! A peer gets an entry on its first use, and loses it once its connection has been suspended and neither end is owed credit.

mod receive;
mod transmit;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slab::Slab;

use super::frame::Parser;
use super::inboxes::Inboxes;
use super::peer::{LinkState, Peer};
use super::{Event, Shared, Streams};
use crate::ReceiveQueue;
use crate::net::{Counters, Ended, Fault};

/// For each lane, up to 32 peers together can make a rank keep this much. So can each process of another job, since neither
/// end knows the other's settings.
const WINDOWS_BYTES: usize = 8 << 20;
/// The most connections that are being opened at once.
const MOST_DIALS: usize = 256;
/// The most peers that are remembered as having been sent records.
const MOST_RECEIVERS: usize = 64;
/// A peer that refuses a connection may have left because another rank failed. The news of that gets this long to arrive through
/// other peers, so that the error names the first cause.
const REFUSAL_GRACE: Duration = Duration::from_secs(1);

pub struct ConnectionTable {
    shared: Arc<Shared>,
    pub streams: Box<dyn Streams>,
    pub peers: Slab<Peer>,
    /// By the peers' places.
    parsers: Vec<Parser>,
    places: FxHashMap<usize, usize>,
    /// The job's endpoints. The stream to a process of another job has this number plus its place.
    endpoints: usize,
    /// The places of the peers that have a ring or something to send, or are connecting or being suspended.
    active: Vec<usize>,
    /// The places of the processes of other jobs.
    remote: Vec<usize>,
    /// The places of the peers whose connections may be suspended, oldest first; and the last key.
    open: BTreeMap<u64, usize>,
    last_age: u64,
    /// The streams that are not pinned, the streams that are being dialled, and the peers that wait for one.
    stream_count: usize,
    dialling: usize,
    unconnected: usize,
    /// A record was refused because too many peers wait for a connection.
    is_starved: bool,
    /// The counters, without what the active peers have yet to add; and the last peers that added records to them.
    counters: Counters,
    receivers: VecDeque<usize>,
    /// The first connection that was refused, and when, until it is reported.
    refusal: Option<(Instant, Fault)>,
    inboxes: Inboxes,
    receiver: receive::Receiver,
}

impl ConnectionTable {
    pub(super) fn new(shared: Arc<Shared>, streams: Box<dyn Streams>) -> Self {
        Self {
            endpoints: shared.config.shm.node.endpoints(),
            shared,
            streams,
            peers: Slab::new(),
            parsers: Vec::new(),
            places: FxHashMap::default(),
            active: Vec::new(),
            remote: Vec::new(),
            open: BTreeMap::new(),
            last_age: 0,
            stream_count: 0,
            dialling: 0,
            unconnected: 0,
            is_starved: false,
            counters: Counters::default(),
            receivers: VecDeque::new(),
            refusal: None,
            inboxes: Inboxes::default(),
            receiver: receive::Receiver::new(),
        }
    }

    fn most_dials(&self) -> usize {
        self.shared.config.connections.div_ceil(2).min(MOST_DIALS)
    }

    /// The most peers that wait for a connection before records for further ones are refused. Their records gather meanwhile, so
    /// the more may wait, the more each opening carries.
    fn most_unconnected(&self) -> usize {
        (4 * self.shared.config.connections).max(MOST_DIALS)
    }

    fn take_counters(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let Some(more) = Some(std::mem::take(&mut peer.queue.counters)).filter(|_| !peer.is_remote) else {
            return;
        };
        self.counters += more;
        if more.queued > 0 && !self.receivers.contains(&peer.endpoint) {
            self.receivers.truncate(MOST_RECEIVERS - 1);
            self.receivers.push_front(peer.endpoint);
        }
    }

    pub fn counters(&mut self) -> Counters {
        (0..self.active.len()).for_each(|at| self.take_counters(self.active[at]));
        self.counters
    }

    /// Some of the job's endpoints that records have been queued for since this last gave them.
    pub fn take_receivers(&mut self) -> impl Iterator<Item = usize> {
        self.counters();
        std::iter::from_fn(|| self.receivers.pop_back())
    }

    pub fn is_settled(&self) -> bool {
        self.active.iter().all(|&index| self.peers[index].is_settled())
    }

    fn add(&mut self, peer: Peer) -> usize {
        let (endpoint, parser) = (peer.endpoint, Parser::new(peer.window));
        let index = self.peers.insert(peer);
        self.parsers.splice(index..self.parsers.len().min(index + 1), [parser]);
        self.places.entry(endpoint).or_insert(index);
        index
    }

    /// The place of a peer, which is added if it is one of the job's endpoints and is new.
    fn place(&mut self, to: usize) -> usize {
        let window = (WINDOWS_BYTES / (self.endpoints - 1).max(1)).max(256 << 10);
        self.places.get(&to).copied().unwrap_or_else(|| self.add(Peer::new(to, to, window)))
    }

    /// Has each transmission visit a peer, for as long as it has something to do.
    #[inline]
    fn activate(&mut self, index: usize) -> &mut Peer {
        let peer = &mut self.peers[index];
        if !std::mem::replace(&mut peer.is_active, true) {
            self.active.push(index);
            self.unconnected += usize::from(peer.link == LinkState::Closed);
        }
        peer
    }

    /// A peer that is about to be given something to send.
    pub fn peer(&mut self, to: usize) -> &mut Peer {
        let index = self.place(to);
        self.activate(index)
    }

    pub fn adopt(&mut self, endpoint: usize, connection: OwnedFd) -> io::Result<()> {
        let stream = self.endpoints + self.peers.vacant_key();
        self.streams.adopt(stream, connection)?;
        let peer = Peer::new(endpoint, stream, WINDOWS_BYTES);
        let index = self.add(Peer { link: LinkState::Up, is_remote: true, is_pinned: true, ..peer });
        self.remote.push(index);
        Ok(())
    }

    pub fn take_ended(&mut self, receive_queues: &mut Vec<ReceiveQueue>) -> Option<Ended> {
        let remote = || self.remote.iter().map(|&index| &self.peers[index]);
        let mut down = remote().filter(|peer| peer.link == LinkState::Down).map(|peer| peer.endpoint);
        let mut has_ended = |peer: &Peer| {
            peer.link == LinkState::Down
                && peer
                    .receive_queues
                    .iter()
                    .flatten()
                    .all(|&at| receive_queues[at as usize].peek().is_none())
        };
        let endpoint =
            down.find(|&endpoint| remote().filter(|peer| peer.endpoint == endpoint).all(&mut has_ended))?;
        let (mut end, ended) = (
            Ok(()),
            Vec::from_iter(self.remote.extract_if(.., |index| self.peers[*index].endpoint == endpoint)),
        );
        for index in ended {
            while let Some(queue) = self.peers[index].receive_queues.into_iter().flatten().next() {
                self.remove_queue(receive_queues, queue as usize);
            }
            self.active.retain(|&active| active != index);
            end = end.and(self.peers.remove(index).fault.map_or(Ok(()), |error| match error.kind() {
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                    Err("it ended before its job had finished".into())
                }
                _ => Err(error.to_string()),
            }));
        }
        self.places.remove(&endpoint);
        Some((endpoint, end))
    }

    fn set_link(&mut self, index: usize, link: LinkState) {
        let peer = &mut self.peers[index];
        let old = std::mem::replace(&mut peer.link, link);
        let is_counted = !peer.is_pinned && matches!(link, LinkState::Dialling | LinkState::Up);
        self.stream_count = self.stream_count + usize::from(is_counted)
            - usize::from(std::mem::replace(&mut peer.is_counted, is_counted));
        self.dialling = self.dialling + usize::from(link == LinkState::Dialling)
            - usize::from(old == LinkState::Dialling);
        peer.age.take().map(|age| self.open.remove(&age));
        if link == LinkState::Up && !peer.is_pinned {
            self.renew(index);
        }
    }

    /// Makes a peer's connection the last that would be suspended.
    fn renew(&mut self, index: usize) {
        self.last_age += 1;
        self.peers[index].age = Some(self.last_age);
        self.open.insert(self.last_age, index);
    }

    /// Deals with an event, and returns the place of a peer that has become readable.
    fn handle_event(&mut self, event: Event) -> Option<usize> {
        let mut place =
            |stream: usize| stream.checked_sub(self.endpoints).unwrap_or_else(|| self.place(stream));
        match event {
            Event::Readable(stream) => return Some(place(stream)),
            Event::Connected(stream) => {
                let index = place(stream);
                match self.peers[index].link {
                    LinkState::Down => self.streams.close(stream),
                    link => {
                        // The peer connects again only once it has read the end of the old stream.
                        (link == LinkState::Up).then(|| self.end_suspension(index));
                        self.set_link(index, LinkState::Up);
                    }
                }
            }
            Event::Writable(stream) => {
                let index = place(stream);
                self.peers[index].set_blocked(false, &mut *self.streams);
            }
            Event::Lost(stream, error) => {
                let index = place(stream);
                self.lose(index, error);
            }
            Event::Fault(fault) => (self.shared.config.report)(fault),
        }
        None
    }

    fn end_suspension(&mut self, index: usize) {
        self.set_link(index, LinkState::Closed);
        let peer = self.activate(index);
        peer.resumed_at = std::mem::take(&mut peer.suspension).said_at.unwrap_or(peer.resumed_at);
        (peer.has_sent_records, peer.blocked, peer.error) = (false, false, None);
        peer.queue.resume();
    }

    /// If no records went to this peer, it may have exited normally. So the error is kept, and is reported only once real traffic
    /// goes there.
    fn lose(&mut self, index: usize, error: io::Error) {
        self.set_link(index, LinkState::Down);
        let (peer, config) = (&mut self.peers[index], &self.shared.config);
        self.streams.close(peer.stream);
        peer.fault = peer.fault.take().or((!peer.is_closing && !peer.heard_last).then_some(error));
        // The thread that found it may leave it for another.
        peer.is_remote.then(|| config.shm.bell(config.endpoint).ring());
        self.report_if_needed(index);
    }

    fn report_if_needed(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let matters = peer.matters() && !peer.is_remote;
        let Some(error) = peer.fault.take_if(|_| matters) else { return };
        let is_refusal = error.kind() == ErrorKind::ConnectionRefused;
        let fault = self.streams.fault(peer.endpoint, error);
        if is_refusal {
            self.refusal.get_or_insert((Instant::now(), fault));
        } else {
            (self.shared.config.report)(fault);
        }
    }

    fn report_refusal_after(&mut self, grace: Duration) {
        if let Some((_, fault)) = self.refusal.take_if(|(since, _)| since.elapsed() >= grace) {
            (self.shared.config.report)(fault);
        }
    }

    /// The places of the peers whose connections have not ended.
    fn live_peers(&self) -> Vec<usize> {
        self.peers.iter().filter(|(_, peer)| peer.link != LinkState::Down).map(|(index, _)| index).collect()
    }

    /// Starts to end the connections to the endpoints that are `chosen`.
    pub fn say_goodbye(&mut self, chosen: impl Fn(usize) -> bool) {
        for index in self.live_peers() {
            if chosen(self.peers[index].endpoint) {
                self.activate(index).is_closing = true;
            }
        }
        self.transmit();
    }

    pub fn close_all(&mut self) {
        self.report_refusal_after(Duration::ZERO);
        for index in self.live_peers() {
            self.streams.close(self.peers[index].stream);
            self.set_link(index, LinkState::Down);
        }
        self.streams.stop();
    }
}
