//! An endpoint's doorbell: how its threads sleep without missing what they wait for.
//!
//! # Why no wake-up is lost
//!
//! A sleeper calls `prepare` (write the flags, fence), looks once more for its event, and calls `sleep`. A
//! waker publishes the event, fences, and calls `ring` or `wake` (read the flags). Two sequentially
//! consistent fences are ordered one way or the other, on Arm (`dmb ish`) as on x86: either the sleeper's
//! last look finds the event, or the waker finds the flags.
//!
//! Each kind of sleeper has an event count. Its bit 0 says that someone may be asleep, and waking adds one, which clears that
//! bit and changes the count. A `WaitKey` is the value that its holder prepared with, so a wake-up that comes
//! between `prepare` and `sleep` makes `sleep` return at once, however many threads share the event count.
//!
//! `prepare` marks the event count before it arms, and `ring` disarms before it reads the event count, each with a fence in
//! between. So whoever takes an arming away also sees the event count that goes with it.
//!
//! A streaming sender cannot afford the fence, and calls `ring` without one. It can then miss a sleeper that
//! prepares at that instant, while the sleeper misses the record. Sleepers close that gap: the first sleep
//! after `prepare` has a short time limit, and by its end the record has long been visible.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use crate::sync::Futex;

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
pub struct WaitKey(Sleeper, u32);

impl WaitKey {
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
    event_counts: [F; 2],
    /// Not zero once its threads may sleep on descriptors, where a futex cannot reach them.
    uses_descriptors: F,
}

impl Bell {
    /// A bell that nobody sleeps on or rings, and that always looks armed.
    pub(crate) fn always_armed() -> &'static Self {
        static BELL: Bell = Bell {
            armed: AtomicU32::new(1),
            event_counts: [AtomicU32::new(0), AtomicU32::new(0)],
            uses_descriptors: AtomicU32::new(0),
        };
        &BELL
    }
}

impl<F: Futex> Bell<F> {
    /// Announces a sleep, which a record also ends if `arm` is set. Look for the event again before sleeping.
    pub fn prepare(&self, who: Sleeper, arm: bool) -> WaitKey {
        let count = self.event_counts[who as usize].set_bits(1) | 1;
        F::fence();
        if arm {
            self.armed.set_bits(1 << who as u32);
            F::fence();
        }
        WaitKey(who, count)
    }

    /// Sleeps until a wake-up that came after `prepare`, or for `limit`. Returns false if the time ran out.
    pub fn sleep(&self, WaitKey(who, count): WaitKey, limit: Option<Duration>) -> bool {
        let woken = self.event_counts[who as usize].wait(count, limit);
        F::fence();
        woken
    }

    /// Stops records from waking `who`. Only for an event count with one user: it takes away every arming of it.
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
    pub fn wake_armed(&self, signal: impl Fn(Sleeper)) {
        let armed = self.armed.clear_bits(u32::MAX);
        F::fence();
        for who in [Sleeper::Program, Sleeper::Coprocessor] {
            if armed & (1 << who as u32) != 0 {
                self.wake(who, &signal);
            }
        }
    }

    /// Wakes `who`, armed or not. It costs one load while nobody sleeps. `signal` reaches the threads that sleep on descriptors.
    #[inline]
    pub fn wake(&self, who: Sleeper, signal: impl Fn(Sleeper)) {
        let event_count = &self.event_counts[who as usize];
        let count = event_count.get();
        if count & 1 != 0 {
            F::fence();
            if event_count.replace_if(count, count.wrapping_add(1)) {
                F::fence();
                (self.uses_descriptors.get() != 0).then(|| signal(who));
                event_count.wake_all();
            }
        }
    }

    /// Whether no wake-up has come since `key`, for a thread that is about to sleep on descriptors. A waker changes the
    /// event count, fences and reads the flag. We set the flag, fence and read the count. So it signals, or we do not sleep.
    pub(crate) fn may_sleep_on_descriptors(&self, WaitKey(who, count): WaitKey) -> bool {
        self.use_descriptors();
        F::fence();
        self.event_counts[who as usize].get() == count
    }

    pub(crate) fn use_descriptors(&self) {
        if self.uses_descriptors.get() == 0 {
            self.uses_descriptors.set_bits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::Arc;
    use loom::sync::atomic::Ordering::*;
    use loom::sync::atomic::{AtomicBool, fence};

    use super::*;
    use crate::model::{self, ModelFutex};

    fn check(sleepers: &'static [Sleeper], arm: bool, notify: fn(&Bell<ModelFutex>)) {
        model::check(3, move || {
            let world = Arc::new((Bell::<ModelFutex>::default(), AtomicBool::new(false)));
            let spawn = |&who| {
                let world = world.clone();
                loom::thread::spawn(move || {
                    let (bell, event) = &*world;
                    let key = bell.prepare(who, arm);
                    if !event.load(Acquire) {
                        bell.sleep(key, None);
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
                bell.wake_armed(|_| ());
            }
        });
    }

    #[test]
    fn a_fenced_wake_reaches_every_thread_that_shares_an_event_count() {
        check(&[Sleeper::Program, Sleeper::Program], false, |bell| bell.wake(Sleeper::Program, |_| ()));
    }

    #[test]
    fn a_thread_that_first_sleeps_on_descriptors_is_signalled_or_stays_awake() {
        model::check(3, || {
            let bell = Arc::new(Bell::<ModelFutex>::default());
            let (key, theirs) = (bell.prepare(Sleeper::Program, false), bell.clone());
            let sleeper = loom::thread::spawn(move || theirs.may_sleep_on_descriptors(key));
            let signalled = std::cell::Cell::new(false);
            bell.wake(Sleeper::Program, |_| signalled.set(true));
            assert!(!sleeper.join().unwrap() || signalled.get());
        });
    }
}
