//! What lets all of a program's threads use one rank.
//!
//! Every call holds one lock, which it gives up while it waits and while it runs a callback. A program that asks for less
//! than multiple threads, of MPI and of OpenSHMEM, promises to make one call at a time, and the lock is then left out.
//!
//! That promise does not cover info objects and the freeing of error handlers, so those two tables have a lock of their own.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use amlink_engine::progress::shared::GlobalLock;
use parking_lot::lock_api::{RawMutex as _, RawMutexFair};
use parking_lot::{RawMutex, ReentrantMutex};

static LOCK: RawMutex = RawMutex::INIT;
pub static TABLES: ReentrantMutex<()> = ReentrantMutex::new(());
static IS_NEEDED: AtomicBool = AtomicBool::new(true);
/// Only a hint.
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_HELD: Cell<bool> = const { Cell::new(false) };
    /// The lock is not to be given up, even in a wait.
    static IS_KEPT: Cell<bool> = const { Cell::new(false) };
}

/// A static that is touched only within a call.
pub struct Global<T>(pub T);

// SAFETY: calls exclude each other, by a lock or by the program's promise. Where one gives way to another it holds no
// borrow of a `RefCell`, and what it has from here is not tied to its thread.
unsafe impl<T> Sync for Global<T> {}

fn acquire() {
    if !LOCK.try_lock() {
        WAITING.fetch_add(1, Relaxed);
        LOCK.lock();
        WAITING.fetch_sub(1, Relaxed);
    }
    IS_HELD.set(true);
}

fn release() {
    IS_HELD.set(false);
    // SAFETY: both callers have checked that this thread holds it.
    unsafe { LOCK.unlock_fair() }
}

/// Stands for being within a call.
pub struct Entered {
    has_taken: bool,
    has_kept: bool,
}

#[inline(always)]
pub fn is_needed() -> bool {
    IS_NEEDED.load(Relaxed)
}

#[inline(always)]
pub fn enter() -> Entered {
    #[cold]
    fn take() -> bool {
        (!IS_HELD.get()).then(acquire).is_some()
    }
    Entered { has_taken: is_needed() && take(), has_kept: false }
}

impl Entered {
    /// Keeps the lock through all waits until this is dropped. Those must not depend on any program's other threads.
    #[inline(always)]
    pub fn kept(mut self) -> Self {
        self.has_kept = is_needed() && !IS_KEPT.replace(true);
        self
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_kept {
            IS_KEPT.set(false);
        }
        if self.has_taken {
            release();
        }
    }
}

/// Runs something that cannot unwind, while other threads may make calls.
pub fn outside<T>(run: impl FnOnce() -> T) -> T {
    let was_held = IS_HELD.get() && !IS_KEPT.get();
    was_held.then(release);
    let value = run();
    was_held.then(acquire);
    value
}

pub fn set_needed(is_needed: bool) {
    IS_NEEDED.store(is_needed, Relaxed);
}

pub struct Lock;

impl GlobalLock for Lock {
    fn is_wanted(&self) -> bool {
        WAITING.load(Relaxed) > 0 && !IS_KEPT.get()
    }

    fn release_briefly(&self, nap: Option<Duration>) {
        outside(|| nap.map_or_else(std::thread::yield_now, std::thread::sleep));
    }
}
