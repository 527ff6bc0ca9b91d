//! Hands descriptors from the first rank of a host to the others.
//!
//! They travel over a socket in the abstract namespace, which leaves no file behind. Anyone on the host can connect to
//! that, so both ends prove that they know the job's secret first. The giver never waits for one caller, so a
//! stranger cannot stall it.
//!
//! A user who is not root can have only as many descriptors in flight as `ulimit -n` allows open (unix(7), `ETOOMANYREFS`).
//! So the giver sends each message only once the one before has been acknowledged.

use crate::{Context, Error, KeepWaiting, await_any};
use amlink_nic::{Handshake, Secret};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use std::collections::{HashSet, VecDeque};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

/// unix(7): `SCM_MAX_FD`.
const DESCRIPTORS_PER_MESSAGE: usize = 253;
/// How long the descriptors that the user's other jobs have in flight may keep ours out.
const CROWDED_LIMIT: Duration = Duration::from_secs(5);
/// The most callers that are yet to prove themselves. The oldest makes way, and calls again if it is a rank.
const MOST_CALLERS: usize = 64;

/// Where a process runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locality {
    /// Equal for processes that share a kernel, and so its cores.
    pub machine: String,
    /// On one machine, equal for processes that share interfaces and abstract sockets.
    pub network: String,
    /// On one machine, equal for processes that share process ids.
    pub processes: String,
}

impl Locality {
    /// This process's.
    pub fn here() -> Result<Self, Error> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").doing("read the boot id")?;
        let link = |kind| {
            let link = std::fs::read_link(format!("/proc/self/ns/{kind}")).doing("read the namespaces");
            link.map(|link| link.display().to_string())
        };
        Ok(Self { machine: boot.trim().into(), network: link("net")?, processes: link("pid")? })
    }
}

/// A socket at which ranks can call for descriptors.
#[derive(Debug)]
pub struct Handover {
    listener: UnixListener,
    name: u128,
}

fn address(name: u128) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("amlink-{name:032x}"))
}

impl Handover {
    /// Opens one under a random name.
    pub fn open() -> Result<Self, Error> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .doing("draw a socket name")?;
        let name = u128::from_ne_bytes(random);
        let listener = address(name).and_then(|address| UnixListener::bind_addr(&address));
        Ok(Self { listener: listener.doing("listen for ranks")?, name })
    }

    /// What [`Self::take`] needs to find it.
    pub fn name(&self) -> u128 {
        self.name
    }

    /// The first of `ranks` gives a copy of the descriptors to each of the others.
    pub fn give(
        self,
        secret: Secret,
        ranks: &[usize],
        descriptors: &[BorrowedFd<'_>],
        keep_waiting: KeepWaiting<'_>,
    ) -> Result<(), Error> {
        let mut expected: HashSet<usize> = ranks[1..].iter().copied().collect();
        let mut callers = VecDeque::<(UnixStream, Handshake)>::new();
        while !expected.is_empty() {
            let sockets =
                [self.listener.as_fd()].into_iter().chain(callers.iter().map(|caller| caller.0.as_fd()));
            let mut watched: Vec<_> =
                sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
            await_any(&mut watched, keep_waiting).doing("wait for ranks")?;
            let knocked = !watched[0].revents().is_empty();
            for (stream, mut handshake) in std::mem::take(&mut callers) {
                match handshake.advance(stream.as_fd()) {
                    Ok(None) => callers.push_back((stream, handshake)),
                    Ok(Some(rank)) if expected.remove(&rank) => {
                        match send(&stream, &handshake, descriptors) {
                            // A rank that hangs up has a failure of its own to report.
                            Err(error)
                                if matches!(
                                    error.kind(),
                                    ErrorKind::BrokenPipe
                                        | ErrorKind::ConnectionReset
                                        | ErrorKind::UnexpectedEof
                                ) => {}
                            sent => sent.doing("hand the shared memory to a rank")?,
                        }
                    }
                    Ok(Some(_)) | Err(_) => {}
                }
            }
            if knocked {
                callers.drain(..callers.len().saturating_sub(MOST_CALLERS - 1));
                let (stream, _) = self.listener.accept().doing("accept a rank")?;
                stream.set_nonblocking(true).doing("accept a rank")?;
                if let Ok(handshake) = Handshake::accept(secret, ranks[0], stream.as_fd()) {
                    callers.push_back((stream, handshake));
                }
            }
        }
        Ok(())
    }

    /// Gets the descriptors for `rank` from `giver`, whose handover has that `name`.
    pub fn take(name: u128, secret: Secret, rank: usize, giver: usize) -> Result<Vec<OwnedFd>, Error> {
        let call = || loop {
            let stream = UnixStream::connect_addr(&address(name)?)?;
            match Handshake::dial(secret, rank, giver).advance(stream.as_fd()) {
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {}
                passed => return passed.and_then(|_| receive(&stream)),
            }
        };
        call().doing(format!("receive the shared memory from rank {giver}"))
    }
}

/// Each message has one byte, which says whether more follow.
fn send(
    mut stream: &UnixStream,
    handshake: &Handshake,
    mut descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    handshake.welcome(stream.as_fd())?;
    while !descriptors.is_empty() {
        let (some, rest) = descriptors.split_at(descriptors.len().min(DESCRIPTORS_PER_MESSAGE));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_PER_MESSAGE))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(some));
        let (more, start) = ([u8::from(!rest.is_empty())], Instant::now());
        while let Err(error) =
            rustix::net::sendmsg(stream, &[IoSlice::new(&more)], &mut control, SendFlags::NOSIGNAL)
        {
            match error {
                Errno::INTR => {}
                Errno::TOOMANYREFS if start.elapsed() < CROWDED_LIMIT => std::thread::yield_now(),
                _ => return Err(error.into()),
            }
        }
        stream.read_exact(&mut [0])?;
        descriptors = rest;
    }
    Ok(())
}

fn receive(stream: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (mut descriptors, mut more) = (Vec::new(), [1]);
    while more == [1] {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_PER_MESSAGE))];
        let (mut control, mut data) = (RecvAncillaryBuffer::new(&mut space), [IoSliceMut::new(&mut more)]);
        let message =
            retry_on_intr(|| rustix::net::recvmsg(stream, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC))?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(some) = message {
                descriptors.extend(some);
            }
        }
        // The kernel drops a descriptor that does not fit the table, and delivers the byte without it.
        if message.bytes == 0 || message.flags.contains(ReturnFlags::CTRUNC) {
            return Err(if message.bytes == 0 { Errno::CONNRESET } else { Errno::MFILE }.into());
        }
        retry_on_intr(|| rustix::net::send(stream, &[0], SendFlags::NOSIGNAL))?;
    }
    Ok(descriptors)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    const SECRET: Secret = Secret([7; 32]);

    #[test]
    fn strangers_get_nothing_and_keep_no_rank_from_its_descriptors() {
        let (handover, (mut reader, writer)) = (Handover::open().unwrap(), io::pipe().unwrap());
        let name = handover.name();
        let giver =
            std::thread::spawn(move || handover.give(SECRET, &[2, 5], &[writer.as_fd(); 300], &|| true));
        let call = || UnixStream::connect_addr(&address(name).unwrap()).unwrap();

        let silent: Vec<_> = (0..MOST_CALLERS + 8).map(|_| call()).collect();
        let mut garbler = call();
        garbler.write_all(&[0xa5; 72]).unwrap();
        assert_eq!(garbler.read_to_end(&mut Vec::new()).unwrap(), 32, "it gets the challenge and no more");
        for (secret, rank) in [(Secret([8; 32]), 5), (SECRET, 4)] {
            let refusal = Handshake::dial(secret, rank, 2).advance(call().as_fd()).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::ConnectionReset);
        }

        let descriptors = Handover::take(name, SECRET, 5, 2).unwrap();
        giver.join().unwrap().unwrap();
        rustix::io::write(&descriptors[299], b"ours").unwrap();
        drop((descriptors, silent));
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "ours");
    }
}
