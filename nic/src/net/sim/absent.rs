//! A network whose other hosts do not exist, so that one real host can stand in a job of any size.
//!
//! Each absent peer consumes the records that it is sent and returns their credit. It echoes control messages, and agrees to
//! suspend or end its connection. It starts nothing itself.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use crate::Lane;
use crate::net::stream::frame::{Kind, MAX_FRAME_BYTES, Parser, Sink};
use crate::net::stream::{self, BATCH, Event, Op, Outcomes, Streams};
use crate::net::{Address, Config, Fault, Listener, Network};
use crate::queue::inbox::{Inbox, Malformed};

/// A listener for one endpoint. `records` counts the records that the absent peers have consumed.
pub fn absent_hosts(records: Arc<AtomicU64>) -> Box<dyn Listener> {
    Box::new(AbsentHosts { peers: BTreeMap::new(), new: Vec::new(), records })
}

struct AbsentHosts {
    peers: BTreeMap<usize, (Parser, AbsentPeer)>,
    new: Vec<usize>,
    records: Arc<AtomicU64>,
}

#[derive(Default)]
struct AbsentPeer {
    inbox: Inbox,
    records: u64,
    answers: VecDeque<u8>,
    has_ended: bool,
}

impl Sink for AbsentPeer {
    fn inbox(&mut self, _: Lane) -> &mut Inbox {
        &mut self.inbox
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        let mut answer = |kind: Kind, bytes: &[u8]| {
            self.answers.extend(kind.header(bytes.len()).to_ne_bytes().iter().chain(bytes))
        };
        match kind {
            Kind::Records(lane) => {
                while self.inbox.peek().is_some() {
                    self.inbox.take();
                    self.records += 1;
                }
                answer(Kind::Credit(lane), &self.inbox.take_consumed().to_ne_bytes());
            }
            Kind::Control | Kind::Suspend => answer(kind, bytes),
            _ => {}
        }
        self.has_ended |= matches!(kind, Kind::Suspend | Kind::Failure | Kind::Goodbye);
        Ok(())
    }
}

impl Listener for AbsentHosts {
    fn address(&self) -> Address {
        "a host among absent ones".into()
    }

    /// Its descriptor is always readable, so its endpoint never sleeps.
    fn start(self: Box<Self>, config: Config) -> io::Result<Box<dyn Network>> {
        Ok(stream::network(config, self, Arc::new(eventfd(1, EventfdFlags::CLOEXEC)?), None))
    }
}

impl AbsentHosts {
    fn send(&mut self, to: usize, bytes: &[u8]) -> usize {
        let (parser, peer) = self.peers.get_mut(&to).expect("only an open stream is used");
        parser.feed(bytes, peer).expect("an endpoint sends only sound frames");
        self.records.fetch_add(std::mem::take(&mut peer.records), Relaxed);
        bytes.len()
    }

    fn receive(&mut self, from: usize, room: &mut [u8]) -> Result<usize, Errno> {
        let (_, peer) = self.peers.get_mut(&from).expect("only an open stream is used");
        let len = io::Read::read(&mut peer.answers, room).expect("it is in memory");
        if len > 0 || peer.has_ended { Ok(len) } else { Err(Errno::AGAIN) }
    }
}

impl Streams for AbsentHosts {
    fn back_end(&self) -> &'static str {
        "sim"
    }

    fn connect(&mut self, to: usize) -> io::Result<()> {
        self.peers.insert(to, (Parser::new(MAX_FRAME_BYTES), AbsentPeer::default()));
        self.new.push(to);
        Ok(())
    }

    fn adopt(&mut self, _: usize, _: OwnedFd) -> io::Result<()> {
        Err(io::Error::other("a simulated network cannot reach another job"))
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        events.extend(self.new.drain(..).map(Event::Connected));
        let readable = self.peers.iter().filter(|(_, (_, peer))| peer.has_ended || !peer.answers.is_empty());
        events.extend(readable.take(BATCH).map(|(&peer, _)| Event::Readable(peer)));
    }

    fn check_timers(&mut self, _: &mut Vec<Event>) {}

    fn run(&mut self, ops: &mut dyn Iterator<Item = Op<'_>>, _: bool) -> Outcomes {
        let mut outcomes = [Err(Errno::AGAIN); BATCH];
        for (outcome, op) in outcomes.iter_mut().zip(ops) {
            *outcome = match op {
                Op::Send(to, bytes) => Ok(self.send(to, bytes)),
                Op::Gather(to, parts) => Ok(parts.iter().map(|part| self.send(to, part)).sum()),
                Op::Receive(from, room) => self.receive(from, room),
            };
        }
        outcomes
    }

    fn watch_for_room(&mut self, _: usize, _: bool) {}

    fn is_delivered(&self, _: usize) -> bool {
        true
    }

    fn finish(&mut self, _: usize) {}

    fn close(&mut self, peer: usize) {
        self.peers.remove(&peer);
    }

    fn stop_listening(&mut self) {}

    fn fault(&self, peer: usize, error: io::Error) -> Fault {
        Fault::Lost { peer, address: format!("absent endpoint {peer}"), error }
    }
}
