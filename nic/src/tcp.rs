//! TCP between islands.
//!
//! A sender writes records into a ring, as it does for a neighbour. Whoever runs the step gathers all that is there into
//! one frame, so batching needs no flush call. Two endpoints have one connection, opened on first use, which carries
//! the three lanes and *letters*: short notes that need no handler, from which the layer above builds its meetings.

mod backend;
mod door;
mod foreign;
mod frame;
mod inbox;
mod peer;
mod poller;
mod queue;
mod socket;
mod switch;
mod waker;

pub use foreign::{Arrival, Gate, Links, Parley};
pub(crate) use inbox::Inbox;
pub use socket::listen;
pub use waker::bind_waker;

use crate::bell::{Sleeper, Ticket};
use crate::fabric::Fabric;
use crate::handshake::Secret;
use crate::inbound::Inlet;
use crate::layout::{Lane, ProgressRequest};
use frame::Kind;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::*, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use switch::Switch;
use waker::Waker;

/// How long an endpoint of a failed job waits for its peers to learn why.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// The longest sleep, because someone must look for dead links.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// The most endpoints that one request for progress goes to, when the requester cannot say which it is blocked on.
const MAX_REQUESTED: usize = 8;

/// What an endpoint needs to reach the others.
pub struct Config {
    /// Where each endpoint listens.
    pub addresses: Arc<[SocketAddr]>,
    /// Where each takes requests for progress, if it does.
    pub wake_addresses: Arc<[Option<SocketAddr>]>,
    /// What they prove that they know.
    pub secret: Secret,
    /// Whether to try io_uring. [`Network::is_io_uring`] says if it worked.
    pub io_uring: bool,
    /// How long a peer's kernel may be silent.
    pub link_timeout: Duration,
    /// Whether the program's threads may write long records to a socket themselves.
    pub program_sends: bool,
}

/// Why the job cannot go on.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Fault {
    /// A peer says that it has failed, or that another endpoint has.
    Told { culprit: usize, code: u32, cause: String },
    /// A connection ended or could not be made. `TimedOut` with no number of the kernel's means that the link timeout has passed.
    Lost { peer: usize, address: SocketAddr, error: io::Error },
    /// The kernel refuses this endpoint's listener.
    CannotAccept(io::Error),
}

/// Whether the job waits for a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// It does, so the letter counts as traffic.
    Awaited,
    /// It only asks or tells how the job is doing, and may be lost.
    Aside,
}

/// The data of a long record.
pub(crate) enum Body<'a> {
    Slice(&'a [u8]),
    /// Its length, and what fills a buffer from its start.
    Copied(usize, &'a mut dyn FnMut(&mut [u8])),
}

/// What the parts of a network share.
struct Office {
    fabric: Arc<Fabric>,
    endpoint: usize,
    poller: Arc<OwnedFd>,
    /// Letters with their senders, as they arrived.
    mail: Mutex<VecDeque<(usize, Vec<u8>)>>,
    report: Box<dyn Fn(Fault) + Send + Sync>,
}

/// One endpoint's connections.
pub struct Network {
    office: Arc<Office>,
    switch: Mutex<Switch>,
    waker: Option<Waker>,
    program_sends: bool,
    /// The steps that found something queued by another thread.
    departures: AtomicU64,
}

/// Why io_uring cannot be used here, if it cannot.
pub fn io_uring_works() -> io::Result<()> {
    backend::Backend::io_uring().map(drop)
}

impl Network {
    /// `report` must publish the job's failure on the fabric, and must not call this network.
    pub fn new(
        fabric: &Arc<Fabric>,
        endpoint: usize,
        (listener, wake_socket): (TcpListener, Option<UdpSocket>),
        config: &Config,
        report: impl Fn(Fault) + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        assert!(fabric.island.has(endpoint) && !fabric.station(endpoint).has_network.swap(true, Relaxed));
        let (poller, report) = (Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?), Box::new(report));
        let office =
            Arc::new(Office { fabric: fabric.clone(), endpoint, poller, mail: Mutex::default(), report });
        // SAFETY: the flag above lets one caller get here for this endpoint.
        let switch = Mutex::new(unsafe { Switch::new(office.clone(), listener, config) }?);
        Ok(Arc::new(Self {
            office,
            switch,
            waker: wake_socket.map(|socket| Waker::new(socket, config.secret, config.wake_addresses.clone())),
            program_sends: config.program_sends,
            departures: AtomicU64::new(0),
        }))
    }

    #[inline]
    fn switch(&self) -> MutexGuard<'_, Switch> {
        self.switch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether sends and receives go through io_uring.
    pub fn is_io_uring(&self) -> bool {
        self.switch().is_io_uring()
    }

    pub(crate) fn open(&self, to: usize, lane: Lane) {
        self.switch().open(to, lane);
    }

    pub(crate) fn push_long(
        &self,
        to: usize,
        lane: Lane,
        tag: u64,
        head: &[u8],
        body: Body<'_>,
    ) -> Option<usize> {
        let sends = self.program_sends || lane == Lane::Handlers;
        let taken = self.switch().push_long(to, lane, (tag, head, body), sends);
        if !sends {
            fence(SeqCst);
            self.office.fabric.departures(self.office.endpoint).ring();
        }
        taken
    }

    pub(crate) fn exchange(&self, inlets: &mut Vec<Inlet>) -> bool {
        let mut switch = self.switch();
        let sent = switch.transmit();
        if sent {
            self.departures.fetch_add(1, Relaxed);
        }
        switch.receive(inlets) | sent
    }

    pub(crate) fn answer(&self, inlets: &mut [Inlet]) -> bool {
        let mut switch = self.switch();
        switch.give_credit(inlets);
        switch.transmit()
    }

    /// Sends what has been queued, as far as the sockets take it now. After a failure, that is the news of it.
    pub fn transmit(&self) {
        self.switch().transmit();
    }

    /// Asks the co-processor of `to` to run the step. True if the request went out.
    pub fn request_progress(&self, to: usize, request: ProgressRequest) -> bool {
        self.waker.as_ref().is_some_and(|waker| waker.send(to, request))
    }

    /// The same for some of the endpoints that have been sent records since this last asked them.
    pub fn request_progress_of_receivers(&self, request: ProgressRequest) -> bool {
        let mut switch = self.switch();
        switch
            .take_receivers()
            .take(MAX_REQUESTED)
            .fold(false, |any, to| self.request_progress(to, request) | any)
    }

    /// A number that changes whenever a step begins by sending what another thread had queued.
    pub fn departures(&self) -> u64 {
        self.departures.load(Relaxed)
    }

    /// Sends a letter of 1 byte to 256 KiB to any other endpoint. Letters to one endpoint stay in order.
    pub fn post(&self, to: usize, urgency: Urgency, letter: &[u8]) {
        let mut switch = self.switch();
        switch.push(to, if urgency == Urgency::Awaited { Kind::Letter } else { Kind::Aside }, letter);
        switch.transmit();
    }

    /// Connects to an endpoint that is to send first, so that its death is noticed even if it never does.
    pub fn require(&self, endpoint: usize) {
        self.switch().require(endpoint);
    }

    /// Takes the first letter that is `wanted`, with its sender. A letter's arrival wakes the program's threads.
    pub fn collect(&self, wanted: impl Fn(usize, &[u8]) -> bool) -> Option<(usize, Vec<u8>)> {
        let mut mail = self.office.mail.lock().unwrap_or_else(PoisonError::into_inner);
        let index = mail.iter().position(|(from, letter)| wanted(*from, letter))?;
        mail.remove(index)
    }

    /// Whether every connection that the job needs is open, and the kernel has every letter that it waits for.
    pub fn is_settled(&self) -> bool {
        self.switch().peers().iter().all(peer::Peer::is_settled)
    }

    /// The wrapping sums of the bytes of records that it has queued for sockets, and that it has taken from rings.
    pub fn positions(&self) -> [u64; 2] {
        let switch = self.switch();
        let queues = || switch.peers().iter().map(|peer| &peer.queue);
        let taken = queues().flat_map(|queue| queue.taps.iter().flatten()).map(|tap| tap.reader.position());
        [queues().map(|queue| queue.position).fold(0, u64::wrapping_add), taken.fold(0, u64::wrapping_add)]
    }

    /// The frames sent less those received, wrapping, without asides. The job's sum is the number in flight.
    pub fn balance(&self) -> u64 {
        let balance = |peer: &peer::Peer| peer.queue.frames.wrapping_sub(peer.frames_heard);
        self.switch().peers().iter().map(balance).fold(0, u64::wrapping_add)
    }

    /// As [`crate::Doorbell::sleep`], but for at most a second. If it `listens`, a socket that is ready also ends it.
    /// If a co-processor does not listen, a request for progress ends it. One thread of each kind may sleep here at a time.
    pub fn sleep(&self, ticket: Ticket, listens: bool, limit: Option<Duration>) -> bool {
        let Office { fabric, endpoint, poller, .. } = &*self.office;
        let knocker = &fabric.knockers(*endpoint).expect("its island is not the whole job").0
            [ticket.sleeper() as usize];
        let waker = self.waker.as_ref().filter(|_| !listens && ticket.sleeper() == Sleeper::Coprocessor);
        let second = waker.map_or(poller.as_fd(), AsFd::as_fd);
        let mut watched = [PollFd::new(knocker, PollFlags::IN), PollFd::new(&second, PollFlags::IN)];
        let count = 1 + usize::from(waker.is_some() || (listens && !fabric.status().has_failed()));
        let limit = timespec(limit.unwrap_or(LONGEST_SLEEP));
        let mut woken = poll(&mut watched[..count], limit.as_ref()) != Ok(0);
        if let Some(waker) = waker.filter(|_| !watched[1].revents().is_empty()) {
            match waker.receive() {
                Some(request) => {
                    fabric.station(*endpoint).progress.request.store(bytemuck::cast(request), Relaxed)
                }
                // A stranger can then take the core from the rank no more often than the tick does.
                None => woken = poll(&mut watched[..1], limit.as_ref()) != Ok(0),
            }
        }
        if !watched[0].revents().is_empty() {
            rustix::io::read(knocker, &mut [0; 8]).expect("only this thread takes its knocks");
        }
        fence(SeqCst);
        woken
    }

    /// Each peer closes its end when it reads our last frame. Closing ours first could discard what the kernel has not
    /// yet delivered.
    pub(crate) fn close(&self, inlets: &mut Vec<Inlet>) {
        let (mut switch, start) = (self.switch(), Instant::now());
        switch.say_goodbye();
        loop {
            switch.transmit();
            switch.receive(inlets);
            let late = self.office.fabric.status().has_failed() && start.elapsed() >= LAST_WORDS;
            if late || switch.peers().iter().all(peer::Peer::is_down) {
                return switch.hang_up();
            }
            if !switch.transmit() {
                // However it ends, the loop looks again.
                let _ = poll(
                    &mut [PollFd::new(&self.office.poller, PollFlags::IN)],
                    timespec(LAST_WORDS / 4).as_ref(),
                );
            }
        }
    }
}

fn timespec(limit: Duration) -> Option<Timespec> {
    limit.min(LONGEST_SLEEP).try_into().ok()
}
