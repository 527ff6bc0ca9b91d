//! Links to the processes of other jobs.
//!
//! A link is one connection, which a [`Gate`] has made. It has one lane and no window: the socket is read only by the step,
//! which runs what it reads at once, so the kernel's own window holds a sender back.

mod gate;
mod watcher;

pub use gate::{Gate, Parley};

use super::frame::{Kind, Malformed, PIECE_BYTES, Parser, Sink};
use super::inbox::Inbox;
use super::queue::Queue;
use super::{LAST_WORDS, socket};
use crate::fabric::Fabric;
use crate::layout::Lane;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use watcher::Watcher;

/// A link that has brought something is read for this long without word from the watcher, which would come later.
const WARM: Duration = Duration::from_micros(200);
/// The most that one link gives in one step.
const STAGING_BYTES: usize = 256 << 10;

/// What a link has brought.
#[derive(Debug)]
pub enum Arrival {
    /// A record.
    Record {
        /// Its tag, and then its payload.
        words: Vec<u64>,
        /// The bytes of both.
        len: usize,
    },
    /// What [`Links::post`] sent.
    Note(u64),
    /// The other end has finished. Nothing follows.
    Goodbye,
    /// The other end or the connection has failed. Nothing follows.
    Lost(io::Error),
}

struct Link {
    socket: OwnedFd,
    queue: Queue,
    parser: Parser,
    heard: Instant,
    /// It is in the list of those to look at.
    is_listed: bool,
}

/// An endpoint's links, numbered in the order that they were added. One that has ended swallows what it is given.
pub struct Links {
    links: Vec<Option<Link>>,
    listed: Vec<usize>,
    watcher: Watcher,
    staging: Box<[u8]>,
    link_timeout: Duration,
}

struct Delivery<'a> {
    link: usize,
    arrivals: &'a mut Vec<(usize, Arrival)>,
    unused: Inbox,
    has_ended: bool,
}

impl Sink for Delivery<'_> {
    fn inbox(&mut self, _: Lane) -> &mut Inbox {
        &mut self.unused
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        let arrival = match (kind, bytes.len()) {
            _ if self.has_ended => return Ok(()),
            (Kind::Letter, len @ 8..) => Arrival::Record { words: bytemuck::pod_collect_to_vec(bytes), len },
            (Kind::Aside, 8) => Arrival::Note(bytemuck::pod_read_unaligned(bytes)),
            (Kind::Goodbye, _) => Arrival::Goodbye,
            (Kind::Failure, _) => Arrival::Lost(io::Error::other(String::from_utf8_lossy(&bytes[8..]))),
            _ => return Err(Malformed("a frame that is not for another job")),
        };
        self.has_ended = matches!(arrival, Arrival::Goodbye | Arrival::Lost(_));
        self.arrivals.push((self.link, arrival));
        Ok(())
    }
}

impl Link {
    /// True if anything went. After an error it goes nowhere, and the read that follows finds the last frame or the error.
    fn flush(&mut self) -> bool {
        let before = self.queue.waiting().len();
        while !self.queue.waiting().is_empty() {
            match rustix::net::send(&self.socket, self.queue.waiting(), SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => {}
                outcome => self.queue.sent(outcome.unwrap_or(self.queue.waiting().len())),
            }
        }
        self.queue.waiting().len() != before
    }

    /// True if anything came.
    fn read(&mut self, staging: &mut [u8], delivery: &mut Delivery<'_>) -> io::Result<bool> {
        match rustix::net::recv(&self.socket, &mut *staging, RecvFlags::empty()) {
            Err(Errno::AGAIN) => Ok(false),
            Ok((0, _)) | Err(Errno::CONNRESET) => {
                Err(io::Error::other("it ended before its job had finished"))
            }
            outcome => {
                let malformed = |Malformed(what)| io::Error::other(format!("it sent {what}"));
                self.parser.feed(&staging[..outcome?.0], delivery).map(|()| true).map_err(malformed)
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // A forked child may hold a copy. This fails only if the connection has ended already.
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
        socket::abandon(&self.socket);
    }
}

impl Links {
    /// Starts the thread that rings `endpoint`'s bell when a link has news.
    pub fn new(fabric: Arc<Fabric>, endpoint: usize, link_timeout: Duration) -> io::Result<Self> {
        let (watcher, staging) = (Watcher::start(fabric, endpoint)?, vec![0; STAGING_BYTES].into());
        Ok(Self { links: Vec::new(), listed: Vec::new(), watcher, staging, link_timeout })
    }

    /// Takes a connection from a [`Gate`], and returns its number.
    pub fn add(&mut self, socket: OwnedFd) -> io::Result<usize> {
        self.watcher.watch(&socket, self.links.len())?;
        let (queue, parser) = (Queue::default(), Parser::new(0));
        self.links.push(Some(Link { socket, queue, parser, heard: Instant::now(), is_listed: false }));
        Ok(self.links.len() - 1)
    }

    /// Whether a link's socket has refused something. The step does work when that has gone.
    pub fn is_behind(&self, link: usize) -> bool {
        self.links[link].as_ref().is_some_and(|link| !link.queue.waiting().is_empty())
    }

    /// Sends a record of `head` and up to about 500 KiB of a body, which `fill` writes. Returns how much of the body that is.
    pub fn push(
        &mut self,
        link: usize,
        tag: u64,
        head: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> usize {
        let Some(link) = &mut self.links[link] else { return len };
        let (len, was_behind) = (len.min(PIECE_BYTES), !link.queue.waiting().is_empty());
        link.queue.extend(bytemuck::cast_slice(&[Kind::Letter.header(8 + head.len() + len), tag]));
        link.queue.extend(head);
        fill(link.queue.grow(len));
        (!was_behind).then(|| link.flush());
        len
    }

    /// Sends a word, behind the link's records.
    pub fn post(&mut self, link: usize, note: u64) {
        if let Some(link) = &mut self.links[link] {
            link.queue.push(Kind::Aside, &note.to_ne_bytes());
            link.flush();
        }
    }

    /// Writes and reads once on each link that may be ready. True if anything moved.
    pub fn serve(&mut self, arrivals: &mut Vec<(usize, Arrival)>) -> bool {
        let (mut moved, news) = (false, self.watcher.take());
        if news.is_time_to_tend {
            self.tend(arrivals);
        }
        for index in news.ready {
            if self.links[index].as_mut().is_some_and(|link| !std::mem::replace(&mut link.is_listed, true)) {
                self.listed.push(index);
            }
        }
        self.listed.retain(|&index| {
            let Some(link) = &mut self.links[index] else { return false };
            let mut delivery = Delivery { link: index, arrivals, unused: Inbox::default(), has_ended: false };
            moved |= link.flush();
            match link.read(&mut self.staging, &mut delivery) {
                _ if delivery.has_ended => {}
                Err(error) => arrivals.push((index, Arrival::Lost(error))),
                Ok(came) => {
                    if came {
                        (moved, link.heard) = (true, Instant::now());
                    }
                    link.is_listed = came || link.heard.elapsed() < WARM;
                    return link.is_listed;
                }
            }
            self.links[index] = None;
            false
        });
        moved || !arrivals.is_empty()
    }

    fn tend(&mut self, arrivals: &mut Vec<(usize, Arrival)>) {
        for (index, link) in self.links.iter_mut().enumerate() {
            link.iter_mut().for_each(|link| link.queue.shrink());
            if link.take_if(|link| socket::is_dead(&link.socket, Duration::ZERO, self.link_timeout)).is_some()
            {
                arrivals.push((index, Arrival::Lost(ErrorKind::TimedOut.into())));
            }
        }
    }

    /// Says goodbye or why the job has failed, and ends each link once the other kernel has all that was sent. Linux lets the
    /// other process read that later, even after a reset, so this does not wait for one that computes.
    pub fn close(&mut self, failure: Option<&str>) {
        for link in self.links.iter_mut().flatten() {
            match failure {
                None => link.queue.push(Kind::Goodbye, &[]),
                Some(cause) => link.queue.push(Kind::Failure, &[&[0; 8], cause.as_bytes()].concat()),
            }
            link.flush();
        }
        let start = Instant::now();
        while self.links.iter().any(Option::is_some) && (failure.is_none() || start.elapsed() < LAST_WORDS) {
            for link in &mut self.links {
                link.take_if(|link| link.queue.waiting().is_empty() && socket::is_acknowledged(&link.socket));
            }
            if !self.serve(&mut Vec::new()) {
                std::thread::sleep((start.elapsed() / 8).min(LAST_WORDS / 4));
            }
        }
        self.links.fill_with(|| None);
    }
}
