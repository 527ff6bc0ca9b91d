//! Calls on files that the standard library lacks, or whose errors it drops.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::path::Path;

/// Gives a range of a file its storage. Where the file system cannot, the C library writes to each block (posix_fallocate(3)).
///
/// In shared memory before Linux 6.11, any signal undoes the whole call that it interrupts. So the pieces shrink until one fits
/// between two ticks of a profiler's timer.
pub fn allocate(file: BorrowedFd<'_>, Range { mut start, end }: Range<u64>) -> io::Result<()> {
    let mut piece = u64::MAX;
    while start < end {
        piece = piece.min(end - start);
        // SAFETY: it takes integers, and the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), start as libc::off_t, piece as libc::off_t) } {
            0 => start += piece,
            libc::EINTR => piece = (piece / 2).max(rustix::param::page_size() as u64),
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
    Ok(())
}

/// Closes a file. A network file system may report a full disk or a quota only now (close(2)).
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and Linux releases it even if the call fails.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// [`std::fs::write`], with [`close`].
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(contents.as_ref()).and_then(|()| close(file))
}
