//! How a wait sleeps, and shows the search for deadlocks that it has long been asleep.
//!
//! Going to sleep takes two turns. The first prepares the bell; the caller then looks again and the step runs again; only the
//! second sleeps. The first sleep is short, because senders ring without a fence.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use amlink_nic::{Sleeper, WaitKey};
use amlink_offload::{SECOND_LOOK, Stepper};

use super::{Role, Waiter};
use crate::health::deadlock;
use crate::health::deadlock::Stall;
use crate::progress::shared::SharedState;

/// Woken this often in vain by a co-processor's work, a waiter naps instead and lets it get on.
const MAX_VAIN_WAKES: u32 = 8;
/// A nap adds at most this share to the time waited so far.
pub const NAP_SHARE: u32 = 32;

#[derive(Default)]
pub struct Sleep {
    /// The caller's limit on the next sleep.
    pub limit: Option<Duration>,
    has_begun: bool,
    key: Option<WaitKey>,
    looked_again: bool,
    vain_wakes: u32,
    /// Other threads' steps are to wake this one.
    watching: bool,
    /// The rank's note says what it waits for.
    noted: bool,
    /// What the note adds to the wait's own words.
    pub detail: String,
    stall: Option<Box<Stall>>,
}

impl Sleep {
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// For a wait in which something has happened.
    #[inline]
    pub fn cancel(&mut self, shared: &SharedState) {
        self.key = None;
        if self.stall.take().is_some() {
            deadlock::end(&shared.job);
        }
    }

    fn watch(&mut self, shared: &SharedState, watching: bool) {
        if std::mem::replace(&mut self.watching, watching) != watching {
            shared.watching.store(watching, Relaxed);
        }
    }
}

impl Waiter<'_> {
    /// Gives a report of a deadlock some words to add, such as ", with tag 3". They are made only once the wait has begun to sleep.
    #[inline(always)]
    pub fn set_detail(&mut self, detail: impl FnOnce() -> String) {
        if self.wants_detail() {
            self.replace_detail(detail());
        }
    }

    #[inline(always)]
    pub fn wants_detail(&self) -> bool {
        self.sleep.has_begun
    }

    #[cold]
    fn replace_detail(&mut self, detail: String) {
        if std::mem::replace(&mut self.sleep.detail, detail) != self.sleep.detail && self.sleep.noted {
            self.shared.job.shm.note(self.shared.job.rank).write(&*self);
        }
    }

    /// Makes a post in the collective flags count as an event: it wakes this thread, and every turn looks at the engine.
    #[inline]
    pub fn watch_flags(&mut self) {
        self.forget_engine();
        if !std::mem::replace(&mut self.wait.on_flags, true) && self.sleep.has_begun {
            self.shared.job.shm.flag_sleepers().count(true);
            self.sleep.cancel(self.shared);
        }
    }

    /// If the engine was `missed` in this turn, the sleep is short.
    pub(super) fn sleep(&mut self, missed: bool) {
        let (shared, job, sleep) = (self.shared, &*self.shared.job, &mut self.sleep);
        let (bell, napping) = (job.endpoint.bell().bell(), sleep.vain_wakes >= MAX_VAIN_WAKES);
        let Some(key) = sleep.key else {
            sleep.watch(shared, self.hold.on_engine && !napping);
            if !std::mem::replace(&mut sleep.has_begun, true) && self.wait.on_flags {
                job.shm.flag_sleepers().count(true);
            }
            (sleep.key, sleep.looked_again) = (Some(bell.prepare(Sleeper::Program, self.drives)), false);
            return;
        };
        let nap = napping.then(|| (self.idler.idle_for() / NAP_SHARE).min(SECOND_LOOK));
        let needs_network =
            job.endpoint.network().is_some() && (self.drives || self.wait.role == Role::HandlersStopped);
        // Only the rank's own thread can sleep on the network.
        let is_deaf = needs_network && self.wait.role == Role::Helper;
        let brief = (missed || !sleep.looked_again || is_deaf).then_some(SECOND_LOOK);
        if sleep.looked_again && self.wait.role != Role::Helper && !std::mem::replace(&mut sleep.noted, true)
        {
            job.shm.note(job.rank).write(&*self);
        }
        self.close_idle_rings();
        let (job, sleep) = (&*self.shared.job, &self.sleep);
        let may_stall = self.wait.role == Role::Rank && !self.wait.timed;
        if may_stall && sleep.noted && !missed && self.idler.idle_for() >= deadlock::STALL_AFTER {
            self.heartbeat();
        }
        let (sleep, before) = (&mut self.sleep, shared.work_done());
        let limit = [nap, brief, sleep.limit.take(), Some(deadlock::HEARTBEAT)].into_iter().flatten().min();
        let woken = if needs_network && !is_deaf {
            job.endpoint.sleep(key, !missed, limit)
        } else {
            bell.sleep(key, limit)
        };
        sleep.looked_again = true;
        if napping && shared.work_done() == before {
            (sleep.key, sleep.vain_wakes) = (None, 0);
        } else if woken {
            sleep.key = None;
            sleep.vain_wakes += u32::from(!self.drives && sleep.watching);
        }
    }

    /// A lane that sends nothing more would otherwise keep its rings, and its peers would go on polling them.
    fn close_idle_rings(&self) {
        self.lane.outbound().close_idle_rings();
        self.shared.try_engine_for(self.lane).inspect(|engine| engine.outbox().outbound().close_idle_rings());
    }

    /// A rank can be deadlocked only if no other thread and no other job could end its wait.
    #[cold]
    fn heartbeat(&mut self) {
        let (shared, job) = (self.shared, &*self.shared.job);
        let is_alone = Arc::strong_count(&shared.threads.handles) == 1 && !job.endpoint.has_remote_peers();
        let is_idle =
            is_alone.then(|| shared.request_engine(self.lane)).flatten().is_some_and(|mut engine| {
                let remarks: String = engine
                    .dispatch
                    .protocols
                    .iter_mut()
                    .filter_map(|(_, protocol)| protocol.remark())
                    .collect();
                if self.sleep.stall.is_none() {
                    job.shm.note(job.rank).write(format_args!("{self}{remarks}"));
                }
                engine.positions_if_idle().is_some()
            });
        self.sleep
            .stall
            .get_or_insert_default()
            .heartbeat(&shared.health, is_idle.then(|| shared.work_done()));
    }

    #[cold]
    pub(super) fn stop_sleeping(&mut self) {
        let job = &self.shared.job;
        self.sleep.watch(self.shared, false);
        if self.wait.on_flags {
            job.shm.flag_sleepers().count(false);
        }
        if self.sleep.noted {
            deadlock::end(job);
            job.shm.note(job.rank).write("");
        }
    }
}
