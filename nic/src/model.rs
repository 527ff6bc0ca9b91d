//! What the tests under loom share. Other crates' tests include this file too.

use std::time::Duration;

use loom::sync::atomic::Ordering::*;
use loom::sync::atomic::{AtomicU32, fence};
use loom::sync::{Condvar, Mutex};

use super::Futex;

/// Runs `body` in every order that has at most `preemptions`. A thread that is never woken fails it as a deadlock.
pub fn check(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(body);
}

/// A futex as the kernel keeps it: the word is compared under the lock that wakers take.
#[derive(Default)]
pub struct ModelFutex(AtomicU32, Mutex<()>, Condvar);

impl Futex for ModelFutex {
    fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }
    fn set_bits(&self, bits: u32) -> u32 {
        self.0.fetch_or(bits, Relaxed)
    }
    fn clear_bits(&self, bits: u32) -> u32 {
        self.0.fetch_and(!bits, Relaxed)
    }
    fn add(&self, amount: u32) {
        self.0.fetch_add(amount, Relaxed);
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
