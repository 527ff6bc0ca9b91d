//! A [`Network`] over reliable streams of bytes: frames, windows, control messages and the news of failures.
//!
//! It touches no socket. A back end gives it [`Streams`], so TCP and the simulated network run the same code.

pub mod frame;
mod inboxes;
mod peer;
mod queue;
mod table;

use std::collections::VecDeque;
use std::io;
use std::io::IoSlice;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use frame::Kind;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::AsFd;
use rustix::io::Errno;
use table::ConnectionTable;

use super::{Body, Config, Counters, Ended, Network, Urgency};
use crate::net::Fault;
use crate::net::rdma::Rdma;
use crate::queue::consumer::RingConsumer;
use crate::{Lane, ProgressRequest, ReceiveQueue};

/// The most operations in one batch.
pub const BATCH: usize = 32;
/// How long an endpoint of a failed job waits for its peers to learn why.
const FAILURE_LINGER: Duration = Duration::from_millis(200);
/// The most endpoints that one request for progress goes to, when the requester cannot say which it is blocked on.
const MAX_REQUESTED: usize = 8;

/// An operation on a stream. The stream to one of the job's endpoints has that endpoint's number, and others have higher ones.
pub enum Op<'a> {
    Send(usize, &'a [u8]),
    /// A send of several slices. It must be the only operation in its batch.
    Gather(usize, &'a [IoSlice<'a>]),
    Receive(usize, &'a mut [u8]),
}

/// For each operation: the bytes moved, or `AGAIN`, or what is wrong with its stream.
pub type Outcomes = [Result<usize, Errno>; BATCH];

/// What has happened to a stream.
pub enum Event {
    Connected(usize),
    Readable(usize),
    Writable(usize),
    Lost(usize, io::Error),
    /// The job cannot go on, whatever the state of any stream.
    Fault(Fault),
}

/// One endpoint's streams. Two endpoints have at most one at a time, whichever connects. No call waits for another rank.
pub trait Streams: Send {
    /// As [`Network::back_end`].
    fn back_end(&self) -> &'static str;
    /// Starts to connect to one of the job's endpoints. An event tells the outcome, unless this does.
    fn connect(&mut self, to: usize) -> io::Result<()>;
    /// Takes a connection that is open already.
    fn adopt(&mut self, stream: usize, connection: OwnedFd) -> io::Result<()>;
    /// Adds what has happened, with at most [`BATCH`] streams that are readable.
    fn poll(&mut self, events: &mut Vec<Event>);
    /// Does the work that goes by the clock, which may find dead links.
    fn check_timers(&mut self, events: &mut Vec<Event>);
    /// As [`Network::prepare_to_sleep`].
    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        None
    }
    /// Their RDMA, if they have any.
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        None
    }
    /// For when every stream has been closed.
    fn stop(&mut self) {}
    /// Runs at most [`BATCH`] operations, each on an open stream of its own. A `guess` will probably find nothing.
    fn run(&mut self, ops: &mut dyn Iterator<Item = Op<'_>>, is_guess: bool) -> Outcomes;
    /// Says whether `poll` is to report that a stream is writable.
    fn watch_for_room(&mut self, stream: usize, watches: bool);
    /// Whether the other end can read all that was sent, even if this end closes now.
    fn is_delivered(&self, stream: usize) -> bool;
    /// Ends this direction of a stream. The other end may then connect again, and its new stream replaces this one.
    fn finish(&mut self, stream: usize);

    /// Ends a stream, whether or not it is open.
    fn close(&mut self, stream: usize);
    /// Lets no further endpoint connect.
    fn stop_listening(&mut self);
    /// The fault for a stream to one of the job's endpoints that has ended with `error`.
    fn fault(&self, to: usize, error: io::Error) -> Fault;
}

/// Carries requests for progress, which must reach a co-processor that sleeps through ordinary traffic. They may be lost.
pub trait Requests: Send + Sync {
    /// True if it went out.
    fn send(&self, to: usize, request: ProgressRequest) -> bool;
    fn receive(&self) -> Option<ProgressRequest>;
    /// What is readable when there may be one to receive.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// What the parts of a network share.
struct Shared {
    config: Config,
    /// Control messages with their senders, as they arrived.
    control: Mutex<VecDeque<(usize, Vec<u8>)>>,
}

struct StreamNetwork {
    shared: Arc<Shared>,
    table: Mutex<ConnectionTable>,
    /// This descriptor is readable when the streams have an event.
    poller: Arc<OwnedFd>,
    requests: Option<Box<dyn Requests>>,
    transmissions: AtomicU64,
}

/// A network on these streams. `poller` must be readable whenever they have an event.
pub fn network(
    config: Config,
    streams: Box<dyn Streams>,
    poller: Arc<OwnedFd>,
    requests: Option<Box<dyn Requests>>,
) -> Box<dyn Network> {
    let shared = Arc::new(Shared { config, control: Mutex::default() });
    let table = Mutex::new(ConnectionTable::new(shared.clone(), streams));
    Box::new(StreamNetwork { shared, table, poller, requests, transmissions: 0.into() })
}

impl StreamNetwork {
    #[inline]
    fn table(&self) -> MutexGuard<'_, ConnectionTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Network for StreamNetwork {
    fn back_end(&self) -> &'static str {
        self.table().streams.back_end()
    }

    fn connect(&self, to: usize) {
        self.table().post(to, Urgency::Awaited, None);
    }

    fn open(&self, to: usize, lane: Lane, ring: RingConsumer) {
        self.table().peer(to).queue.consumers[lane as usize] = Some(Box::new(ring));
    }

    fn close_ring(&self, to: usize, lane: Lane) {
        self.table().peer(to).queue.consumers[lane as usize] = None;
    }

    fn push(&self, to: usize, lane: Lane, header: u64, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let (Config { shm, endpoint, .. }, is_queued) =
            (&self.shared.config, self.table().push(to, lane, header, fill));
        shm.transmit_bell(*endpoint).ring();
        is_queued
    }

    fn push_long(&self, to: usize, lane: Lane, tag: u64, head: &[u8], body: Body<'_>) -> Option<usize> {
        let Config { shm, endpoint, program_sends, .. } = &self.shared.config;
        let sends = *program_sends || lane == Lane::Handlers;
        let taken = self.table().push_long(to, lane, (tag, head, body), sends);
        if !sends {
            fence(SeqCst);
            shm.transmit_bell(*endpoint).ring();
        }
        taken
    }

    fn transmit(&self) {
        self.table().transmit();
    }

    fn exchange(&self, receive_queues: &mut Vec<ReceiveQueue>) -> bool {
        let mut table = self.table();
        let sent = table.transmit();
        if sent {
            self.transmissions.fetch_add(1, Relaxed);
        }
        table.receive(receive_queues) | sent
    }

    fn answer(&self, receive_queues: &mut Vec<ReceiveQueue>) -> bool {
        let mut table = self.table();
        table.give_credit(receive_queues);
        table.transmit()
    }

    fn transmissions(&self) -> u64 {
        self.transmissions.load(Relaxed)
    }

    fn post(&self, to: usize, urgency: Urgency, message: &[u8]) {
        self.table().post(to, urgency, Some(message));
    }

    fn collect(&self, wanted: &dyn Fn(usize, &[u8]) -> bool) -> Option<(usize, Vec<u8>)> {
        let mut control = self.shared.control.lock().unwrap_or_else(PoisonError::into_inner);
        let index = control.iter().position(|(from, message)| wanted(*from, message))?;
        control.remove(index)
    }

    fn is_settled(&self) -> bool {
        self.table().is_settled()
    }

    fn counters(&self) -> Counters {
        self.table().counters()
    }

    fn request_progress(&self, to: Option<usize>, request: ProgressRequest) -> bool {
        let send = |to| self.requests.as_ref().is_some_and(|requests| requests.send(to, request));
        let all = || Vec::from_iter(self.table().take_receivers().take(MAX_REQUESTED));
        to.map_or_else(|| all().into_iter().fold(false, |any, to| send(to) | any), send)
    }

    fn take_progress_request(&self) -> Option<ProgressRequest> {
        self.requests.as_ref()?.receive()
    }

    fn descriptor(&self, for_requests: bool) -> Option<BorrowedFd<'_>> {
        if for_requests { self.requests.as_ref()?.descriptor() } else { Some(self.poller.as_fd()) }
    }

    fn prepare_to_sleep(&self) -> Option<Duration> {
        self.table().streams.prepare_to_sleep()
    }

    fn with_rdma(&self, visit: &mut dyn FnMut(&mut dyn Rdma)) {
        self.table().streams.rdma().map(visit);
    }

    fn adopt(&self, peer: usize, connection: OwnedFd) -> io::Result<()> {
        self.table().adopt(peer, connection)
    }

    fn disconnect(&self, peer: usize) {
        self.table().say_goodbye(|one| one == peer);
    }

    fn take_ended(&self, receive_queues: &mut Vec<ReceiveQueue>) -> Option<Ended> {
        self.table().take_ended(receive_queues)
    }

    /// Each peer closes its end when it reads our last frame. Closing ours first could discard what has not yet been
    /// delivered. A process of another job may compute for long, so delivery is all that we wait for there.
    fn close(&self, receive_queues: &mut Vec<ReceiveQueue>) {
        let (mut table, start) = (self.table(), Instant::now());
        table.streams.stop_listening();
        loop {
            table.say_goodbye(|_| true);
            table.receive(receive_queues);
            let late = self.shared.config.shm.status().has_failed() && start.elapsed() >= FAILURE_LINGER;
            if late || table.peers.iter().all(|(_, peer)| peer.may_be_closed(&*table.streams)) {
                return table.close_all();
            }
            if !table.transmit() {
                let limit = (start.elapsed() / 8).min(FAILURE_LINGER / 4);
                let limit =
                    table.streams.prepare_to_sleep().map_or(limit, |nap| nap.min(limit)).try_into().ok();
                // However it ends, the loop looks again.
                let _ = poll(&mut [PollFd::new(&self.poller, PollFlags::IN)], limit.as_ref());
            }
        }
    }
}
