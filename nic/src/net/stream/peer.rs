//! One connection's state, and what each frame that arrives on it does.

use std::io;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::fence;

use rustix::io::Errno;

use super::frame::{Kind, Sink};
use super::queue::FrameQueue;
use super::{Shared, Streams};
use crate::bell::Sleeper;
use crate::net::{Config, Fault};
use crate::queue::inbox::{Inbox, Malformed};
use crate::{Lane, ReceiveQueue};

/// The endpoint of a place in a table that is free again.
pub const NOBODY: usize = usize::MAX;

#[derive(Default, PartialEq, Eq)]
pub enum LinkState {
    #[default]
    Dialling,
    Up,
    Down,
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
    /// For each lane: the index of its receive queue at this endpoint, once the lane is in use.
    pub receive_queues: [Option<usize>; 3],
    /// The frames that have arrived, apart from best-effort control messages.
    pub frames_heard: u64,
    /// The endpoint waits for it, although nothing may have gone either way yet.
    pub is_required: bool,
    /// The socket is full, and the poller will say when it is not.
    pub blocked: bool,
    /// What a send was told. The receive that follows finds the end of the stream, after any last frame.
    pub error: Option<Errno>,
    /// Why the link is down, until that has been reported.
    pub fault: Option<std::io::Error>,
    /// The connection is to end once its rings are empty, so its end is no fault.
    pub is_closing: bool,
    /// Whether we have queued a last frame, and whether one has arrived.
    pub said_last: bool,
    pub heard_last: bool,
    /// Its queue's position at the last request for progress.
    pub requested: u64,
    /// The sum of its inboxes' positions at the last look, and of its frames at the last check of the timers.
    pub consumed: u64,
    pub frames_at_last_check: u64,
}

impl Peer {
    pub fn new(endpoint: usize, stream: usize, window: usize) -> Self {
        Self { endpoint, stream, window, queue: FrameQueue::new(window), ..Self::default() }
    }

    pub fn may_be_closed(&self, streams: &dyn Streams) -> bool {
        let has_all =
            || self.said_last && self.queue.waiting().is_empty() && streams.is_delivered(self.stream);
        self.link == LinkState::Down || (self.is_remote && has_all())
    }

    /// Whether it is required, or anything but best-effort control messages has gone either way.
    pub fn matters(&self) -> bool {
        self.is_required || self.queue.frames + self.frames_heard > 0
    }

    pub fn is_settled(&self) -> bool {
        match self.link {
            LinkState::Dialling => !self.matters(),
            LinkState::Up => !self.queue.holds_control(),
            LinkState::Down => true,
        }
    }

    pub fn push(&mut self, kind: Kind, body: &[u8]) {
        if !(self.said_last || self.heard_last) {
            self.queue.push(kind, body);
            self.said_last = matches!(kind, Kind::Failure | Kind::Goodbye);
        }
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

    /// Wakes the senders of long records, if they were refused and there may be room.
    pub fn wake_starved_senders(&mut self, config: &Config) {
        if std::mem::take(&mut self.queue.starved) {
            fence(SeqCst);
            let bell = config.shm.bell(config.endpoint);
            bell.ring();
            bell.wake(Sleeper::Program);
        }
    }

    /// Whether handlers are still working through what it sent before. Reading on would only move its backlog from the
    /// kernel to us; but if they have stopped, control messages must get through.
    pub fn is_ahead(&mut self, receive_queues: &mut [ReceiveQueue]) -> bool {
        let (mut consumed, mut backlog) = (0, false);
        for &index in self.receive_queues.iter().flatten() {
            consumed += receive_queues[index].position();
            backlog |= receive_queues[index].inbox().peek().is_some();
        }
        std::mem::replace(&mut self.consumed, consumed) != consumed && backlog
    }

    /// Frees its buffers if no frame has gone either way since the last call.
    pub fn free_idle_buffers(&mut self, receive_queues: &mut [ReceiveQueue]) {
        let frames = self.queue.frames + self.frames_heard;
        if std::mem::replace(&mut self.frames_at_last_check, frames) == frames {
            self.queue.shrink();
            self.receive_queues.iter().flatten().for_each(|&index| receive_queues[index].inbox().shrink());
        }
    }
}

pub struct Delivery<'a> {
    pub peer: &'a mut Peer,
    pub receive_queues: &'a mut Vec<ReceiveQueue>,
    pub shared: &'a Shared,
}

impl Sink for Delivery<'_> {
    #[inline]
    fn inbox(&mut self, lane: Lane) -> &mut Inbox {
        let index = *self.peer.receive_queues[lane as usize].get_or_insert_with(|| {
            let (queue, vacant) = (
                ReceiveQueue::new(self.peer.endpoint, lane, None),
                self.receive_queues.iter().position(|queue| queue.sender() == NOBODY),
            );
            match vacant {
                Some(index) => self.receive_queues[index] = queue,
                None => self.receive_queues.push(queue),
            }
            vacant.unwrap_or(self.receive_queues.len() - 1)
        });
        self.receive_queues[index].inbox()
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        let (Shared { config: config @ Config { shm, endpoint, report, .. }, control }, peer) =
            (self.shared, &mut *self.peer);
        let known = |endpoint: u64| {
            let exists = (endpoint as usize) < shm.geometry().endpoints;
            exists.then_some(endpoint as usize).ok_or(Malformed("news of a rank that does not exist"))
        };
        peer.frames_heard += u64::from(kind != Kind::BestEffort);
        match kind {
            // The thread that received them may leave them for another.
            Kind::Records(_) => shm.bell(*endpoint).ring(),
            Kind::Credit(lane) => {
                peer.queue.credit(lane, bytemuck::pod_read_unaligned(bytes))?;
                peer.wake_starved_senders(config);
            }
            Kind::Control | Kind::BestEffort => {
                control
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push_back((peer.endpoint, bytes.into()));
                fence(SeqCst);
                shm.bell(*endpoint).wake(Sleeper::Program);
            }
            Kind::Congestion => {
                for entry in bytes.chunks(16) {
                    let [endpoint, changes] = bytemuck::pod_read_unaligned(entry);
                    shm.learn_congestion(known(endpoint)?, changes);
                }
            }
            Kind::Failure => {
                let [culprit, code]: [u32; 2] = bytemuck::pod_read_unaligned(&bytes[..8]);
                let cause = String::from_utf8_lossy(&bytes[8..]).into();
                match peer.is_remote {
                    true => peer.fault = Some(io::Error::other(format!("rank {culprit} {cause}"))),
                    false => report(Fault::Told { culprit: known(culprit.into())?, code, cause }),
                }
                peer.heard_last = true;
            }
            Kind::Goodbye => peer.heard_last = true,
        }
        Ok(())
    }
}
