//! An endpoint's open sockets, as the streams of its network.

use std::io;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fd::AsFd;

use super::backend::Backend;
use super::manager::{ConnectionManager, Outcome, TOKEN};
use super::socket;
use crate::net::Fault;
use crate::net::stream::{BATCH, Event, Op, Outcomes, Streams};
use crate::os::poller;

/// The streams beyond twice the connections that are kept open: those between leaders, and strangers'.
const SPARE_STREAMS: usize = 128;

/// Each open socket by its stream's number, with whether this end has finished its direction.
type States = FxHashMap<usize, (OwnedFd, bool)>;

pub struct Sockets {
    manager: ConnectionManager,
    backend: Backend,
    states: States,
    /// The most sockets at a time, which grows with each that leads to another job.
    most_streams: usize,
}

fn open(states: &States, stream: usize) -> &OwnedFd {
    &states.get(&stream).expect("only an open stream is used").0
}

impl Sockets {
    pub fn new(manager: ConnectionManager, backend: Backend, connections: usize) -> Self {
        Self { manager, backend, states: States::default(), most_streams: 2 * connections + SPARE_STREAMS }
    }

    fn event(&mut self, news: Outcome) -> Event {
        match news {
            Outcome::Connected(peer, socket) => self
                .adopt(peer, socket)
                .map_or_else(|error| Event::Lost(peer, error), |()| Event::Connected(peer)),
            Outcome::Unreachable(peer, error) => Event::Lost(peer, error),
            Outcome::CannotAccept(error) => Event::Fault(Fault::CannotAccept(error)),
        }
    }
}

impl Streams for Sockets {
    fn back_end(&self) -> &'static str {
        if self.backend.is_io_uring() { "io-uring" } else { "sockets" }
    }

    fn connect(&mut self, to: usize) -> io::Result<()> {
        self.manager.dial(to)
    }

    fn adopt(&mut self, stream: usize, socket: OwnedFd) -> io::Result<()> {
        epoll::add(&*self.manager.poller, &socket, EventData::new_u64(stream as u64), EventFlags::IN)?;
        self.close(stream);
        self.states.insert(stream, (socket, false));
        self.most_streams += usize::from(stream >= self.manager.endpoints);
        Ok(())
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        for &epoll::Event { flags, data, .. } in
            poller::ready(&self.manager.poller, &mut [const { MaybeUninit::uninit() }; BATCH])
        {
            if data.u64() >= TOKEN {
                let news = self.manager.handle_ready(data.u64(), |peer| {
                    self.states.get(&peer).is_some_and(|(_, is_finished)| !is_finished)
                });
                events.extend(news.map(|news| self.event(news)));
                continue;
            }
            events.extend(flags.contains(EventFlags::OUT).then_some(Event::Writable(data.u64() as usize)));
            events.extend((flags != EventFlags::OUT).then_some(Event::Readable(data.u64() as usize)));
        }
        self.manager.accept_up_to(self.most_streams.saturating_sub(self.states.len()));
    }

    fn check_timers(&mut self, events: &mut Vec<Event>) {
        while let Some(news) = self.manager.check_timers() {
            events.push(self.event(news));
        }
        let dead = self
            .states
            .iter()
            .filter(|(_, (socket, _))| socket::is_dead(socket, Duration::ZERO, self.manager.limit));
        events.extend(dead.map(|(&stream, _)| Event::Lost(stream, ErrorKind::TimedOut.into())));
    }

    /// A plain call finds nothing sooner than io_uring does.
    fn run(&mut self, ops: &mut dyn Iterator<Item = Op<'_>>, is_guess: bool) -> Outcomes {
        let backend = if is_guess { &mut Backend::default() } else { &mut self.backend };
        backend.run(ops, |stream| open(&self.states, stream).as_fd())
    }

    fn watch_for_room(&mut self, stream: usize, watches: bool) {
        let events = if watches { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        epoll::modify(
            &*self.manager.poller,
            open(&self.states, stream),
            EventData::new_u64(stream as u64),
            events,
        )
        .expect("it was added");
    }

    /// Linux lets the other process read what its kernel has acknowledged, even after a reset.
    fn is_delivered(&self, stream: usize) -> bool {
        socket::is_acknowledged(open(&self.states, stream))
    }

    fn finish(&mut self, stream: usize) {
        let (socket, is_finished) = self.states.get_mut(&stream).expect("only an open stream is used");
        *is_finished = true;
        // This fails only if the connection has ended, which the next receive finds.
        let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Write);
    }

    fn close(&mut self, stream: usize) {
        if let Some((socket, _)) = self.states.remove(&stream) {
            self.most_streams -= usize::from(stream >= self.manager.endpoints);
            epoll::delete(&*self.manager.poller, &socket).expect("it was added");
            socket::abandon(&socket);
            // A forked child may hold a copy. This fails only if the connection has ended already.
            let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Both);
            self.manager.accept_up_to(self.most_streams.saturating_sub(self.states.len()));
        }
    }

    fn stop_listening(&mut self) {
        self.manager.stop_listening();
    }

    fn fault(&self, peer: usize, mut error: io::Error) -> Fault {
        if error.raw_os_error() == Some(libc::ETIMEDOUT) {
            error = io::Error::other("its host was silent until the kernel gave up (net.ipv4.tcp_retries2)");
        }
        Fault::Lost { peer, address: self.manager.describe(peer), error }
    }
}
