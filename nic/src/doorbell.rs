//! A bell as one process holds it, with the means to wake threads that also wait for sockets.
//!
//! Such a thread cannot sleep on a futex. It polls an `eventfd` of its own, which every process of its island holds. A
//! knock stays there until the sleeper reads it, so one that comes between `prepare` and the sleep is not lost.

use crate::bell::{Bell, Sleeper, Ticket};
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// An endpoint's `eventfd`s, by `Sleeper`.
pub struct Knockers(pub [OwnedFd; 2]);

impl Knockers {
    pub fn one() -> io::Result<OwnedFd> {
        Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
    }
}

/// An endpoint's doorbell.
#[derive(Clone, Copy)]
pub struct Doorbell<'f> {
    pub(crate) bell: &'f Bell,
    pub(crate) knockers: Option<&'f Knockers>,
}

impl Doorbell<'_> {
    /// Announces a sleep, which a record also ends if `arm` is set. Look for the event again before sleeping.
    pub fn prepare(self, who: Sleeper, arm: bool) -> Ticket {
        self.bell.prepare(who, arm)
    }

    /// Sleeps until a wake-up that came after `prepare`, or for `limit`. Returns false if the time ran out. A
    /// co-processor with a network must use [`crate::Network::sleep`] instead.
    pub fn sleep(self, ticket: Ticket, limit: Option<Duration>) -> bool {
        self.bell.sleep(ticket, limit)
    }

    /// Stops records from waking the co-processor.
    pub fn disarm_coprocessor(self) {
        self.bell.disarm(Sleeper::Coprocessor);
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
        self.bell.wake_armed(|who| self.knock(who));
    }

    /// Wakes `who`, armed or not. It costs one load while nobody sleeps.
    #[inline]
    pub fn wake(self, who: Sleeper) {
        self.bell.wake(who, |who| self.knock(who));
    }

    /// Some of a program's threads sleep on the futex in any job.
    #[cold]
    fn knock(self, who: Sleeper) -> bool {
        let Some(Knockers(events)) = self.knockers else { return false };
        rustix::io::write(&events[who as usize], &1u64.to_ne_bytes()).expect("the count cannot reach 2⁶⁴");
        who == Sleeper::Coprocessor
    }
}
