//! One connection's state, and what each frame that arrives on it does.

use super::frame::{Kind, Malformed, Sink};
use super::inbox::Inbox;
use super::queue::Queue;
use super::{Fault, Office};
use crate::bell::Sleeper;
use crate::inbound::Inlet;
use crate::layout::Lane;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::PoisonError;
use std::sync::atomic::{Ordering::*, fence};

#[derive(Default)]
pub enum Link {
    #[default]
    Dialling,
    Up(OwnedFd),
    Down,
}

#[derive(Default)]
pub struct Peer {
    pub endpoint: usize,
    /// Its place in the switch, which the poller reports.
    index: usize,
    pub link: Link,
    pub queue: Queue,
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
    /// Whether we have queued a last frame, and whether one has arrived.
    pub said_last: bool,
    pub heard_last: bool,
    /// Its queue's position at the last request for progress.
    pub requested: u64,
    /// The sum of its inboxes' positions at the last look, and of its frames at the last round of tending.
    consumed: u64,
    tended: u64,
}

impl Peer {
    pub fn new(endpoint: usize, index: usize, window: usize) -> Self {
        Self { endpoint, index, queue: Queue::new(window), ..Self::default() }
    }

    #[inline]
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        if let Link::Up(socket) = &self.link { Some(socket.as_fd()) } else { None }
    }

    pub fn is_down(&self) -> bool {
        matches!(self.link, Link::Down)
    }

    /// Whether it is required, or anything but asides has gone either way.
    pub fn matters(&self) -> bool {
        self.is_required || self.queue.frames + self.frames_heard > 0
    }

    pub fn is_settled(&self) -> bool {
        match self.link {
            Link::Dialling => !self.matters(),
            Link::Up(_) => !self.queue.holds_letter(),
            Link::Down => true,
        }
    }

    pub fn push(&mut self, kind: Kind, body: &[u8]) {
        if !(self.said_last || self.heard_last) {
            self.queue.push(kind, body);
            self.said_last = matches!(kind, Kind::Failure | Kind::Goodbye);
        }
    }

    pub fn connect(&mut self, socket: OwnedFd, office: &Office) -> Result<(), Errno> {
        epoll::add(&*office.poller, &socket, EventData::new_u64(self.index as u64), EventFlags::IN)?;
        self.link = Link::Up(socket);
        Ok(())
    }

    pub fn disconnect(&mut self, office: &Office) {
        if let Link::Up(socket) = std::mem::replace(&mut self.link, Link::Down) {
            epoll::delete(&*office.poller, &socket).expect("it was added");
            super::socket::abandon(&socket);
            // A forked child may hold a copy. This fails only if the connection has ended already.
            let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Both);
        }
    }

    pub fn set_blocked(&mut self, blocked: bool, office: &Office) {
        if let (true, Some(socket)) =
            (std::mem::replace(&mut self.blocked, blocked) != blocked, self.socket())
        {
            let events = if blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(&*office.poller, socket, EventData::new_u64(self.index as u64), events)
                .expect("it was added");
        }
    }

    /// Takes the outcome of a send of `len` bytes, and returns how many have gone.
    pub fn note_send(&mut self, outcome: Result<usize, Errno>, len: usize, office: &Office) -> usize {
        self.error = self.error.or(outcome.err().filter(|&error| error != Errno::AGAIN));
        self.set_blocked(outcome != Ok(len), office);
        outcome.unwrap_or(0)
    }

    /// Wakes the senders of long records, if they were refused and there may be room.
    pub fn relieve(&mut self, office: &Office) {
        if std::mem::take(&mut self.queue.starved) {
            fence(SeqCst);
            let bell = office.fabric.bell(office.endpoint);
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
    pub office: &'a Office,
}

impl Sink for Delivery<'_> {
    #[inline]
    fn inbox(&mut self, lane: Lane) -> &mut Inbox {
        let index = *self.peer.inlets[lane as usize].get_or_insert_with(|| {
            self.inlets.push(Inlet::of_socket(self.peer.endpoint, lane));
            self.inlets.len() - 1
        });
        self.inlets[index].inbox()
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        let (Office { fabric, endpoint, mail, report, .. }, peer) = (self.office, &mut *self.peer);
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
                peer.relieve(self.office);
            }
            Kind::Letter | Kind::Aside => {
                mail.lock().unwrap_or_else(PoisonError::into_inner).push_back((peer.endpoint, bytes.into()));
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
                let (culprit, cause) = (known(culprit.into())?, String::from_utf8_lossy(&bytes[8..]).into());
                report(Fault::Told { culprit, code, cause });
                peer.heard_last = true;
            }
            Kind::Goodbye => peer.heard_last = true,
        }
        Ok(())
    }
}
