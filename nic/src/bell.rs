//! An endpoint's doorbell: how its threads sleep without missing what they wait for.
//!
//! # Why no wake-up is lost
//!
//! A sleeper calls `prepare` (write the flags, fence), looks once more for its event, and calls `sleep`. A
//! waker publishes the event, fences, and calls `ring` or `wake` (read the flags). Two sequentially
//! consistent fences are ordered one way or the other, on Arm (`dmb ish`) as on x86: either the sleeper's
//! last look finds the event, or the waker finds the flags.
//!
//! Each bed is an event count: bit 0 says that someone may be asleep, and waking adds one, which clears that
//! bit and changes the count. A `Ticket` is the value that its holder prepared with, so a wake-up that comes
//! between `prepare` and `sleep` makes `sleep` return at once, however many threads share the bed.
//!
//! `prepare` marks the bed before it arms, and `ring` disarms before it reads the bed, each with a fence in
//! between. So whoever takes an arming away also sees the bed that goes with it.
//!
//! A streaming sender cannot afford the fence, and calls `ring` without one. It can then miss a sleeper that
//! prepares at that instant, while the sleeper misses the record. Sleepers close that gap: the first sleep
//! after `prepare` has a short time limit, and by its end the record has long been visible.

use crate::sync::Futex;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// The two kinds of thread that sleep at an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleeper {
    /// Any thread of the program's.
    Program = 0,
    /// The co-processor.
    Coprocessor = 1,
}

/// The right to sleep until the next wake-up.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(Sleeper, u32);

impl Ticket {
    pub(crate) fn sleeper(self) -> Sleeper {
        self.0
    }
}

/// An endpoint's doorbell. All zeros is its initial state.
#[derive(Default)]
#[repr(C)]
pub struct Bell<F = AtomicU32> {
    /// One bit for each `Sleeper` that an arriving record should wake.
    armed: F,
    beds: [F; 2],
}

impl<F: Futex> Bell<F> {
    /// Announces a sleep, which a record also ends if `arm` is set. Look for the event again before sleeping.
    pub fn prepare(&self, who: Sleeper, arm: bool) -> Ticket {
        let count = self.beds[who as usize].set_bits(1) | 1;
        F::fence();
        if arm {
            self.armed.set_bits(1 << who as u32);
            F::fence();
        }
        Ticket(who, count)
    }

    /// Sleeps until a wake-up that came after `prepare`, or for `limit`. Returns false if the time ran out.
    pub fn sleep(&self, Ticket(who, count): Ticket, limit: Option<Duration>) -> bool {
        let woken = self.beds[who as usize].wait(count, limit);
        F::fence();
        woken
    }

    /// Stops records from waking `who`. Only for a bed with one user: it takes away every arming of it.
    pub fn disarm(&self, who: Sleeper) {
        if self.armed.get() & (1 << who as u32) != 0 {
            self.armed.clear_bits(1 << who as u32);
        }
    }

    /// Whether a record should wake anyone. This one load is all that a send pays while nobody is armed.
    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.armed.get() != 0
    }

    /// Wakes those that are armed, as [`Self::wake`] does.
    pub fn wake_armed(&self, knock: impl Fn(Sleeper) -> bool) {
        let armed = self.armed.clear_bits(u32::MAX);
        F::fence();
        for who in [Sleeper::Program, Sleeper::Coprocessor] {
            if armed & (1 << who as u32) != 0 {
                self.wake(who, &knock);
            }
        }
    }

    /// Wakes `who`, armed or not. It costs one load while nobody sleeps. `knock` reaches threads that sleep
    /// elsewhere than on the futex, and returns whether that is all of them.
    #[inline]
    pub fn wake(&self, who: Sleeper, knock: impl Fn(Sleeper) -> bool) {
        let bed = &self.beds[who as usize];
        let count = bed.get();
        if count & 1 != 0 {
            F::fence();
            if bed.replace_if(count, count.wrapping_add(1)) && !knock(who) {
                bed.wake_all();
            }
        }
    }
}

#[cfg(test)]
mod model {
    use super::*;
    use loom::sync::atomic::{AtomicBool, AtomicU32, Ordering::*, fence};
    use loom::sync::{Arc, Condvar, Mutex};

    /// A futex as the kernel keeps it: the word is compared under the lock that wakers take.
    #[derive(Default)]
    struct Modelled(AtomicU32, Mutex<()>, Condvar);

    impl Futex for Modelled {
        fn get(&self) -> u32 {
            self.0.load(Relaxed)
        }
        fn set_bits(&self, bits: u32) -> u32 {
            self.0.fetch_or(bits, Relaxed)
        }
        fn clear_bits(&self, bits: u32) -> u32 {
            self.0.fetch_and(!bits, Relaxed)
        }
        fn replace_if(&self, old: u32, new: u32) -> bool {
            self.0.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
        }
        fn wait(&self, value: u32, _: Option<Duration>) -> bool {
            let queue = self.1.lock().unwrap();
            if self.0.fetch_or(0, Relaxed) == value {
                drop(self.2.wait(queue).unwrap());
            }
            true
        }
        fn wake_all(&self) {
            drop(self.1.lock().unwrap());
            self.2.notify_all();
        }
        fn fence() {
            fence(SeqCst);
        }
    }

    /// Loom fails the model as a deadlock if any sleeper is never woken.
    fn check(sleepers: &'static [Sleeper], arm: bool, notify: fn(&Bell<Modelled>)) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let world = Arc::new((Bell::<Modelled>::default(), AtomicBool::new(false)));
            let spawn = |&who| {
                let world = world.clone();
                loom::thread::spawn(move || {
                    let (bell, event) = &*world;
                    let ticket = bell.prepare(who, arm);
                    if !event.load(Acquire) {
                        bell.sleep(ticket, None);
                    }
                    event.load(Acquire)
                })
            };
            let threads: Vec<_> = sleepers.iter().map(spawn).collect();
            world.1.store(true, Release);
            fence(SeqCst);
            notify(&world.0);
            for thread in threads {
                assert!(thread.join().unwrap(), "woken before the event was visible");
            }
        });
    }

    #[test]
    fn a_fenced_ring_wakes_both_kinds_of_sleeper() {
        check(&[Sleeper::Program, Sleeper::Coprocessor], true, |bell| {
            if bell.is_armed() {
                bell.wake_armed(|_| false);
            }
        });
    }

    #[test]
    fn a_fenced_wake_reaches_every_thread_that_shares_a_bed() {
        check(&[Sleeper::Program, Sleeper::Program], false, |bell| bell.wake(Sleeper::Program, |_| false));
    }
}
