//! A lock that one thread, its owner, usually takes with plain loads and stores.
//!
//! A mutex takes a read-modify-write, which waits for all earlier stores. After a send, that is a wait for the ring's cache line to
//! come from the receiver. So once the owner has taken the mutex many times in a row, the lock is *biased*, and the owner only
//! marks it as used. Any other thread takes the mutex and revokes the bias.
//!
//! # Why it excludes
//!
//! The owner stores `is_used` and then loads `is_set`. A revoker clears `is_set`, fences all threads, and then loads `is_used`. The
//! owner's fence falls before its load, which then sees the revocation; or after its store, which the revoker then sees. The
//! kernel promises that on Arm as on x86. The owner clears `is_used` with release, and others load it with acquire. The bias is
//! set again only under the mutex, which orders the others' accesses before the owner's.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU64, compiler_fence};

use parking_lot::{Mutex, MutexGuard};

use crate::os::membarrier::{fence_all_threads, register_membarrier};
use crate::sync::Word;

/// A revocation can take microseconds, so it must be rare beside the turns that the bias has made cheap.
const TURNS_BEFORE_BIAS: u32 = 1024;

#[derive(Default)]
struct Bias<W = AtomicU64> {
    /// Written only under the mutex.
    is_set: W,
    /// Written only by the owner.
    is_used: W,
}

impl<W: Word> Bias<W> {
    /// For the owner: takes the lock by its bias, if it has one and does not hold it already.
    #[inline(always)]
    fn enter(&self, light_fence: impl Fn()) -> bool {
        if self.is_set.load(Relaxed) <= self.is_used.load(Relaxed) {
            return false;
        }
        self.is_used.store(1, Relaxed);
        light_fence();
        let is_set = self.is_set.load(Acquire) != 0;
        if !is_set {
            self.leave();
        }
        is_set
    }

    #[inline(always)]
    fn leave(&self) {
        self.is_used.store(0, Release);
    }

    /// For the owner, under the mutex: biases the lock, and holds it that way.
    fn set(&self) {
        self.is_used.store(1, Relaxed);
        self.is_set.store(1, Relaxed);
    }

    /// For a holder of the mutex: whether the owner is out, and cannot come in by the bias.
    fn revoke(&self, heavy_fence: impl Fn() -> bool) -> bool {
        if self.is_set.load(Relaxed) != 0 {
            if self.is_used.load(Relaxed) != 0 {
                return false;
            }
            self.is_set.store(0, Relaxed);
            if !heavy_fence() {
                self.is_set.store(1, Relaxed);
                return false;
            }
        }
        self.is_used.load(Acquire) == 0
    }
}

/// A lock around a `T`. A panic does not poison it.
pub struct BiasedLock<T> {
    bias: Bias,
    /// It holds the owner's turns since another thread's last.
    mutex: Mutex<u32>,
    may_bias: bool,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// A hold on a [`BiasedLock`], by its mutex or else by its bias. It is two words, so that it stays in registers.
pub struct Guard<'a, T>(&'a BiasedLock<T>, Option<MutexGuard<'a, u32>>, std::marker::PhantomData<&'a mut T>);

impl<T> BiasedLock<T> {
    /// Unless it `may_bias`, and the kernel can fence all threads, it is a plain mutex.
    pub fn new(value: T, may_bias: bool) -> Self {
        let may_bias = may_bias && register_membarrier();
        Self { bias: Bias::default(), mutex: Mutex::new(0), may_bias, value: value.into() }
    }

    /// Takes the lock, if it is free.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.mutex.try_lock().and_then(|mutex| self.revoke(mutex))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            if let Some(guard) = self.revoke(self.mutex.lock()) {
                return guard;
            }
            std::thread::yield_now();
        }
    }

    /// [`Self::try_lock`] for the owner.
    ///
    /// # Safety
    /// Only one thread may call this, unless each is ordered after the last one's calls and after the ends of its guards.
    #[inline(always)]
    pub unsafe fn try_lock_as_owner(&self) -> Option<Guard<'_, T>> {
        if self.bias.enter(|| compiler_fence(SeqCst)) { Some(self.guard(None)) } else { self.count_turn() }
    }

    #[inline(never)]
    fn count_turn(&self) -> Option<Guard<'_, T>> {
        let mut turns = self.mutex.try_lock().filter(|_| self.bias.is_used.load(Relaxed) == 0)?;
        // A revoker whose fence has failed leaves the bias set.
        self.bias.is_set.store(0, Relaxed);
        *turns += u32::from(self.may_bias);
        if *turns < TURNS_BEFORE_BIAS {
            return Some(self.guard(Some(turns)));
        }
        *turns = 0;
        self.bias.set();
        Some(self.guard(None))
    }

    fn revoke<'a>(&'a self, mut turns: MutexGuard<'a, u32>) -> Option<Guard<'a, T>> {
        *turns = 0;
        self.bias.revoke(fence_all_threads).then(|| self.guard(Some(turns)))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, mutex: Option<MutexGuard<'a, u32>>) -> Guard<'a, T> {
        Guard(self, mutex, std::marker::PhantomData)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn unlock(_: MutexGuard<'_, u32>) {}
        match self.1.take() {
            Some(mutex) => unlock(mutex),
            None => self.0.bias.leave(),
        }
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::atomic::{AtomicU64, fence};

    use super::*;

    #[test]
    fn under_loom_the_owner_and_a_revoker_never_hold_it_together() {
        crate::model::check(3, || {
            let bias = Bias { is_set: AtomicU64::new(1), is_used: AtomicU64::new(0) };
            let all =
                loom::sync::Arc::new((bias, loom::sync::Mutex::new(()), loom::cell::UnsafeCell::new(0)));
            // SAFETY: loom fails the test if two accesses are not ordered.
            let add = |count: &loom::cell::UnsafeCell<u32>| count.with_mut(|count| unsafe { *count += 1 });
            let theirs = all.clone();
            let revoker = loom::thread::spawn(move || {
                let (bias, mutex, count) = &*theirs;
                let revoke = |_: &u32| {
                    let _held = mutex.lock().unwrap();
                    bias.revoke(|| (fence(SeqCst), true).1).then(|| add(count)).is_some()
                };
                (0..2).filter(revoke).count()
            });
            let (bias, mutex, count) = &*all;
            for _ in 0..2 {
                if !bias.enter(|| fence(SeqCst)) {
                    let _held = mutex.lock().unwrap();
                    bias.set();
                }
                add(count);
                bias.leave();
            }
            let expected = 2 + revoker.join().unwrap() as u32;
            // SAFETY: as above.
            assert_eq!(count.with(|count| unsafe { *count }), expected);
        });
    }

    #[test]
    fn no_update_is_lost_as_the_bias_comes_and_goes_and_the_owner_cannot_enter_twice() {
        let (lock, turns) = (BiasedLock::new([0u64; 2], true), 100 * u64::from(TURNS_BEFORE_BIAS));
        let add =
            |mut guard: Guard<'_, [u64; 2]>, whose: usize| *guard = [guard[0] + 1, guard[1] + whose as u64];
        // SAFETY: only this thread calls it.
        let as_owner = || unsafe { lock.try_lock_as_owner() };
        let others = std::thread::scope(|scope| {
            let (ask, asked) = std::sync::mpsc::channel();
            let other = scope.spawn(|| asked.into_iter().map(|()| add(lock.lock(), 1)).count() as u64);
            for turn in 0..turns {
                let guard = as_owner().unwrap_or_else(|| lock.lock());
                assert!(as_owner().is_none() && lock.try_lock().is_none());
                add(guard, 0);
                (turn % 3000 == 0).then(|| ask.send(()));
            }
            drop(ask);
            other.join().unwrap()
        });
        assert_eq!(*lock.lock(), [turns + others, others]);
    }
}
