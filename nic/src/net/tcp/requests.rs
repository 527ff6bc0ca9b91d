//! Requests for progress between hosts.
//!
//! A co-processor that works on demand must sleep through ordinary traffic, and the kernel cannot wake it for only some of a
//! connection's bytes. So a request is a UDP datagram to a port of its own. It is only a hint: if it is lost, the requester
//! sends another, and in the end the co-processor's tick does the work.

use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use crate::ProgressRequest;
use crate::handshake::Secret;
use crate::net::Directory;
use crate::net::stream::Requests;

/// A datagram is the job's token, and then the request.
const TOKEN_BYTES: usize = blake3::OUT_LEN;
const DATAGRAM_BYTES: usize = TOKEN_BYTES + size_of::<ProgressRequest>();

/// Makes the socket that an endpoint takes requests at, on a port that the kernel picks.
pub fn bind(address: IpAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((address, 0))?;
    socket.set_nonblocking(true).map(|()| socket)
}

pub struct Datagrams {
    socket: UdpSocket,
    token: blake3::Hash,
    directory: Directory,
}

impl Datagrams {
    pub fn new(socket: UdpSocket, secret: Secret, directory: Directory) -> Self {
        Self { socket, token: secret.wake_token(), directory }
    }
}

impl Requests for Datagrams {
    fn send(&self, to: usize, request: ProgressRequest) -> bool {
        let mut datagram = [0; DATAGRAM_BYTES];
        datagram[TOKEN_BYTES..].copy_from_slice(bytemuck::bytes_of(&request));
        datagram[..TOKEN_BYTES].copy_from_slice(self.token.as_bytes());
        let address = (self.directory)(to).ok().and_then(|address| super::part(&address, 1));
        address.is_some_and(|address| self.socket.send_to(&datagram, address).is_ok())
    }

    /// Takes one datagram, and returns its request if it came from the job.
    fn receive(&self) -> Option<ProgressRequest> {
        let mut datagram = [0; DATAGRAM_BYTES + 1];
        let len = self.socket.recv(&mut datagram).ok()?;
        (len == DATAGRAM_BYTES && self.token == datagram[..TOKEN_BYTES])
            .then(|| bytemuck::pod_read_unaligned(&datagram[TOKEN_BYTES..len]))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_datagram_with_the_jobs_token_is_a_request() {
        let sockets = [(); 3].map(|()| bind([127, 0, 0, 1].into()).unwrap());
        let (target, secret) = (sockets[0].local_addr().unwrap(), Secret([1; 32]));
        sockets[0].set_nonblocking(false).unwrap();
        sockets[0].set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let mut secrets = [secret, secret, Secret([2; 32])].into_iter();
        let [receiver, member, stranger] = sockets.map(|socket| {
            let addresses = [format!(" {target}"), " ".into()];
            Datagrams::new(
                socket,
                secrets.next().unwrap(),
                std::sync::Arc::new(move |to| Ok(addresses[to].clone())),
            )
        });
        let request = ProgressRequest { hops: 3, follow_ups: 5 };
        assert!(stranger.send(0, request));
        assert_eq!(receiver.receive(), None);
        for len in [0, TOKEN_BYTES, DATAGRAM_BYTES + 1, 1000] {
            let bytes = Vec::from_iter(member.token.as_bytes().iter().copied().cycle().take(len));
            stranger.socket.send_to(&bytes, target).unwrap();
            assert_eq!(receiver.receive(), None);
        }
        assert!(member.send(0, request) && !member.send(1, request));
        assert_eq!(receiver.receive(), Some(request));
    }
}
