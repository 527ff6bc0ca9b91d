//! One connection's state, and what each frame that arrives on it does.

use std::io;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::fence;

use rustix::io::Errno;

use super::frame::{Kind, Sink};
use super::queue::Queue;
use super::{Shared, Streams};
use crate::bell::Sleeper;
use crate::net::{Config, Fault};
use crate::queue::inbox::{Inbox, Malformed};
use crate::{Inlet, Lane};

/// The endpoint of a place in a table that is free again.
pub const NOBODY: usize = usize::MAX;

#[derive(Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Dialling,
    Up,
    Down,
}

#[derive(Default)]
pub struct Peer {
    pub endpoint: usize,
    pub stream: usize,
    /// It is a process of another job. Its end is then no fault of this job's, and it has no part in quiescence.
    pub is_remote: bool,
    pub link: Link,
    pub queue: Queue,
    /// What a lane may have sent and not yet seen consumed, in either direction.
    pub window: usize,
    /// By lane: its place among the endpoint's inlets, once in use.
    pub inlets: [Option<usize>; 3],
    /// The frames that have arrived, apart from asides.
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
    /// The sum of its inboxes' positions at the last look, and of its frames at the last round of tending.
    pub consumed: u64,
    pub tended: u64,
}

impl Peer {
    pub fn new(endpoint: usize, stream: usize, window: usize) -> Self {
        Self { endpoint, stream, window, queue: Queue::new(window), ..Self::default() }
    }

    pub fn may_be_closed(&self, streams: &dyn Streams) -> bool {
        let has_all =
            || self.said_last && self.queue.waiting().is_empty() && streams.is_delivered(self.stream);
        self.link == Link::Down || (self.is_remote && has_all())
    }

    /// Whether it is required, or anything but asides has gone either way.
    pub fn matters(&self) -> bool {
        self.is_required || self.queue.frames + self.frames_heard > 0
    }

    pub fn is_settled(&self) -> bool {
        match self.link {
            Link::Dialling => !self.matters(),
            Link::Up => !self.queue.holds_letter(),
            Link::Down => true,
        }
    }

    pub fn push(&mut self, kind: Kind, body: &[u8]) {
        if !(self.said_last || self.heard_last) {
            self.queue.push(kind, body);
            self.said_last = matches!(kind, Kind::Failure | Kind::Goodbye);
        }
    }

    pub fn set_blocked(&mut self, blocked: bool, streams: &mut dyn Streams) {
        if std::mem::replace(&mut self.blocked, blocked) != blocked && self.link == Link::Up {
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
    pub fn relieve(&mut self, config: &Config) {
        if std::mem::take(&mut self.queue.starved) {
            fence(SeqCst);
            let bell = config.fabric.bell(config.endpoint);
            bell.ring();
            bell.wake(Sleeper::Program);
        }
    }

    /// Whether handlers are still working through what it sent before. Reading on would only move its backlog from the
    /// kernel to us; but if they have stopped, letters must get through.
    pub fn is_ahead(&mut self, inlets: &mut [Inlet]) -> bool {
        let (mut consumed, mut backlog) = (0, false);
        for &index in self.inlets.iter().flatten() {
            consumed += inlets[index].position();
            backlog |= inlets[index].inbox().peek().is_some();
        }
        std::mem::replace(&mut self.consumed, consumed) != consumed && backlog
    }

    /// Frees its buffers if no frame has gone either way since the last call.
    pub fn rest(&mut self, inlets: &mut [Inlet]) {
        let frames = self.queue.frames + self.frames_heard;
        if std::mem::replace(&mut self.tended, frames) == frames {
            self.queue.shrink();
            self.inlets.iter().flatten().for_each(|&index| inlets[index].inbox().shrink());
        }
    }
}

pub struct Delivery<'a> {
    pub peer: &'a mut Peer,
    pub inlets: &'a mut Vec<Inlet>,
    pub shared: &'a Shared,
}

impl Sink for Delivery<'_> {
    #[inline]
    fn inbox(&mut self, lane: Lane) -> &mut Inbox {
        let index = *self.peer.inlets[lane as usize].get_or_insert_with(|| {
            let (inlet, vacant) = (
                Inlet::new(self.peer.endpoint, lane, None),
                self.inlets.iter().position(|inlet| inlet.sender() == NOBODY),
            );
            match vacant {
                Some(index) => self.inlets[index] = inlet,
                None => self.inlets.push(inlet),
            }
            vacant.unwrap_or(self.inlets.len() - 1)
        });
        self.inlets[index].inbox()
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        let (Shared { config: config @ Config { fabric, endpoint, report, .. }, control }, peer) =
            (self.shared, &mut *self.peer);
        let known = |endpoint: u64| {
            let exists = (endpoint as usize) < fabric.geometry().endpoints;
            exists.then_some(endpoint as usize).ok_or(Malformed("news of a rank that does not exist"))
        };
        peer.frames_heard += u64::from(kind != Kind::Aside);
        match kind {
            // The thread that received them may leave them for another.
            Kind::Records(_) => fabric.bell(*endpoint).ring(),
            Kind::Credit(lane) => {
                peer.queue.credit(lane, bytemuck::pod_read_unaligned(bytes))?;
                peer.relieve(config);
            }
            Kind::Letter | Kind::Aside => {
                control
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push_back((peer.endpoint, bytes.into()));
                fence(SeqCst);
                fabric.bell(*endpoint).wake(Sleeper::Program);
            }
            Kind::Congestion => {
                for entry in bytes.chunks(16) {
                    let [endpoint, changes] = bytemuck::pod_read_unaligned(entry);
                    fabric.learn_congestion(known(endpoint)?, changes);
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
