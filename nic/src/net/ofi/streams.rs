//! Streams of bytes over datagrams that may arrive in any order.
//!
//! Each datagram has the job's token, its sender and a sequence number. A receiver takes in all that comes, since the windows
//! of the frames above bound it. A stream opens and ends with its *control* connection. An end that finishes in good order first
//! sends one byte there, so its peer knows that datagrams may still be on their way.

use std::collections::VecDeque;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::endpoint::{Completion, Datagram, FabricAddress, FabricEndpoint, Sent};
use super::rma::Rma;
use super::sequence::Sequence;
use crate::net::rdma::{Operation, Purpose, Rdma, RemoteKey};
use crate::net::stream::{BATCH, Event, Op, Outcomes, Streams};
use crate::net::{Config, Directory, Fault};

/// The sends that one peer may have under way, so that a peer that makes no call cannot hold every slot.
const SENDS_PER_PEER: usize = 8;
/// The control connections are looked at this often, which keeps a system call out of most polls.
const CONTROL_PERIOD: Duration = Duration::from_micros(50);
/// How long a thread sleeps if the provider cannot wake it.
const NAP: Duration = Duration::from_micros(500);
/// A provider's descriptor that is readable before this many sleeps in a row, with no datagram meanwhile, is left alone until
/// it is quiet.
const FALSE_ALARMS: u32 = 32;
/// The byte that an end sends on the control connection before it finishes. No frame of TCP's is this short.
const FINISHED: [u8; 1] = [0xf1];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    token: [u8; 16],
    from: u32,
    sequence: u32,
}

/// The state of the control connection.
#[derive(Default)]
struct Link {
    is_open: bool,
    /// We have finished, so we have read all of this stream, and what comes now belongs to the next.
    is_finished: bool,
    /// When the peer said that it has finished.
    peer_finished: Option<Instant>,
    /// What a receive gives once the data has been read.
    end: Option<Result<usize, Errno>>,
    wants_room: bool,
}

/// Its sequence numbers go on from one stream to the next.
#[derive(Default)]
struct Peer {
    address: Option<FabricAddress>,
    link: Link,
    sent: u32,
    sending: usize,
    arrived: Sequence,
    is_listed: bool,
}

impl Peer {
    fn has_data(&self) -> bool {
        !self.arrived.is_empty() && !self.link.is_finished
    }

    /// The end of the stream, if that is next.
    fn end(&self) -> Option<Result<usize, Errno>> {
        let Link { is_finished, peer_finished, end, .. } = self.link;
        end.filter(|end| is_finished || peer_finished.is_none() || end.is_err())
    }

    fn is_readable(&self) -> bool {
        self.link.is_open && (self.has_data() || self.end().is_some())
    }
}

#[derive(Default)]
struct Peers {
    all: FxHashMap<usize, Peer>,
    /// Those that may be readable, and those that may want room.
    listed: VecDeque<usize>,
    blocked: Vec<usize>,
}

impl Peers {
    /// A peer that may be about to become readable.
    fn list(&mut self, number: usize) -> &mut Peer {
        let peer = self.all.entry(number).or_default();
        if !std::mem::replace(&mut peer.is_listed, true) {
            self.listed.push_back(number);
        }
        peer
    }
}

pub struct FabricStreams {
    endpoint: FabricEndpoint,
    control: Box<dyn Streams>,
    peers: Peers,
    header: Header,
    endpoints: usize,
    directory: Directory,
    link_timeout: Duration,
    /// When the control connections are next looked at.
    control_due: Instant,
    events: Vec<Event>,
    poller: Arc<OwnedFd>,
    /// The sleeps in a row that the provider's descriptor has prevented; and whether the poller watches that descriptor.
    false_alarms: u32,
    is_watching: bool,
    completions: Vec<Completion>,
    fault: Option<Fault>,
    is_aborted: bool,
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

impl FabricStreams {
    /// Also gives what is readable when they have an event, as far as [`Streams::prepare_to_sleep`] says.
    pub fn new(
        endpoint: FabricEndpoint,
        control: Box<dyn Streams>,
        control_poller: &OwnedFd,
        config: &Config,
    ) -> io::Result<(Self, Arc<OwnedFd>)> {
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        for source in [control_poller.as_fd()].into_iter().chain(endpoint.descriptor()) {
            epoll::add(&*poller, source, EventData::new_u64(0), EventFlags::IN)?;
        }
        let streams = Self {
            false_alarms: 0,
            is_watching: true,
            completions: Vec::new(),
            is_aborted: false,
            endpoint,
            control,
            peers: Peers::default(),
            header: Header {
                token: config.secret.datagram_token(),
                from: config.endpoint as u32,
                sequence: 0,
            },
            endpoints: config.shm.node.endpoints(),
            directory: config.directory.clone(),
            link_timeout: config.link_timeout,
            control_due: Instant::now(),
            events: Vec::new(),
            poller: poller.clone(),
            fault: None,
        };
        Ok((streams, poller))
    }

    fn progress(&mut self) {
        if let Err(error) = self.endpoint.progress(&mut self.completions) {
            self.fault.get_or_insert(Fault::CannotAccept(io::Error::other(format!("libfabric: {error}"))));
        }
        if self.completions.is_empty() {
            return;
        }
        let mut completions = std::mem::take(&mut self.completions);
        for completion in completions.drain(..) {
            match completion {
                Completion::Received(datagram) => self.accept(datagram),
                Completion::Sent(to, outcome) => {
                    let peer = self.peers.list(to);
                    peer.sending -= 1;
                    peer.link.end = peer.link.end.or(outcome.err().map(|error| Err(errno(&error))));
                }
                Completion::RmaFailed(peer, error) => {
                    self.fault.get_or_insert(self.control.fault(peer, error));
                }
            }
        }
        self.completions = completions;
    }

    fn accept(&mut self, datagram: Datagram) {
        self.false_alarms = 0;
        let is_ours = |header: &Header| {
            u128::from_ne_bytes(header.token) == u128::from_ne_bytes(self.header.token)
                && (header.from as usize) < self.endpoints
        };
        let header = self.endpoint.bytes(&datagram).get(..size_of::<Header>());
        let Some(header) = header.map(bytemuck::pod_read_unaligned).filter(is_ours) else {
            return self.endpoint.release(datagram);
        };
        let peer = self.peers.list(header.from as usize);
        peer.arrived.accept(header.sequence, datagram, size_of::<Header>(), &mut self.endpoint);
        if !peer.link.is_open || peer.link.is_finished {
            peer.arrived.leave_slots(&mut self.endpoint);
        }
    }

    fn open(&mut self, stream: usize) -> io::Result<()> {
        let peer = self.peers.list(stream);
        if peer.address.is_none() {
            let name = super::name_in(&(self.directory)(stream)?);
            let name =
                name.ok_or_else(|| io::Error::other("it does not use libfabric, and this rank does"))?;
            peer.address = Some(self.endpoint.insert(&name)?);
        }
        peer.link = Link { is_open: true, ..Link::default() };
        Ok(())
    }

    fn read_control(&mut self, stream: usize) {
        let mut bytes = [0; 2];
        let outcome = self.control.run(&mut [Op::Receive(stream, &mut bytes)].into_iter(), true)[0];
        // What the peer sent before its end may have arrived meanwhile.
        self.progress();
        let link = &mut self.peers.list(stream).link;
        match outcome {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(1) if bytes[0] == FINISHED[0] => link.peer_finished = Some(Instant::now()),
            Ok(1..) => link.end = Some(Err(Errno::PROTO)),
            end => link.end = link.end.or(Some(end)),
        }
    }

    /// Passes on the control connections' events, of which those of the job's own streams become the fabric's.
    fn translate(&mut self, events: &mut Vec<Event>) {
        let mut own = std::mem::take(&mut self.events);
        for event in own.drain(..) {
            match event {
                Event::Readable(stream) if stream < self.endpoints => self.read_control(stream),
                Event::Connected(stream) => {
                    events
                        .push(self.open(stream).map_or_else(|error| Event::Lost(stream, error), |()| event));
                }
                _ => events.push(event),
            }
        }
        self.events = own;
    }

    /// Sends as much of `parts` as the provider takes.
    fn send(&mut self, to: usize, parts: &[impl Deref<Target = [u8]>]) -> Result<usize, Errno> {
        let peer = self.peers.all.get_mut(&to).expect("only an open stream is used");
        let address = peer.address.expect("it is open");
        let (len, mut done) = (parts.iter().map(|part| part.len()).sum::<usize>(), 0);
        while done < len && peer.sending < SENDS_PER_PEER {
            let room = self.endpoint.next_len(size_of::<Header>() + len - done) - size_of::<Header>();
            let (header, end, mut at) = (Header { sequence: peer.sent, ..self.header }, done + room, 0);
            let pieces = parts.iter().map(|part| {
                let start = at;
                at += part.len();
                &part[done.clamp(start, at) - start..end.clamp(start, at) - start]
            });
            match self.endpoint.send(address, to, [bytemuck::bytes_of(&header)].into_iter().chain(pieces)) {
                Ok(Sent::Refused) => break,
                Ok(sent) => peer.sending += usize::from(sent == Sent::Started),
                Err(error) => {
                    self.peers.list(to).link.end.get_or_insert(Err(errno(&error)));
                    break;
                }
            }
            (peer.sent, done) = (peer.sent.wrapping_add(1), end);
        }
        if done == 0 { Err(Errno::AGAIN) } else { Ok(done) }
    }

    fn receive(&mut self, from: usize, room: &mut [u8]) -> Result<usize, Errno> {
        let peer = self.peers.all.get_mut(&from).expect("only an open stream is used");
        match peer.has_data() {
            true => Ok(peer.arrived.read(room, &mut self.endpoint)),
            false => peer.end().unwrap_or(Err(Errno::AGAIN)),
        }
    }

    fn link(&mut self, stream: usize) -> Option<&mut Link> {
        self.peers.all.get_mut(&stream).map(|peer| &mut peer.link)
    }
}

impl Streams for FabricStreams {
    fn back_end(&self) -> &'static str {
        "ofi"
    }

    fn connect(&mut self, to: usize) -> io::Result<()> {
        self.control.connect(to)
    }

    fn adopt(&mut self, stream: usize, connection: OwnedFd) -> io::Result<()> {
        self.control.adopt(stream, connection)
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        self.progress();
        events.extend(self.fault.take().map(Event::Fault));
        let now = Instant::now();
        if now >= self.control_due {
            self.control.poll(&mut self.events);
            // Traffic with another job comes this way, and keeps it looking.
            self.control_due = if self.events.is_empty() { now + CONTROL_PERIOD } else { now };
            self.translate(events);
        }
        let Peers { all, listed, blocked } = &mut self.peers;
        // A refusal says nothing of when to try again.
        blocked.retain(|stream| all[stream].link.wants_room);
        events.extend(
            blocked
                .iter()
                .filter(|&stream| all[stream].sending < SENDS_PER_PEER)
                .map(|&stream| Event::Writable(stream)),
        );
        let room = BATCH - events.iter().filter(|event| matches!(event, Event::Readable(_))).count();
        for _ in 0..listed.len().min(room) {
            let stream = listed.pop_front().expect("it has so many");
            let peer = all.get_mut(&stream).expect("it was listed");
            peer.is_listed = peer.is_readable();
            listed.extend(peer.is_listed.then_some(stream));
            events.extend(peer.is_listed.then_some(Event::Readable(stream)));
        }
    }

    fn check_timers(&mut self, events: &mut Vec<Event>) {
        self.control.check_timers(&mut self.events);
        self.translate(events);
        for (&stream, peer) in &self.peers.all {
            let is_overdue = peer.link.peer_finished.is_some_and(|said| said.elapsed() > self.link_timeout);
            if is_overdue
                && peer.link.is_open
                && !peer.link.is_finished
                && peer.arrived.is_empty()
                && peer.sending == 0
                && !peer.link.wants_room
            {
                events.push(Event::Lost(stream, io::ErrorKind::TimedOut.into()));
            }
        }
    }

    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        self.control_due = Instant::now();
        let Peers { all, listed, blocked } = &self.peers;
        let has_completed = self.endpoint.rma.as_ref().is_some_and(|rma| !rma.completed.is_empty());
        if has_completed || self.fault.is_some() || listed.iter().any(|stream| all[stream].is_readable()) {
            return Some(Duration::ZERO);
        }
        let may_sleep = self.endpoint.may_sleep();
        let needs_polling = self.endpoint.needs_polling() || !blocked.is_empty();
        let Some(descriptor) = self.endpoint.descriptor() else { return Some(NAP) };
        let is_quiet = may_sleep
            && poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
        self.false_alarms =
            if is_quiet { 0 } else { self.false_alarms.saturating_add((!needs_polling).into()) };
        let watches = self.false_alarms < FALSE_ALARMS;
        if std::mem::replace(&mut self.is_watching, watches) != watches {
            let flags = if watches { EventFlags::IN } else { EventFlags::empty() };
            epoll::modify(&*self.poller, descriptor, EventData::new_u64(0), flags).expect("it was added");
        }
        if is_quiet { needs_polling.then_some(NAP) } else { Some(if watches { Duration::ZERO } else { NAP }) }
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.endpoint.rma.is_some().then_some(self)
    }

    fn stop(&mut self) {
        self.endpoint.stop();
    }

    fn run(&mut self, ops: &mut dyn Iterator<Item = Op<'_>>, is_guess: bool) -> Outcomes {
        let mut outcomes = [Err(Errno::AGAIN); BATCH];
        is_guess.then(|| self.progress());
        for (op, outcome) in ops.zip(&mut outcomes) {
            *outcome = match op {
                Op::Send(stream, _) | Op::Gather(stream, _) | Op::Receive(stream, _)
                    if stream >= self.endpoints =>
                {
                    self.control.run(&mut [op].into_iter(), is_guess)[0]
                }
                Op::Send(to, bytes) => self.send(to, &[bytes]),
                Op::Gather(to, parts) => self.send(to, parts),
                Op::Receive(from, room) => self.receive(from, room),
            };
        }
        outcomes
    }

    fn watch_for_room(&mut self, stream: usize, watches: bool) {
        let Some(link) = self.link(stream) else { return self.control.watch_for_room(stream, watches) };
        link.wants_room = watches;
        if watches && !self.peers.blocked.contains(&stream) {
            self.peers.blocked.push(stream);
        }
    }

    /// Only streams to other jobs are asked about.
    fn is_delivered(&self, stream: usize) -> bool {
        self.control.is_delivered(stream)
    }

    fn finish(&mut self, stream: usize) {
        let peer = self.peers.list(stream);
        peer.link.is_finished = true;
        peer.arrived.leave_slots(&mut self.endpoint);
        // The socket is empty, so this fails only if the connection has ended, which the next look at it finds.
        let _ = self.control.run(&mut [Op::Send(stream, &FINISHED)].into_iter(), true);
        self.control.finish(stream);
    }

    fn close(&mut self, stream: usize) {
        if let Some(peer) = self.peers.all.get_mut(&stream) {
            peer.link = Link::default();
            peer.arrived.leave_slots(&mut self.endpoint);
        }
        self.control.close(stream);
    }

    fn stop_listening(&mut self) {
        self.control.stop_listening();
    }

    fn fault(&self, to: usize, error: io::Error) -> Fault {
        self.control.fault(to, error)
    }
}

impl FabricStreams {
    /// The endpoint's RMA, unless nothing more may be started.
    fn live_rma(&mut self) -> Option<&mut Rma> {
        self.endpoint.rma.as_mut().filter(|_| !self.is_aborted)
    }
}

impl Rdma for FabricStreams {
    fn least_bytes(&self) -> usize {
        self.endpoint.rma.as_ref().map_or(usize::MAX, |rma| rma.traits.least_bytes)
    }

    fn keeps_words_whole(&self) -> bool {
        self.endpoint.rma.as_ref().is_some_and(|rma| rma.traits.keeps_words_whole)
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, purpose: Purpose) -> Option<(usize, RemoteKey)> {
        // SAFETY: the caller's promise.
        unsafe { self.live_rma()?.register(memory, purpose) }
    }

    fn deregister(&mut self, registration: usize) {
        self.endpoint.rma.iter_mut().for_each(|rma| rma.deregister(registration));
    }

    unsafe fn start(&mut self, operation: Operation) -> bool {
        let address = self.peers.all.get(&operation.peer).and_then(|peer| peer.address);
        let Some((rma, address)) = self.live_rma().zip(address) else { return false };
        // SAFETY: the caller's promise.
        let (is_started, mut failed) = (unsafe { rma.start(operation, address) }, None);
        rma.post_waiting(|peer, error| failed = Some((peer, error)));
        self.fault = self.fault.take().or(failed.map(|(peer, error)| self.control.fault(peer, error)));
        is_started
    }

    fn take_completed(&mut self) -> Option<usize> {
        self.endpoint.rma.as_mut()?.completed.pop_front()
    }

    fn abort(&mut self) {
        self.is_aborted = true;
        if self.endpoint.rma.as_ref().is_some_and(Rma::has_loans) {
            self.endpoint.stop();
            // The news of the failure may not have left, so peers must at least see their connections end.
            let open = self.peers.all.iter().filter(|(_, peer)| peer.link.is_open && !peer.link.is_finished);
            open.for_each(|(&stream, _)| self.control.finish(stream));
        }
    }
}
