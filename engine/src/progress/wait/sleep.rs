//! How a wait sleeps, and shows the search for deadlocks that it has long been asleep.
//!
//! Going to sleep takes two turns. The first prepares the bell; the caller then looks again and the step runs again; only the
//! second sleeps. The first sleep is short, because senders ring without a fence.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use amlink_nic::{Sleeper, Ticket};
use amlink_offload::{SECOND_LOOK, Stepper};

use super::{Role, Waiter};
use crate::health::deadlock;
use crate::health::deadlock::Stall;
use crate::progress::shared::Hub;

/// Woken this often in vain by a co-processor's work, a waiter naps instead and lets it get on.
const MAX_VAIN_WAKES: u32 = 8;
/// A nap adds at most this share to the time waited so far.
pub const NAP_SHARE: u32 = 32;

#[derive(Default)]
pub struct Sleep {
    /// The caller's limit on the next sleep.
    pub limit: Option<Duration>,
    has_begun: bool,
    ticket: Option<Ticket>,
    looked_again: bool,
    vain_wakes: u32,
    /// Other threads' steps are to wake this one.
    watching: bool,
    /// The rank's note says what it waits for.
    noted: bool,
    stall: Option<Box<Stall>>,
}

impl Sleep {
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// For a wait in which something has happened.
    #[inline]
    pub fn cancel(&mut self, hub: &Hub) {
        self.ticket = None;
        if self.stall.take().is_some() {
            deadlock::end(&hub.member);
        }
    }

    fn watch(&mut self, hub: &Hub, watching: bool) {
        if std::mem::replace(&mut self.watching, watching) != watching {
            hub.watching.store(watching, Relaxed);
        }
    }
}

impl Waiter<'_> {
    /// If the engine was `missed` in this turn, the sleep is short.
    pub(super) fn sleep(&mut self, missed: bool) {
        let (hub, member, sleep) = (self.hub, &*self.hub.member, &mut self.sleep);
        let (bell, napping) = (member.endpoint.bell().bell(), sleep.vain_wakes >= MAX_VAIN_WAKES);
        let Some(ticket) = sleep.ticket else {
            sleep.watch(hub, self.hold.on_engine && !napping);
            if !std::mem::replace(&mut sleep.has_begun, true) && self.wait.on_board {
                member.fabric.board_sleepers().count(true);
            }
            (sleep.ticket, sleep.looked_again) = (Some(bell.prepare(Sleeper::Program, self.drives)), false);
            return;
        };
        let nap = napping.then(|| (self.idler.idle_for() / NAP_SHARE).min(SECOND_LOOK));
        let needs_network =
            member.endpoint.network().is_some() && (self.drives || self.wait.role == Role::Bystander);
        // Only the rank's own thread can sleep on the network.
        let is_deaf = needs_network && self.wait.role == Role::Helper;
        let brief = (missed || !sleep.looked_again || is_deaf).then_some(SECOND_LOOK);
        if sleep.looked_again && self.wait.role != Role::Helper && !std::mem::replace(&mut sleep.noted, true)
        {
            member.fabric.note(member.rank).write(self.wait);
        }
        let may_stall = self.wait.role == Role::Rank && !self.wait.timed;
        if may_stall && sleep.noted && !missed && self.idler.idle_for() >= deadlock::PATIENCE {
            self.beat();
        }
        let (sleep, before) = (&mut self.sleep, hub.work_done());
        let limit = [nap, brief, sleep.limit.take(), Some(deadlock::BEAT)].into_iter().flatten().min();
        let woken = if needs_network && !is_deaf {
            member.endpoint.sleep(ticket, !missed, limit)
        } else {
            bell.sleep(ticket, limit)
        };
        sleep.looked_again = true;
        if napping && hub.work_done() == before {
            (sleep.ticket, sleep.vain_wakes) = (None, 0);
        } else if woken {
            sleep.ticket = None;
            sleep.vain_wakes += u32::from(!self.drives && sleep.watching);
        }
    }

    /// A rank can be deadlocked only if no other thread and no other job could end its wait.
    #[cold]
    fn beat(&mut self) {
        let (hub, member) = (self.hub, &*self.hub.member);
        let is_alone = Arc::strong_count(&hub.handles) == 1 && !member.endpoint.has_remote_peers();
        let is_idle = is_alone.then(|| hub.request_engine()).flatten().is_some_and(|mut engine| {
            let remarks: String =
                engine.targets.protocols.iter_mut().filter_map(|(_, protocol)| protocol.remark()).collect();
            if self.sleep.stall.is_none() {
                member.fabric.note(member.rank).write(format_args!("{}{remarks}", self.wait));
            }
            engine.positions_if_idle().is_some()
        });
        self.sleep.stall.get_or_insert_default().beat(&hub.health, is_idle.then(|| hub.work_done()));
    }

    #[cold]
    pub(super) fn stop_sleeping(&mut self) {
        let member = &self.hub.member;
        self.sleep.watch(self.hub, false);
        if self.wait.on_board {
            member.fabric.board_sleepers().count(false);
        }
        if self.sleep.noted {
            deadlock::end(member);
            member.fabric.note(member.rank).write("");
        }
    }
}
