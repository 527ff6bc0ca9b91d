//! Calls to the kernel's scheduler. A container may deny any of them, and the job then runs without.

use std::time::Duration;

/// The most cores that Linux can be built for. It refuses a mask that is shorter than its own, so the C library's, which has
/// 1,024, will not do (sched_setaffinity(2)).
pub const MAX_CORES: usize = 8192;

type Mask = [u64; MAX_CORES / 64];

fn own_mask() -> Option<Box<Mask>> {
    let mut mask: Box<Mask> = Box::new([0; _]);
    // SAFETY: it gets the mask's address and true size.
    (unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } == 0).then_some(mask)
}

fn set_mask(thread: libc::pid_t, mask: &Mask) -> bool {
    // SAFETY: as above.
    unsafe { libc::sched_setaffinity(thread, size_of::<Mask>(), mask.as_ptr().cast()) == 0 }
}

/// The cores that the calling thread may run on. There are none if the kernel refuses to say.
pub fn affinity() -> Vec<usize> {
    let cores =
        |mask: Box<Mask>| (0..MAX_CORES).filter(|core| mask[core / 64] >> (core % 64) & 1 == 1).collect();
    own_mask().map(cores).unwrap_or_default()
}

/// While this lives, the thread that made it keeps to some cores. Threads that it starts inherit them.
pub struct Pinned {
    before: Box<Mask>,
    thread: libc::pid_t,
}

/// Confines the calling thread to `cores`. Returns `None` if the kernel refuses.
pub fn pin(cores: &[usize]) -> Option<Pinned> {
    let (before, mut mask): (_, Mask) = (own_mask()?, [0; _]);
    cores.iter().for_each(|&core| mask[core / 64] |= 1 << (core % 64));
    set_mask(0, &mask).then(|| Pinned { before, thread: rustix::thread::gettid().as_raw_nonzero().get() })
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // The cores may have gone offline meanwhile, and then the thread stays where it is.
        set_mask(self.thread, &self.before);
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
