//! A bell as one process holds it, with the means to wake threads that also wait for a network.
//!
//! Such a thread cannot sleep on a futex. It watches an `eventfd` that every process of its node holds. The watch is
//! edge-triggered and nobody reads the descriptor, so endpoints can share one: each then wakes for the others too. A signal
//! stays in a sleeper's `epoll` until the sleeper takes it, so one that comes just before the sleep is not lost.

use std::os::fd::OwnedFd;

use crate::bell::{Bell, Sleeper};

/// The `eventfd`s of one or more endpoints, by `Sleeper`.
pub struct WakeDescriptors(pub [OwnedFd; 2]);

impl WakeDescriptors {
    #[cold]
    pub fn signal(&self, who: Sleeper) {
        rustix::io::write(&self.0[who as usize], &1u64.to_ne_bytes()).expect("the count cannot reach 2⁶⁴");
    }
}

/// An endpoint's doorbell.
#[derive(Clone, Copy)]
pub struct Doorbell<'f> {
    pub(crate) bell: &'f Bell,
    /// The node's wake-up descriptors, and the endpoint's place on the node.
    pub(crate) all_wake_fds: &'f [WakeDescriptors],
    pub(crate) place: usize,
}

impl<'f> Doorbell<'f> {
    pub(crate) fn wake_fds(self) -> &'f WakeDescriptors {
        &self.all_wake_fds[self.place % self.all_wake_fds.len()]
    }

    /// The bell itself, for the endpoint's own threads to sleep by.
    pub fn bell(self) -> &'f Bell {
        self.bell
    }

    /// Tells the endpoint that a record has arrived. It costs one load while nobody is armed.
    #[inline(always)]
    pub fn ring(self) {
        if self.bell.is_armed() {
            self.wake_armed();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_armed(self) {
        self.bell.wake_armed(|who| self.wake_fds().signal(who));
    }

    /// Wakes `who`, armed or not. It costs one load while nobody sleeps.
    #[inline]
    pub fn wake(self, who: Sleeper) {
        self.bell.wake(who, |who| self.wake_fds().signal(who));
    }
}
