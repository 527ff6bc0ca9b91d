//! Asking `epoll` which descriptors are ready.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::c_long;
use rustix::event::epoll::Event;

/// Returns at once. The call can fail only by being interrupted, and then nothing is ready.
///
/// rustix's `epoll::wait` leaves the last argument of this system call unset, which valgrind reports in users' programs.
pub fn ready<'e>(poller: &OwnedFd, events: &'e mut [MaybeUninit<Event>]) -> &'e [Event] {
    let (poller, first, no_mask) = (c_long::from(poller.as_raw_fd()), events.as_mut_ptr(), 0usize);
    // SAFETY: an `Event` has the kernel's layout, and the kernel writes no more of them than it is given room for.
    let count = unsafe {
        libc::syscall(libc::SYS_epoll_pwait, poller, first, events.len(), 0 as c_long, no_mask, no_mask)
    };
    // SAFETY: it has written so many.
    unsafe { std::slice::from_raw_parts(first.cast(), count.max(0) as usize) }
}
