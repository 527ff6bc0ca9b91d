//! Calls to the kernel's scheduler. A container may deny any of them, and the job then runs without.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::time::Duration;

/// While this lives, the thread that made it keeps to some cores. Threads that it starts inherit them.
pub struct Pinned {
    before: CpuSet,
    thread: rustix::thread::Pid,
}

/// Confines the calling thread to `cores`. Returns `None` if the kernel refuses.
pub fn pin(cores: &[usize]) -> Option<Pinned> {
    let before = sched_getaffinity(None).ok()?;
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).ok()?;
    Some(Pinned { before, thread: rustix::thread::gettid() })
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // The cores may have gone offline meanwhile, and then the thread stays where it is.
        let _ = sched_setaffinity(Some(self.thread), &self.before);
    }
}

/// Asks for a short time slice. From Linux 6.12, a waking thread with a shorter slice than the running one may preempt
/// it; earlier kernels ignore the field.
pub fn ask_for_slice(slice: Duration) {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the struct is plain integers, and both calls get its address and true size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0;
        if known && attr.sched_policy == libc::SCHED_OTHER as u32 {
            attr.sched_runtime = slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}
