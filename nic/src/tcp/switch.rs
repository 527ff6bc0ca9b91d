//! An endpoint's peers under one lock, and their comings and goings. Its two halves move the bytes.

mod receive;
mod transmit;

use super::backend::Backend;
use super::door::{Door, News};
use super::frame::{Kind, Parser};
use super::peer::{Link, Peer};
use super::{Config, Fault, Office, socket};
use crate::inbound::Inlet;
use crate::layout::Lane;
use crate::tap::Tap;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

const NO_PEER: u16 = u16::MAX;

pub struct Switch {
    office: Arc<Office>,
    door: Door,
    backend: Backend,
    /// In the order of first use. An endpoint that is never used costs only its entry in `places`.
    peers: Vec<Peer>,
    parsers: Vec<Parser>,
    places: Box<[u16]>,
    /// What a lane may have sent to one peer and not yet seen consumed.
    window: usize,
    receiver: receive::Receiver,
    gossip: transmit::Gossip,
    /// Every connection is to end, so the end of one is no fault.
    closing: bool,
}

impl Switch {
    /// # Safety
    /// No other may ever be made for this endpoint.
    pub unsafe fn new(office: Arc<Office>, listener: TcpListener, config: &Config) -> io::Result<Self> {
        let (endpoints, terms) =
            (config.addresses.len(), (config.addresses.clone(), config.secret, config.link_timeout));
        Ok(Self {
            door: Door::new(Some(listener), office.poller.clone(), office.endpoint, terms)?,
            backend: config.io_uring.then(Backend::io_uring).and_then(Result::ok).unwrap_or_default(),
            office,
            peers: Vec::new(),
            parsers: Vec::new(),
            places: vec![NO_PEER; endpoints].into(),
            // For each lane, up to 32 peers together can make a rank keep 8 MiB.
            window: ((8 << 20) / (endpoints - 1).max(1)).max(256 << 10),
            receiver: receive::Receiver::new(),
            gossip: transmit::Gossip::new(endpoints),
            closing: false,
        })
    }

    pub fn is_io_uring(&self) -> bool {
        self.backend.is_io_uring()
    }

    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// The endpoints that records have been queued for since this last gave them.
    pub fn take_receivers(&mut self) -> impl Iterator<Item = usize> {
        self.peers.iter_mut().filter_map(|peer| {
            (std::mem::replace(&mut peer.requested, peer.queue.position) != peer.queue.position)
                .then_some(peer.endpoint)
        })
    }

    /// The place of `endpoint`, and whether it is new.
    fn place(&mut self, endpoint: usize) -> (usize, bool) {
        let new = self.places[endpoint] == NO_PEER;
        if new {
            self.places[endpoint] = self.peers.len() as u16;
            self.peers.push(Peer::new(endpoint, self.peers.len(), self.window));
            self.parsers.push(Parser::new(self.window));
        }
        (self.places[endpoint].into(), new)
    }

    /// The place of `to`, which is dialled on its first use.
    fn reach(&mut self, to: usize) -> usize {
        let (index, new) = self.place(to);
        if let Some(news) = new.then(|| self.door.dial(to)).flatten() {
            self.hear(news);
        }
        index
    }

    /// Starts to read a lane's ring to an endpoint on another island.
    pub fn open(&mut self, to: usize, lane: Lane) {
        let index = self.reach(to);
        let Office { fabric, endpoint, .. } = &*self.office;
        assert!(!fabric.island.has(to));
        // SAFETY: `to` has no port on this fabric, and this is the endpoint's only switch.
        let tap = || Box::new(unsafe { Tap::new(fabric, *endpoint, lane, to) });
        self.peers[index].queue.taps[lane as usize].get_or_insert_with(tap);
    }

    pub fn push(&mut self, to: usize, kind: Kind, body: &[u8]) {
        let index = self.reach(to);
        self.peers[index].push(kind, body);
    }

    pub fn require(&mut self, endpoint: usize) {
        let index = self.reach(endpoint);
        self.peers[index].is_required = true;
        self.report_if_needed(index);
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Linked(endpoint, socket) => {
                let (index, _) = self.place(endpoint);
                match self.peers[index].connect(socket, &self.office) {
                    Ok(()) => self.gossip.greet(&mut self.peers[index]),
                    Err(error) => self.lose(index, error.into()),
                }
            }
            News::Unreachable(endpoint, error) => self.lose(self.places[endpoint].into(), error),
            News::CannotAccept(error) => (self.office.report)(Fault::CannotAccept(error)),
        }
    }

    /// A peer that has had only asides may have finished. It is reported if the job turns out to need it.
    fn lose(&mut self, index: usize, error: io::Error) {
        let peer = &mut self.peers[index];
        peer.disconnect(&self.office);
        peer.fault = (!self.closing && !peer.heard_last).then_some(error);
        self.report_if_needed(index);
    }

    fn report_if_needed(&mut self, index: usize) {
        let (matters, peer) = (self.peers[index].matters(), self.peers[index].endpoint);
        if let Some(error) = self.peers[index].fault.take_if(|_| matters) {
            (self.office.report)(Fault::Lost { peer, address: self.door.addresses[peer], error });
        }
    }

    /// The work that goes by the clock.
    fn tend(&mut self, inlets: &mut [Inlet]) {
        while let Some(news) = self.door.tend() {
            self.hear(news);
        }
        for index in 0..self.peers.len() {
            let peer = &mut self.peers[index];
            peer.rest(inlets);
            if matches!(&peer.link, Link::Up(socket) if socket::is_dead(socket, Duration::ZERO, self.door.limit))
            {
                self.lose(index, ErrorKind::TimedOut.into());
            }
        }
    }

    pub fn say_goodbye(&mut self) {
        self.closing = true;
        self.door.shut();
        self.transmit();
        self.peers.iter_mut().for_each(|peer| peer.push(Kind::Goodbye, &[]));
    }

    pub fn hang_up(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.disconnect(&self.office));
    }
}
