//! Sends and receives that never wait: a whole batch in one call of io_uring, or one plain system call each.
//!
//! No receive is left armed in the ring. The kernel would complete it on the thread that armed it, which may be computing
//! or asleep by then; so `epoll` says which sockets are ready, for both back ends. It follows that the kernel holds none of
//! our buffers between calls.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};

use crate::net::stream::{BATCH, Op, Outcomes};

/// The io_uring instance. Without one, every operation is a plain system call.
#[derive(Default)]
pub struct Backend(Option<IoUring>);

impl Backend {
    /// Fails where io_uring is denied, or older than Linux 5.19.
    pub fn io_uring() -> io::Result<Self> {
        let ring = IoUring::builder().setup_coop_taskrun().setup_submit_all().build(BATCH as u32)?;
        let (mut backend, (empty, _other)) = (Self(Some(ring)), std::os::unix::net::UnixStream::pair()?);
        match backend.run([Op::Receive(0, &mut [0])], |_| empty.as_fd())[0] {
            Err(Errno::AGAIN) => Ok(backend),
            other => Err(other.err().unwrap_or(Errno::NOSYS).into()),
        }
    }

    pub fn is_io_uring(&self) -> bool {
        self.0.is_some()
    }

    /// Takes at most [`BATCH`] operations, each on a socket of its own.
    #[inline]
    pub fn run<'a, 's>(
        &mut self,
        ops: impl IntoIterator<Item = Op<'a>>,
        socket: impl Fn(usize) -> BorrowedFd<'s>,
    ) -> Outcomes {
        let mut outcomes = [Err(Errno::AGAIN); BATCH];
        let Some(ring) = &mut self.0 else {
            outcomes.iter_mut().zip(ops).for_each(|(outcome, op)| *outcome = call(op, &socket));
            return outcomes;
        };
        if let Err(error) = submit(ring, ops, |stream| Fd(socket(stream).as_raw_fd()), &mut outcomes) {
            // Entries that still name these buffers must never be submitted.
            self.0 = None;
            return [Err(error); BATCH];
        }
        outcomes
    }
}

fn call<'s>(op: Op<'_>, socket: impl Fn(usize) -> BorrowedFd<'s>) -> Result<usize, Errno> {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    match op {
        Op::Send(stream, bytes) => rustix::net::send(socket(stream), bytes, flags),
        Op::Gather(stream, parts) => {
            rustix::net::sendmsg(socket(stream), parts, &mut SendAncillaryBuffer::default(), flags)
        }
        Op::Receive(stream, room) => {
            rustix::net::recv(socket(stream), room, RecvFlags::DONTWAIT).map(|(len, _)| len)
        }
    }
}

fn submit<'a>(
    ring: &mut IoUring,
    ops: impl IntoIterator<Item = Op<'a>>,
    fd: impl Fn(usize) -> Fd,
    outcomes: &mut Outcomes,
) -> Result<(), Errno> {
    // SAFETY: it is integers and pointers, for which zero is a value.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    let (flags, mut left) = (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL, 0);
    for op in ops.into_iter().take(BATCH) {
        let entry = match op {
            Op::Send(stream, bytes) => {
                opcode::Send::new(fd(stream), bytes.as_ptr(), bytes.len() as u32).flags(flags).build()
            }
            Op::Gather(stream, parts) => {
                assert!(message.msg_iov.is_null(), "a second gather");
                (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut().cast(), parts.len() as _);
                opcode::SendMsg::new(fd(stream), &raw const message).flags(flags as u32).build()
            }
            Op::Receive(stream, room) => opcode::Recv::new(fd(stream), room.as_mut_ptr(), room.len() as u32)
                .flags(libc::MSG_DONTWAIT)
                .build(),
        };
        // SAFETY: the buffers outlive this function, and an `IoSlice` is an `iovec`. With `MSG_DONTWAIT` the kernel tries an
        // entry once, inside the call that submits it. We return once all are complete, or else the ring is dropped.
        // Nothing unwinds meanwhile: `ops` only picks from open connections, and a gather comes alone.
        unsafe { ring.submission().push(&entry.user_data(left as u64)) }
            .expect("the last batch has left the queue");
        left += 1;
    }
    while left > 0 {
        match ring.submit_and_wait(left).map_err(|error| Errno::from_io_error(&error)) {
            Ok(_) | Err(Some(Errno::INTR | Errno::AGAIN | Errno::BUSY)) => {}
            Err(error) => return Err(error.unwrap_or(Errno::IO)),
        }
        for entry in ring.completion() {
            let result = entry.result();
            outcomes[entry.user_data() as usize] =
                usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            left -= 1;
        }
    }
    Ok(())
}
