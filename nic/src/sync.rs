//! The atomics that the lock-free protocols are written against, so that loom can run the real protocols.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::time::Duration;

use rustix::thread::futex;

/// A 64-bit atomic.
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    /// A relaxed compare-and-swap.
    fn replace_if(&self, old: u64, new: u64) -> Result<u64, u64>;
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        AtomicU64::load(self, order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        AtomicU64::store(self, value, order);
    }

    #[inline(always)]
    fn replace_if(&self, old: u64, new: u64) -> Result<u64, u64> {
        self.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed)
    }
}

/// A 32-bit atomic that threads of several processes can sleep on. Every access is relaxed.
pub trait Futex {
    /// Loads the word.
    fn get(&self) -> u32;
    /// Sets bits, and returns the word as it was.
    fn set_bits(&self, bits: u32) -> u32;
    /// Clears bits, and returns the word as it was.
    fn clear_bits(&self, bits: u32) -> u32;
    /// Adds, and wraps.
    fn add(&self, amount: u32);
    /// Stores `new` if the word holds `old`, and returns whether it did.
    fn replace_if(&self, old: u32, new: u32) -> bool;
    /// Sleeps while the word holds `value`. Returns false if the time ran out.
    fn wait(&self, value: u32, limit: Option<Duration>) -> bool;
    /// Ends every such sleep.
    fn wake_all(&self);
    /// A sequentially consistent fence.
    fn fence();
}

impl Futex for AtomicU32 {
    #[inline(always)]
    fn get(&self) -> u32 {
        self.load(Ordering::Relaxed)
    }

    fn set_bits(&self, bits: u32) -> u32 {
        self.fetch_or(bits, Ordering::Relaxed)
    }

    fn clear_bits(&self, bits: u32) -> u32 {
        self.fetch_and(!bits, Ordering::Relaxed)
    }

    fn add(&self, amount: u32) {
        self.fetch_add(amount, Ordering::Relaxed);
    }

    fn replace_if(&self, old: u32, new: u32) -> bool {
        self.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    fn wait(&self, value: u32, limit: Option<Duration>) -> bool {
        let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
        // The other errors, a changed word and a signal, are early returns that callers allow for.
        futex::wait(self, futex::Flags::empty(), value, limit.as_ref()) != Err(rustix::io::Errno::TIMEDOUT)
    }

    fn wake_all(&self) {
        futex::wake(self, futex::Flags::empty(), i32::MAX as u32).expect("the word is mapped and aligned");
    }

    #[inline(always)]
    fn fence() {
        fence(Ordering::SeqCst);
    }
}
