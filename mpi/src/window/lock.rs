//! A window's lock in shared memory: the fair reader-writer lock of Mellor-Crummey and Scott (1991).
//!
//! One word counts requests and the other releases. An origin's ticket is the count of requests before its own, so locks are
//! granted in order, as they are through handlers. Both words add up the same amounts, so they may wrap and carry.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::*;

use super::epoch::Lock;

pub struct LockWords<'a>(pub &'a [AtomicU64; 2]);

/// Exclusive locks are counted in the low half of a word, and shared ones in the high half.
fn weight(lock: Lock) -> u64 {
    if lock == Lock::Exclusive { 1 } else { 1 << 32 }
}

impl LockWords<'_> {
    /// Joins the queue, and returns the ticket.
    pub fn request(&self, lock: Lock) -> u64 {
        self.0[0].fetch_add(weight(lock), Relaxed)
    }

    /// Whether all that came before the ticket and conflict with it have released. Releases are read-modify-writes, so this
    /// acquires every earlier one, on Arm too.
    pub fn is_granted(&self, lock: Lock, ticket: u64) -> bool {
        let released = self.0[1].load(Acquire);
        if lock == Lock::Exclusive { released == ticket } else { released as u32 == ticket as u32 }
    }

    /// Returns whether another origin may now be granted the lock. One that is missed here looks again by itself.
    pub fn release(&self, lock: Lock) -> bool {
        let (released, requested) = (self.0[1].fetch_add(weight(lock), Release), self.0[0].load(Relaxed));
        if lock == Lock::Exclusive {
            requested != released.wrapping_add(1)
        } else {
            requested as u32 != released as u32
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Lock::{Exclusive, Shared};
    use super::*;

    #[test]
    fn locks_are_granted_in_order_while_either_count_wraps() {
        for start in [0, u64::from(u32::MAX), u64::MAX << 32, u64::MAX] {
            let words = [start, start].map(AtomicU64::new);
            let words = LockWords(&words);
            let queue =
                [Shared, Shared, Exclusive, Shared, Exclusive].map(|lock| (lock, words.request(lock)));
            let granted = |from: usize| {
                Vec::from_iter((from..5).filter(|&at| words.is_granted(queue[at].0, queue[at].1)))
            };
            for (first, expected) in [&[0, 1][..], &[1], &[2], &[3], &[4]].into_iter().enumerate() {
                assert_eq!(granted(first), expected);
                assert_eq!(words.release(queue[first].0), first < 4);
            }
        }
    }
}
