//! Making connections between jobs. Nothing here blocks, and the program's thread drives it.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::manager::{ConnectionManager, Outcome};
use super::socket;
use crate::handshake::Secret;
use crate::net::{Connection, Connector};
use crate::os::poller;

/// The sockets that one call serves.
const TURNS: usize = 256;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// A [`Connector`], which listens if it is given an address.
pub fn connector(address: Option<IpAddr>, link_timeout: Duration) -> io::Result<Box<dyn Connector>> {
    Ok(Box::new(ConnectionManager::new(address.map(socket::listen).transpose()?, link_timeout)?))
}

impl ConnectionManager {
    fn unreachable(&self, to: usize, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.describe(to)))
    }

    fn finish(&self, news: Outcome) -> io::Result<(usize, Box<dyn Connection>)> {
        match news {
            Outcome::Connected(number, socket) => Ok((
                number,
                Box::new(LeaderExchange {
                    socket,
                    link_timeout: self.limit,
                    unsent: Vec::new(),
                    heard: Vec::new(),
                }),
            )),
            Outcome::Unreachable(to, error) => Err(self.unreachable(to, &error)),
            Outcome::CannotAccept(error) => Err(error),
        }
    }
}

impl Connector for ConnectionManager {
    fn address(&self) -> Option<SocketAddr> {
        self.listener.as_ref()?.local_addr().ok()
    }

    fn introduce(&mut self, number: usize, addresses: &[SocketAddr], secret: Secret) {
        let texts = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
        (self.endpoint, self.endpoints, self.secret) = (number, texts.len(), secret);
        self.directory = Arc::new(move |number| Ok(texts[number].clone()));
    }

    fn dial(&mut self, to: usize) -> io::Result<()> {
        ConnectionManager::dial(self, to).map_err(|error| self.unreachable(to, &error))
    }

    fn advance(&mut self) -> io::Result<Option<(usize, Box<dyn Connection>)>> {
        for _ in 0..TURNS {
            let Some(token) = poller::ready(&self.poller, &mut [MaybeUninit::uninit()])
                .first()
                .map(|event| event.data.u64())
            else {
                break;
            };
            if let Some(news) = self.handle_ready(token, |_| false) {
                return self.finish(news).map(Some);
            }
        }
        self.check_timers().map(|news| self.finish(news)).transpose()
    }
}

/// A message is its length in four bytes, and then itself. That never changes, so any two versions can compare their numbers.
struct LeaderExchange {
    socket: OwnedFd,
    link_timeout: Duration,
    unsent: Vec<u8>,
    heard: Vec<u8>,
}

impl Connection for LeaderExchange {
    fn into_descriptor(self: Box<Self>) -> OwnedFd {
        self.socket
    }

    fn say(&mut self, message: &[u8]) {
        self.unsent = [&(message.len() as u32).to_le_bytes(), message].concat();
    }

    fn advance(&mut self) -> io::Result<Option<Vec<u8>>> {
        match rustix::net::send(&self.socket, &self.unsent, SendFlags::NOSIGNAL) {
            Err(_) if self.unsent.is_empty() => {}
            Err(Errno::AGAIN) => {}
            sent => drop(self.unsent.drain(..sent?)),
        }
        loop {
            let len = self.heard.first_chunk().map_or(0, |&len| u32::from_le_bytes(len) as usize);
            let mut rest = match 4 + len - self.heard.len() {
                0 => return Ok(self.unsent.is_empty().then(|| std::mem::take(&mut self.heard).split_off(4))),
                MAX_MESSAGE_BYTES.. => return Err(ErrorKind::InvalidData.into()),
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
