//! The TCP back end.

mod backend;
mod connector;
mod manager;
mod requests;
mod socket;
mod streams;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use backend::Backend;
pub use connector::connector;
use manager::ConnectionManager;
use requests::Datagrams;
use streams::Sockets;

use super::stream::{Requests, Streams};
use super::{Address, Config, Listener, Network, stream};

pub(super) struct Listening {
    listener: Option<TcpListener>,
    /// Where its co-processor takes requests for progress.
    requests: Option<UdpSocket>,
    io_uring: bool,
}

/// Why io_uring cannot be used here, if it cannot.
pub fn io_uring_works() -> io::Result<()> {
    Backend::io_uring().map(drop)
}

/// Listens at ports that the kernel picks. With no address, the network can only adopt connections. If `io_uring` is asked for
/// and is denied, it makes plain calls.
pub fn listen(
    address: Option<IpAddr>,
    takes_requests: bool,
    io_uring: bool,
) -> io::Result<Box<dyn Listener>> {
    Ok(Box::new(Listening::new(address, takes_requests, io_uring)?))
}

/// The streams, what is readable when they have an event, and what carries requests for progress.
type Parts = (Box<dyn Streams>, Arc<OwnedFd>, Option<Box<dyn Requests>>);

impl Listening {
    pub(super) fn new(address: Option<IpAddr>, takes_requests: bool, io_uring: bool) -> io::Result<Self> {
        let listener = address.map(socket::listen).transpose()?;
        let requests = address.filter(|_| takes_requests).map(requests::bind).transpose()?;
        Ok(Self { listener, requests, io_uring })
    }

    pub(super) fn into_parts(self, config: &Config) -> io::Result<Parts> {
        let mut manager = ConnectionManager::new(self.listener, config.link_timeout)?;
        (manager.endpoint, manager.endpoints) = (config.endpoint, config.shm.node.endpoints());
        (manager.secret, manager.directory) = (config.secret, config.directory.clone());
        let requests = self
            .requests
            .map(|socket| Box::new(Datagrams::new(socket, config.secret, config.directory.clone())) as _);
        let (poller, backend) =
            (manager.poller.clone(), self.io_uring.then(Backend::io_uring).and_then(Result::ok));
        let sockets = Sockets::new(manager, backend.unwrap_or_default(), config.connections);
        Ok((Box::new(sockets), poller, requests))
    }
}

/// An address is that of the listener, a space, and that for requests, if there is one. This reads the part with this `index`.
fn part(address: &str, index: usize) -> Option<SocketAddr> {
    address.split(' ').nth(index)?.parse().ok()
}

impl Listener for Listening {
    fn address(&self) -> Address {
        let parts = [
            self.listener.as_ref().map(TcpListener::local_addr),
            self.requests.as_ref().map(UdpSocket::local_addr),
        ];
        parts.map(|part| part.and_then(Result::ok).map(|at| at.to_string()).unwrap_or_default()).join(" ")
    }

    fn start(self: Box<Self>, config: Config) -> io::Result<Box<dyn Network>> {
        let (sockets, poller, requests) = self.into_parts(&config)?;
        Ok(stream::network(config, sockets, poller, requests))
    }
}
