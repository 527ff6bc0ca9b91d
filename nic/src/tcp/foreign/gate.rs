//! Making connections between jobs. Nothing here blocks, and the program's thread drives it.

use crate::handshake::Secret;
use crate::tcp::door::{Door, News};
use crate::tcp::{poller, socket};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

/// The sockets that one call attends to.
const TURNS: usize = 256;
const MAX_SPEECH_BYTES: usize = 1 << 20;

/// One of some numbered processes that share a secret, as it dials the others or lets them in.
pub struct Gate {
    door: Door,
    poller: Arc<OwnedFd>,
}

impl Gate {
    /// There is an address for every process, but only those that are dialled matter.
    pub fn new(
        listener: Option<TcpListener>,
        number: usize,
        addresses: Vec<SocketAddr>,
        secret: Secret,
        link_timeout: Duration,
    ) -> io::Result<Self> {
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let door = Door::new(listener, poller.clone(), number, (addresses.into(), secret, link_timeout))?;
        Ok(Self { door, poller })
    }

    /// Starts to connect.
    pub fn dial(&mut self, to: usize) -> io::Result<()> {
        self.door.dial(to).map_or(Ok(()), |news| self.judge(news).map(drop))
    }

    fn judge(&self, news: News) -> io::Result<(usize, OwnedFd)> {
        match news {
            News::Linked(number, socket) => Ok((number, socket)),
            News::Unreachable(to, error) => {
                Err(io::Error::new(error.kind(), format!("{}: {error}", self.door.addresses[to])))
            }
            News::CannotAccept(error) => Err(error),
        }
    }

    /// The next connection whose other end has proved itself, with that end's number.
    pub fn advance(&mut self) -> io::Result<Option<(usize, OwnedFd)>> {
        for _ in 0..TURNS {
            let mut event = [MaybeUninit::uninit()];
            let ready = poller::ready(&self.poller, &mut event, 0);
            let Some(token) = ready.first().map(|event| event.data.u64()) else { break };
            if let Some(news) = self.door.attend(token, |_| false) {
                return self.judge(news).map(Some);
            }
        }
        self.door.tend().map(|news| self.judge(news)).transpose()
    }
}

/// A connection on which both ends say something, and then hear the other.
pub struct Parley {
    socket: OwnedFd,
    link_timeout: Duration,
    unsent: Vec<u8>,
    /// The length, in four bytes, and what has come of the rest.
    heard: Vec<u8>,
}

impl Parley {
    /// On a connection from a [`Gate`].
    pub fn new(socket: OwnedFd, link_timeout: Duration) -> Self {
        Self { socket, link_timeout, unsent: Vec::new(), heard: Vec::new() }
    }

    /// Begins an exchange.
    pub fn say(&mut self, bytes: &[u8]) {
        self.unsent = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    }

    /// What the other end has said, once both have finished.
    pub fn advance(&mut self) -> io::Result<Option<Vec<u8>>> {
        match rustix::net::send(&self.socket, &self.unsent, SendFlags::NOSIGNAL) {
            Err(_) if self.unsent.is_empty() => {}
            Err(Errno::AGAIN) => {}
            sent => drop(self.unsent.drain(..sent?)),
        }
        loop {
            let len = self.heard.first_chunk().map_or(0, |&len| u32::from_le_bytes(len) as usize);
            let mut rest = match 4 + len - self.heard.len() {
                0 => return Ok(self.unsent.is_empty().then(|| std::mem::take(&mut self.heard).split_off(4))),
                MAX_SPEECH_BYTES.. => return Err(ErrorKind::InvalidData.into()),
                missing => vec![0; missing],
            };
            match rustix::net::recv(&self.socket, &mut rest, RecvFlags::empty()) {
                Ok((0, _)) => return Err(ErrorKind::ConnectionReset.into()),
                Err(Errno::AGAIN) if socket::is_dead(&self.socket, Duration::ZERO, self.link_timeout) => {
                    return Err(ErrorKind::TimedOut.into());
                }
                Err(Errno::AGAIN) => return Ok(None),
                came => self.heard.extend(&rest[..came?.0]),
            }
        }
    }
}
