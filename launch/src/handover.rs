//! Hands a descriptor from rank 0 to the other ranks on its host.
//!
//! It travels over a socket in the abstract namespace, which leaves no file behind. Anyone on the host can
//! connect to that, so each end asks the kernel for the other's process id and compares it with the ids
//! published through the launcher. Rank 0 reads nothing, so a stranger can neither stall nor fool it.

use crate::{Client, Context, Error};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use std::collections::HashSet;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Collective. Rank 0 passes the descriptor; the others pass `None` and get a copy of it.
pub fn share_descriptor(
    client: &Client,
    descriptor: Option<BorrowedFd<'_>>,
) -> Result<Option<OwnedFd>, Error> {
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
        .doing("draw a socket name")?;
    let name = format!("amlink-{:032x}", u128::from_ne_bytes(random));
    let listener = descriptor
        .map(|_| UnixListener::bind_addr(&address(&name)?).doing("listen for ranks"))
        .transpose()?;
    let host = host()?;
    client.publish(&format!("{} {name} {host}", std::process::id()))?;
    let card = |rank| {
        let text = client.fetch(rank)?;
        match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [pid, name, theirs] if theirs == host => Ok((pid.to_owned(), name.to_owned())),
            _ => Err(Error::Protocol(format!(
                "ranks {} and {rank} are on different hosts or in different containers, and a job must share memory",
                client.rank()
            ))),
        }
    };
    let (Some(descriptor), Some(listener)) = (descriptor, listener) else {
        let (pid, name) = card(0)?;
        return receive(&pid, &name).map(Some);
    };
    let mut expected =
        (1..client.size()).map(|rank| Ok(card(rank)?.0)).collect::<Result<HashSet<_>, Error>>()?;
    while !expected.is_empty() {
        let (stream, _) = listener.accept().doing("accept a rank")?;
        if peer(&stream).is_some_and(|pid| expected.remove(&pid)) {
            send(&stream, descriptor)?;
        }
    }
    Ok(None)
}

/// Equal for two processes only if they share a kernel, its abstract sockets and its process ids.
fn host() -> Result<String, Error> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").doing("read the boot id")?;
    let link = |kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).doing("read the namespaces");
    Ok(format!("{} {} {}", boot.trim(), link("net")?.display(), link("pid")?.display()))
}

fn address(name: &str) -> Result<SocketAddr, Error> {
    SocketAddr::from_abstract_name(name).doing("name a socket")
}

fn peer(stream: &UnixStream) -> Option<String> {
    socket_peercred(stream).ok().map(|credentials| credentials.pid.as_raw_nonzero().to_string())
}

fn send(stream: &UnixStream, descriptor: BorrowedFd<'_>) -> Result<(), Error> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [descriptor]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
    })
    .doing("hand the shared memory to a rank")
    .map(drop)
}

fn receive(pid: &str, name: &str) -> Result<OwnedFd, Error> {
    let stream = UnixStream::connect_addr(&address(name)?).doing("connect to rank 0")?;
    if peer(&stream).as_deref() != Some(pid) {
        return Err(Error::Protocol("rank 0's socket belongs to another process".into()));
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let action = "receive the shared memory from rank 0";
    let mut byte = [0];
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(&stream, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)
    })
    .doing(action)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    // The kernel drops a descriptor that does not fit the table, and delivers the byte without it.
    let cause = if message.bytes == 0 { rustix::io::Errno::CONNRESET } else { rustix::io::Errno::MFILE };
    descriptor.ok_or(cause).doing(action)
}
