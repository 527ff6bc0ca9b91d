//! The clock that all processes of a host share, and the time that a thread has been kept from its core.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds since the host started.
#[inline]
pub fn host_clock_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The scheduler's count of the time that one thread has spent ready to run while another had its core.
pub struct RunDelay(Option<File>);

impl RunDelay {
    /// For the calling thread.
    pub fn open() -> Self {
        Self(File::open("/proc/thread-self/schedstat").ok())
    }

    /// The total so far, or 0 if the kernel keeps no such count. It is the second number in the file.
    pub fn total_ns(&self) -> u64 {
        let mut text = [0; 64];
        let len = self.0.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        str::from_utf8(&text[..len]).ok().and_then(|text| text.split(' ').nth(1)?.parse().ok()).unwrap_or(0)
    }
}
