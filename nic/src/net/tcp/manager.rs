//! Connections that are being made: the listener, and the handshakes under way in either direction.
//!
//! Two endpoints end up with one connection. If both dial at once, the lower one's dial wins: it leaves the other's
//! unwelcomed, and the higher one gives up its own when it lets the lower in.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::socket;
use crate::handshake::{Handshake, Secret};
use crate::net::Directory;

/// Set in the poller's data for the manager's sockets, above the descriptor.
pub const TOKEN: u64 = 1 << 32;
/// The unauthenticated connections allowed beyond one for each endpoint. Past that, the oldest is dropped.
const SPARE_CONNECTIONS: usize = 64;
/// An acceptor may drop a slow dialler for a stranger. It then dials again, this often.
const REDIALS: u32 = 100;
/// A connection that fails later than this was not refused: the kernel has stopped waiting, as it does within two minutes.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

struct Attempt {
    socket: OwnedFd,
    handshake: Handshake,
    since: Instant,
    dialled: Option<Dial>,
}

/// The attempts to connect to one endpoint.
#[derive(Clone, Copy)]
struct Dial {
    to: usize,
    /// How often the endpoint has dropped one.
    dropped: u32,
    /// Since when its host has been silent, if that is so.
    since: Instant,
}

/// What an attempt came to.
pub enum Outcome {
    Connected(usize, OwnedFd),
    Unreachable(usize, io::Error),
    CannotAccept(io::Error),
}

pub struct ConnectionManager {
    pub listener: Option<TcpListener>,
    /// The oldest first.
    attempts: Vec<Attempt>,
    pub poller: Arc<OwnedFd>,
    /// These four are set before it dials or serves anything.
    pub endpoint: usize,
    pub endpoints: usize,
    pub secret: Secret,
    pub directory: Directory,
    /// The poller watches the listener.
    is_accepting: bool,
    pub limit: Duration,
}

fn token(socket: impl AsFd) -> EventData {
    EventData::new_u64(TOKEN | socket.as_fd().as_raw_fd() as u64)
}

fn watch(poller: &OwnedFd, socket: impl AsFd) -> io::Result<()> {
    Ok(epoll::add(poller, &socket, token(&socket), EventFlags::IN)?)
}

impl ConnectionManager {
    pub fn new(listener: Option<TcpListener>, limit: Duration) -> io::Result<Self> {
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        listener.iter().try_for_each(|listener| watch(&poller, listener))?;
        Ok(Self {
            listener,
            attempts: Vec::new(),
            poller,
            endpoint: 0,
            secret: Secret::random()?,
            endpoints: 0,
            directory: Arc::new(|_| Err(ErrorKind::NotFound.into())),
            is_accepting: true,
            limit,
        })
    }

    fn address(&self, endpoint: usize) -> io::Result<SocketAddr> {
        super::part(&(self.directory)(endpoint)?, 0).ok_or_else(|| io::Error::other("its address is garbled"))
    }

    /// An endpoint's address, for a message.
    pub fn describe(&self, endpoint: usize) -> String {
        self.address(endpoint).map_or("an unknown address".into(), |address| address.to_string())
    }

    /// Leaves further callers in the kernel's queue, for as long as `room` connections are being made.
    pub fn accept_up_to(&mut self, room: usize) {
        let accepts = self.attempts.len() < room;
        if let Some(listener) = self.listener.as_ref().filter(|_| accepts != self.is_accepting) {
            let events = if accepts { EventFlags::IN } else { EventFlags::empty() };
            epoll::modify(&*self.poller, listener, token(listener), events).expect("it was added");
            self.is_accepting = accepts;
        }
    }

    pub fn dial(&mut self, to: usize) -> io::Result<()> {
        self.redial(Dial { to, dropped: 0, since: Instant::now() })
    }

    fn redial(&mut self, dial: Dial) -> io::Result<()> {
        let socket = socket::connect(self.address(dial.to)?, self.limit)?;
        self.enter(socket, Handshake::dial(self.secret, self.endpoint, dial.to), Some(dial))
    }

    fn enter(&mut self, socket: OwnedFd, handshake: Handshake, dialled: Option<Dial>) -> io::Result<()> {
        watch(&self.poller, &socket)?;
        self.attempts.push(Attempt { socket, handshake, since: Instant::now(), dialled });
        Ok(())
    }

    /// Closing a socket would leave it in the poller while a forked child still has a copy.
    fn remove(&mut self, index: usize) -> Attempt {
        let attempt = self.attempts.remove(index);
        epoll::delete(&*self.poller, &attempt.socket).expect("it was added");
        attempt
    }

    fn dial_to(&self, peer: usize) -> Option<usize> {
        self.attempts.iter().position(|attempt| attempt.dialled.is_some_and(|dial| dial.to == peer))
    }

    fn oldest_unauthenticated(&self) -> Option<usize> {
        self.attempts.iter().position(|attempt| attempt.dialled.is_none())
    }

    /// Deals with a socket that the poller found ready.
    pub fn handle_ready(&mut self, token: u64, is_connected: impl Fn(usize) -> bool) -> Option<Outcome> {
        let fd = (token - TOKEN) as i32;
        if self.listener.as_ref().is_some_and(|listener| listener.as_raw_fd() == fd) {
            return self.accept();
        }
        let index = self.attempts.iter().position(|attempt| attempt.socket.as_raw_fd() == fd)?;
        let Attempt { socket, handshake, dialled, .. } = &mut self.attempts[index];
        let (outcome, dialled) = (handshake.advance(socket.as_fd()).transpose()?, *dialled);
        let loses = |from| is_connected(from) || (self.endpoint < from && self.dial_to(from).is_some());
        if dialled.is_none() && outcome.as_ref().is_ok_and(|&from| from >= self.endpoints || loses(from)) {
            return None;
        }
        let Attempt { socket, mut handshake, since, .. } = self.remove(index);
        let retry = |this: &mut Self, dial: Dial| {
            this.redial(dial).err().map(|error| Outcome::Unreachable(dial.to, error))
        };
        match (outcome, dialled) {
            (Ok(to), Some(_)) => Some(Outcome::Connected(to, socket)),
            (Ok(from), None) => {
                // A dialler that has hung up gave way to a dial of ours, whose connection has been suspended since.
                handshake.advance(socket.as_fd()).ok()?;
                socket::tune(&socket, self.limit).and_then(|()| handshake.welcome(socket.as_fd())).ok()?;
                self.dial_to(from).map(|own| self.remove(own));
                Some(Outcome::Connected(from, socket))
            }
            (Err(error), Some(dial)) => match error.kind() {
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe if dial.dropped < REDIALS => {
                    retry(self, Dial { dropped: dial.dropped + 1, since: Instant::now(), ..dial })
                }
                ErrorKind::TimedOut | ErrorKind::HostUnreachable if since.elapsed() > REFUSAL_TIME => {
                    retry(self, dial)
                }
                _ => Some(Outcome::Unreachable(dial.to, error)),
            },
            (Err(_), None) => None,
        }
    }

    fn accept(&mut self) -> Option<Outcome> {
        let unauthenticated = self.attempts.iter().filter(|attempt| attempt.dialled.is_none()).count();
        let crowded = match rustix::net::accept_with(self.listener.as_ref()?, socket::FLAGS) {
            Ok(socket) => {
                // A dialler that cannot even be greeted has gone, or will dial again.
                let handshake = Handshake::accept(self.secret, self.endpoint, socket.as_fd()).ok()?;
                self.enter(socket, handshake, None).ok()?;
                unauthenticated >= self.endpoints + SPARE_CONNECTIONS
            }
            Err(error @ (Errno::MFILE | Errno::NFILE)) if unauthenticated == 0 => {
                return Some(Outcome::CannotAccept(error.into()));
            }
            // accept(2): any other error belongs to a connection that has already failed.
            Err(error) => matches!(error, Errno::MFILE | Errno::NFILE),
        };
        self.oldest_unauthenticated().filter(|_| crowded).map(|oldest| self.remove(oldest));
        None
    }

    /// Drops unauthenticated connections that have stayed too long, and gives up a dial whose link is dead.
    pub fn check_timers(&mut self) -> Option<Outcome> {
        // While callers are kept waiting, a stranger must not hold a place for long.
        let stay = if self.is_accepting { self.limit } else { self.limit / 8 };
        while let Some(old) =
            self.oldest_unauthenticated().filter(|&oldest| self.attempts[oldest].since.elapsed() >= stay)
        {
            self.remove(old);
        }
        let is_dead = |one: &Attempt| {
            one.dialled.is_some_and(|dial| socket::is_dead(&one.socket, dial.since.elapsed(), self.limit))
        };
        let Dial { to, .. } = self.remove(self.attempts.iter().position(is_dead)?).dialled?;
        Some(Outcome::Unreachable(to, ErrorKind::TimedOut.into()))
    }

    /// Lets nobody else in. Our own dials go on.
    pub fn stop_listening(&mut self) {
        self.listener
            .take()
            .iter()
            .for_each(|listener| epoll::delete(&*self.poller, listener).expect("it was added"));
        while let Some(unauthenticated) = self.oldest_unauthenticated() {
            self.remove(unauthenticated);
        }
    }
}
