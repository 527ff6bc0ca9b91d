//! One connection's state, and what each frame that arrives on it does.
//!
//! # Suspending a connection
//!
//! Either end may send a `Suspend` frame, and the other then sends one too. An end that has sent its own and read the other's
//! ends its direction of the stream. So an end that reads the end of the stream knows that both have read everything. Only then
//! does it connect again, and the frames that it has queued meanwhile stay in order.

use std::io;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use rustix::io::Errno;

use super::frame::{Kind, Sink};
use super::inboxes::Inboxes;
use super::queue::FrameQueue;
use super::{Shared, Streams};
use crate::net::{Config, Fault};
use crate::queue::inbox::{Inbox, Malformed};
use crate::{Lane, ReceiveQueue, Sleeper};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum LinkState {
    /// There is no stream, until there is something to send.
    #[default]
    Closed,
    Dialling,
    Up,
    /// The connection has ended for good.
    Down,
}

/// How far suspending a connection has got.
#[derive(Default)]
pub struct Suspension {
    /// The queue's position when we queued our `Suspend` frame.
    pub said_at: Option<u64>,
    pub is_heard: bool,
    /// We have ended our direction of the stream.
    pub is_finished: bool,
}

#[derive(Default)]
pub struct Peer {
    pub endpoint: usize,
    pub stream: usize,
    /// The peer is a process of another job. Its end is then no fault of this job's, and it has no part in quiescence.
    pub is_remote: bool,
    pub link: LinkState,
    pub queue: FrameQueue,
    /// What a lane may have sent and not yet seen consumed, in either direction.
    pub window: usize,
    /// For each lane: the index of its receive queue while it has one, and the credit that is yet to be returned.
    pub receive_queues: [Option<u32>; 3],
    pub owed: [u32; 3],
    /// The frames of traffic that have arrived.
    pub frames_heard: u64,
    /// The queue's position when the present stream began, and whether records have come on that stream.
    pub resumed_at: u64,
    pub has_sent_records: bool,
    /// The endpoint waits for it, although nothing may have gone either way yet.
    pub is_required: bool,
    /// Its connection is not one of those that may be suspended.
    pub is_pinned: bool,
    /// Otherwise: its key among those, while it is open; and whether it has been used since it was given that key.
    pub age: Option<u64>,
    pub is_recent: bool,
    /// Its stream counts against the limit on connections.
    pub is_counted: bool,
    pub suspension: Suspension,
    /// It is among the peers that each transmission visits.
    pub is_active: bool,
    /// The socket is full, and the poller will say when it is not.
    pub blocked: bool,
    /// What a send was told. The receive that follows finds the end of the stream, after any last frame.
    pub error: Option<Errno>,
    /// Why the link is down, until that has been reported.
    pub fault: Option<io::Error>,
    /// The connection is to end once its rings are empty, so its end is no fault.
    pub is_closing: bool,
    /// Whether we have queued a last frame, and whether one has arrived.
    pub said_last: bool,
    pub heard_last: bool,
    /// Some of its records have been consumed since its socket was last read.
    pub is_being_consumed: bool,
    /// Its queue's position at the last check of the timers.
    pub position_at_last_check: u64,
}

impl Peer {
    pub fn new(endpoint: usize, stream: usize, window: usize) -> Self {
        Self { endpoint, stream, window, queue: FrameQueue::new(window), ..Self::default() }
    }

    pub fn may_be_closed(&self, streams: &dyn Streams) -> bool {
        let has_all = || self.said_last && self.queue.is_empty() && streams.is_delivered(self.stream);
        self.link == LinkState::Down || (self.is_remote && has_all())
    }

    /// Whether it is required, or records have gone either way since its connection was last suspended.
    pub fn matters(&self) -> bool {
        self.is_required || self.has_sent_records || self.queue.position != self.resumed_at
    }

    /// Whether it needs a stream, and has none that is open.
    #[inline]
    pub fn is_unconnected(&self) -> bool {
        self.link == LinkState::Dialling
            || (self.link == LinkState::Closed && (self.is_required || !self.queue.is_empty()))
    }

    pub fn is_settled(&self) -> bool {
        match self.link {
            LinkState::Closed | LinkState::Dialling => !self.matters(),
            LinkState::Up if self.suspension.said_at.is_some() => self.queue.is_empty(),
            LinkState::Up => !self.queue.holds_control(),
            LinkState::Down => true,
        }
    }

    /// Whether a new peer would do as well in its place.
    pub fn is_forgettable(&self) -> bool {
        let owes_nothing = self.owed == [0; 3] && self.receive_queues == [None; 3];
        self.link == LinkState::Closed && !self.is_pinned && owes_nothing && self.queue.is_credited()
    }

    pub fn push(&mut self, kind: Kind, body: &[u8]) {
        if !(self.said_last || self.heard_last) {
            self.queue.push(kind, body);
            self.said_last = matches!(kind, Kind::Failure | Kind::Goodbye);
        }
    }

    /// Returns the credit of each lane that is owed at least `batch`. True if there was any.
    pub fn return_credit(&mut self, batch: usize) -> bool {
        let due = Lane::ALL.map(|lane| (lane, self.owed[lane as usize] as usize));
        let due = due.into_iter().filter(|&(_, bytes)| bytes >= batch);
        let give = |(lane, bytes): (Lane, usize)| {
            self.owed[lane as usize] = 0;
            self.push(Kind::Credit(lane), &bytes.to_ne_bytes());
        };
        due.map(give).count() > 0
    }

    pub fn set_blocked(&mut self, blocked: bool, streams: &mut dyn Streams) {
        if std::mem::replace(&mut self.blocked, blocked) != blocked && self.link == LinkState::Up {
            streams.watch_for_room(self.stream, blocked);
        }
    }

    /// Takes the outcome of a send of `len` bytes, and returns how many have gone.
    pub fn note_send(
        &mut self,
        outcome: Result<usize, Errno>,
        len: usize,
        streams: &mut dyn Streams,
    ) -> usize {
        self.error = self.error.or(outcome.err().filter(|&error| error != Errno::AGAIN));
        self.set_blocked(outcome != Ok(len), streams);
        outcome.unwrap_or(0)
    }

    /// Wakes the senders whose records were refused, if there may now be room.
    pub fn wake_starved_senders(&mut self, config: &Config) {
        std::mem::take(&mut self.queue.starved).then(|| wake_senders(config));
    }

    /// Whether handlers are still working through what it sent before. Reading on would only move its backlog from the
    /// kernel to us; but if they have stopped, control messages must get through.
    pub fn is_ahead(&mut self, receive_queues: &mut [ReceiveQueue]) -> bool {
        std::mem::take(&mut self.is_being_consumed)
            && self
                .receive_queues
                .iter()
                .flatten()
                .any(|&index| receive_queues[index as usize].peek().is_some())
    }
}

pub fn wake_senders(config: &Config) {
    fence(SeqCst);
    let bell = config.shm.bell(config.endpoint);
    bell.ring();
    bell.wake(Sleeper::Program);
}

pub struct Delivery<'a> {
    /// The peer, and its place in the connection table.
    pub peer: (&'a mut Peer, usize),
    pub inboxes: &'a mut Inboxes,
    pub receive_queues: &'a mut Vec<ReceiveQueue>,
    pub shared: &'a Shared,
}

impl Sink for Delivery<'_> {
    #[inline]
    fn inbox(&mut self, lane: Lane) -> &mut Inbox {
        let (peer, place) = &mut self.peer;
        let index = peer.receive_queues[lane as usize]
            .get_or_insert_with(|| self.inboxes.add(self.receive_queues, *place, peer.endpoint, lane));
        self.receive_queues[*index as usize].inbox()
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        let (Shared { config: config @ Config { shm, endpoint, report, .. }, control }, peer) =
            (self.shared, &mut *self.peer.0);
        peer.frames_heard += u64::from(kind.is_traffic());
        match kind {
            Kind::Records(_) => {
                (peer.has_sent_records, peer.is_recent) = (true, true);
                // The thread that received them may leave them for another.
                shm.bell(*endpoint).ring();
            }
            Kind::Credit(lane) => {
                peer.queue.credit(lane, bytemuck::pod_read_unaligned(bytes))?;
                peer.wake_starved_senders(config);
            }
            Kind::Control | Kind::BestEffort => {
                (peer.is_pinned, peer.is_required) = (true, peer.is_required || kind == Kind::Control);
                control
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push_back((peer.endpoint, bytes.into()));
                fence(SeqCst);
                shm.bell(*endpoint).wake(Sleeper::Program);
            }
            Kind::Suspend if peer.is_remote => {
                return Err(Malformed("a suspension, which another job cannot ask for"));
            }
            Kind::Suspend => peer.suspension.is_heard = true,
            Kind::Failure => {
                let [culprit, code]: [u32; 2] = bytemuck::pod_read_unaligned(&bytes[..8]);
                let (culprit, cause) = (culprit as usize, String::from_utf8_lossy(&bytes[8..]).into());
                match peer.is_remote {
                    true => peer.fault = Some(io::Error::other(format!("rank {culprit} {cause}"))),
                    false if culprit < shm.node.endpoints() => report(Fault::Told { culprit, code, cause }),
                    false => return Err(Malformed("news of a rank that does not exist")),
                }
                peer.heard_last = true;
            }
            Kind::Goodbye => peer.heard_last = true,
        }
        Ok(())
    }
}
