//! Making sockets, and telling a dead link from a slow peer.
//!
//! The peer's kernel answers keep-alive and window probes even while its process computes or is stopped. So a link is dead
//! when that kernel has long been silent although it owes an answer. `TCP_USER_TIMEOUT` cannot say this: it also ends a
//! connection whose window merely stays shut (tcp(7)). It is set only to stop the kernel from giving up before we do.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

pub const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// From `linux/tcp.h`. Before Linux 6.15 it is refused, and the pauses between probes of a shut window grow to two minutes.
const TCP_RTO_MAX_MS: libc::c_int = 44;
/// Twenty days, near the most that the kernel takes. It replaces `tcp_retries2`, which gives up after about 15 minutes.
const USER_TIMEOUT_MS: u32 = 20 * 86_400_000;
const TCP_SYN_SENT: u8 = 2;
/// One probe may be on its way, and another lost.
const UNANSWERED_PROBES: u8 = 3;

fn new(address: IpAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(rustix::net::socket_with(family, SocketType::STREAM, FLAGS, None)?)
}

/// Listens on one address, at a port that the kernel picks.
pub fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let socket = new(address)?;
    rustix::net::bind(&socket, &SocketAddr::new(address, 0))?;
    rustix::net::listen(&socket, 4096)?;
    Ok(socket.into())
}

/// Starts to connect. A failure may show here or at the first read.
pub fn connect(address: SocketAddr, limit: Duration) -> io::Result<OwnedFd> {
    let socket = new(address.ip())?;
    tune(&socket, limit)?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error.into()),
    }
}

pub fn tune(socket: &OwnedFd, limit: Duration) -> io::Result<()> {
    let pause = (limit / 8).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_tcp_keepidle(socket, pause)?;
    sockopt::set_tcp_keepintvl(socket, pause)?;
    sockopt::set_tcp_keepcnt(socket, 127)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_user_timeout(socket, USER_TIMEOUT_MS)?;
    let longest_ms = (2 * pause.as_millis()).min(120_000) as libc::c_int;
    // SAFETY: it gets an integer's address and size.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            TCP_RTO_MAX_MS,
            (&raw const longest_ms).cast(),
            4,
        )
    };
    Ok(())
}

/// For a socket that is about to be closed: lets the kernel give up on it as soon as it would by default.
pub fn abandon(socket: &OwnedFd) {
    // The call fails only for a descriptor that is not a TCP socket.
    let _ = sockopt::set_tcp_user_timeout(socket, 0);
}

/// Whether the other end's kernel has owed an answer for `limit`, on a socket that was made `age` ago.
pub fn is_dead(socket: &OwnedFd, age: Duration, limit: Duration) -> bool {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct is plain integers, and the call gets its address and size. If it fails, zeros mean "alive".
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut len,
        );
        info
    };
    let silence = Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into());
    let owes = info.tcpi_unacked > 0 || info.tcpi_probes >= UNANSWERED_PROBES;
    if info.tcpi_state == TCP_SYN_SENT { age >= limit } else { owes && silence >= limit }
}

/// Whether the other end's kernel has all that was sent (`SIOCOUTQ` in tcp(7)).
pub fn is_acknowledged(socket: &OwnedFd) -> bool {
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: it gets an integer's address. If it fails, there is nothing to wait for.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) };
    unacknowledged == 0
}
