//! How the two ends of a new connection prove that they belong to one job.
//!
//! 1. The acceptor sends a random *challenge*.
//! 2. The dialler sends a *response*: its endpoint, a random number of its own, and a proof.
//! 3. The acceptor sends its own proof, the *welcome*.
//!
//! A proof is a BLAKE3 hash, keyed with the secret, of its role, both endpoints and both random numbers. So a recorded
//! one is worth nothing on another connection. Neither end reads a byte beyond these until the other has passed.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;

use bytemuck::{Pod, Zeroable};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

type Token = [u8; 32];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Response {
    from: [u8; 8],
    nonce: Token,
    proof: Token,
}

fn random() -> io::Result<Token> {
    let mut token = [0; 32];
    // getrandom(2): a request for up to 256 bytes is never cut short.
    retry_on_intr(|| rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty()))?;
    Ok(token)
}

/// What all of a job's endpoints know, and nobody else. It cannot be printed.
#[derive(Clone, Copy)]
pub struct Secret(pub Token);

impl Secret {
    /// A new one, from the kernel.
    pub fn random() -> io::Result<Self> {
        random().map(Self)
    }

    /// A number that tells its job from all others, and gives nothing of it away.
    pub fn fingerprint(&self) -> u128 {
        bytemuck::pod_read_unaligned(&blake3::keyed_hash(&self.0, b"name").as_bytes()[..16])
    }

    /// A short name for some words, which differs for any others that the job has.
    pub fn name_for(&self, words: &[&str]) -> u128 {
        bytemuck::pod_read_unaligned(
            &blake3::keyed_hash(&self.0, format!("name {words:?}").as_bytes()).as_bytes()[..16],
        )
    }

    /// What a datagram must show to wake a co-processor. It allows nothing else, so a recorded one is harmless.
    pub(crate) fn wake_token(&self) -> blake3::Hash {
        blake3::keyed_hash(&self.0, b"wake")
    }

    /// What every datagram of libfabric's must show. Whoever can read the job's traffic can copy it.
    pub(crate) fn datagram_token(&self) -> [u8; 16] {
        *blake3::keyed_hash(&self.0, b"datagram").as_bytes().first_chunk().expect("a hash is longer")
    }

    /// The dialler's proof and the acceptor's. Hashes compare in constant time.
    fn proofs(&self, challenge: &Token, response: &Response, acceptor: usize) -> [blake3::Hash; 2] {
        [b"response", b"welcome "].map(|role| {
            let parts: [&[u8]; 5] =
                [role, &response.from, &(acceptor as u64).to_le_bytes(), challenge, &response.nonce];
            parts
                .iter()
                .fold(&mut blake3::Hasher::new_keyed(&self.0), |hasher, part| hasher.update(part))
                .finalize()
        })
    }
}

enum Awaited {
    Challenge { to: usize },
    Response { challenge: Token },
    Welcome { to: usize, proof: blake3::Hash },
    Nothing { welcome: Token },
}

/// One end of a handshake, on a stream socket that may or may not block.
pub struct Handshake {
    secret: Secret,
    endpoint: usize,
    awaited: Awaited,
    bytes: [u8; size_of::<Response>()],
    have: usize,
}

/// These are the first bytes on their socket, so its buffer has room for them.
fn say(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<()> {
    let sent = retry_on_intr(|| send(socket, bytes, SendFlags::NOSIGNAL))?;
    if sent == bytes.len() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
}

impl Handshake {
    fn new(secret: Secret, endpoint: usize, awaited: Awaited) -> Self {
        Self { secret, endpoint, awaited, bytes: [0; _], have: 0 }
    }

    /// The end that has connected to `to`.
    pub fn dial(secret: Secret, endpoint: usize, to: usize) -> Self {
        Self::new(secret, endpoint, Awaited::Challenge { to })
    }

    /// The end that has accepted `socket`. It sends the challenge.
    pub fn accept(secret: Secret, endpoint: usize, socket: BorrowedFd<'_>) -> io::Result<Self> {
        let challenge = random()?;
        say(socket, &challenge).map(|()| Self::new(secret, endpoint, Awaited::Response { challenge }))
    }

    /// Takes what has arrived, and returns the other end's endpoint once it has passed. An acceptor then owes it a
    /// [`Self::welcome`]. A wrong proof gives `InvalidData`, and a closed connection `ConnectionReset`.
    pub fn advance(&mut self, socket: BorrowedFd<'_>) -> io::Result<Option<usize>> {
        loop {
            let len = if matches!(self.awaited, Awaited::Response { .. }) { self.bytes.len() } else { 32 };
            match recv(socket, &mut self.bytes[self.have..len], RecvFlags::empty()) {
                Ok((0, _)) => return Err(ErrorKind::ConnectionReset.into()),
                Ok((count, _)) => self.have += count,
                Err(Errno::AGAIN) => return Ok(None),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            if self.have == len {
                self.have = 0;
                if let Some(peer) = self.consider(socket)? {
                    return Ok(Some(peer));
                }
            }
        }
    }

    fn consider(&mut self, socket: BorrowedFd<'_>) -> io::Result<Option<usize>> {
        let token: Token = bytemuck::pod_read_unaligned(&self.bytes[..32]);
        let passed = match self.awaited {
            Awaited::Challenge { to } => {
                let from = (self.endpoint as u64).to_le_bytes();
                let response = Response { from, nonce: random()?, proof: [0; 32] };
                let [ours, proof] = self.secret.proofs(&token, &response, to);
                self.awaited = Awaited::Welcome { to, proof };
                return say(socket, bytemuck::bytes_of(&Response { proof: ours.into(), ..response }))
                    .map(|()| None);
            }
            Awaited::Response { challenge } => {
                let response: Response = bytemuck::pod_read_unaligned(&self.bytes);
                let [theirs, ours] = self.secret.proofs(&challenge, &response, self.endpoint);
                self.awaited = Awaited::Nothing { welcome: ours.into() };
                (theirs == response.proof).then_some(u64::from_le_bytes(response.from) as usize)
            }
            Awaited::Welcome { to, proof } => (proof == token).then_some(to),
            Awaited::Nothing { .. } => None,
        };
        passed
            .map(Some)
            .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "it does not know the job's secret"))
    }

    /// Lets in a dialler that has passed.
    pub fn welcome(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let Awaited::Nothing { welcome } = &self.awaited else { unreachable!("no response has passed") };
        say(socket, welcome)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    const SECRET: Secret = Secret([7; 32]);

    /// An acceptor that is endpoint 1, its socket, and the other end.
    fn manager() -> (Handshake, UnixStream, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        [&near, &far].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        (Handshake::accept(SECRET, 1, near.as_fd()).unwrap(), near, far)
    }

    #[test]
    fn only_the_right_secret_at_the_right_endpoint_passes() {
        for (secret, to, passes) in [(SECRET, 1, true), (Secret([8; 32]), 1, false), (SECRET, 2, false)] {
            let ((mut acceptor, near, far), mut dialler) = (manager(), Handshake::dial(secret, 5, to));
            assert_eq!(dialler.advance(far.as_fd()).unwrap(), None);
            assert_eq!(acceptor.advance(near.as_fd()).ok(), passes.then_some(Some(5)));
            acceptor.welcome(near.as_fd()).unwrap();
            assert_eq!(dialler.advance(far.as_fd()).ok(), passes.then_some(Some(1)));
        }
    }

    #[test]
    fn a_response_passes_byte_by_byte_on_its_own_connection_and_fails_when_replayed() {
        let ((mut first, mut near, mut far), mut response) = (manager(), [0; size_of::<Response>()]);
        Handshake::dial(SECRET, 5, 1).advance(far.as_fd()).unwrap();
        near.read_exact(&mut response).unwrap();
        let verdicts = response.map(|byte| {
            far.write_all(&[byte]).unwrap();
            first.advance(near.as_fd()).unwrap()
        });
        assert_eq!(verdicts.iter().position(|verdict| *verdict == Some(5)), Some(response.len() - 1));

        let (mut second, near, mut far) = manager();
        far.write_all(&response).unwrap();
        assert_eq!(second.advance(near.as_fd()).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
