//! Quiescence: finding the moment when every message sent has run, and all that it caused.
//!
//! This is Mattern's four-counter method, with the rings' byte positions as the counters, so that sends pay
//! nothing for it. In each round a rank that has nothing left to do posts what it has sent and consumed. If the
//! total sent in one round equals the total consumed in the round before, nothing was in flight between the two,
//! and nothing has been sent since.

use super::Rank;
use super::meeting::{Agenda, Purpose};
use crate::locks::try_lock;
use crate::progress::engine::Engine;
use crate::progress::wait::{Wait, Waiter};
use crate::{Result, States};
use bytemuck::{Pod, Zeroable};
use std::sync::MutexGuard;

/// One rank's post, or the sum of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Census {
    pub sent: u64,
    pub consumed: u64,
    /// Ranks that still had something to send or run.
    pub busy: u64,
}

impl Census {
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        let (sent, consumed) =
            (self.sent.wrapping_add(other.sent), self.consumed.wrapping_add(other.consumed));
        Self { sent, consumed, busy: self.busy.wrapping_add(other.busy) }
    }

    /// Whether this round shows that the job has been quiet since `earlier`.
    pub fn confirms(self, earlier: Self) -> bool {
        self.busy == 0 && self.sent == earlier.consumed
    }
}

impl Rank {
    /// Collective. Waits until every message that any rank sent before calling this has run, and every message
    /// that those caused.
    ///
    /// A rank that leaves first may send again at once, so state read afterwards can show later messages too.
    /// [`Rank::quiesce_with`] avoids that.
    #[track_caller]
    pub fn quiesce(&self) -> Result<()> {
        self.settle(Agenda::new(Purpose::Quiesce)).map(drop)
    }

    /// Collective. [`Rank::quiesce`], then borrows state as [`Rank::with`] does, before any later message runs.
    #[track_caller]
    pub fn quiesce_with<S: States, T>(&self, states: S, visit: impl FnOnce(S::Refs<'_>) -> T) -> Result<T> {
        self.lend_states(&mut *self.settle(Agenda::new(Purpose::Quiesce))?, states, visit)
    }

    /// Returns the engine as it was when the job was quiet.
    #[track_caller]
    pub(crate) fn settle(&self, agenda: Agenda<'_>) -> Result<MutexGuard<'_, Engine>> {
        let purpose = agenda.purpose;
        self.may_wait(purpose.name())?;
        loop {
            let mine = self.wait(
                Wait { at: agenda.at, needs_programs: true, ..Wait::new(purpose.name()) },
                |waiter| Ok(self.census_when_idle(waiter)),
            )?;
            let (first, _) = self.count(agenda, bytemuck::bytes_of(&mine), None)?;
            if first.sent != first.consumed {
                continue;
            }
            // Every rank comes straight to this round and needs nothing from the others, so handlers can stay
            // stopped throughout it.
            let mut engine = self.hub.engine();
            let mine = self.census(&mut engine).unwrap_or(Census { busy: 1, ..mine });
            if self.count(agenda, bytemuck::bytes_of(&mine), Some(&mut engine))?.0.confirms(first) {
                return Ok(engine);
            }
        }
    }

    fn census_when_idle(&self, waiter: &mut Waiter<'_>) -> Option<Census> {
        let census = waiter.engine().and_then(|engine| self.census(engine));
        // Another thread's send ends without waking anyone.
        waiter.look_again_soon();
        waiter.forget_engine();
        census
    }

    /// This rank's counters, unless it has something left to send or run.
    pub(super) fn census(&self, engine: &mut Engine) -> Option<Census> {
        let [by_handlers, consumed] = engine.positions_if_idle()?;
        let by_threads = try_lock(&self.hub.threads)?.position();
        Some(Census {
            sent: self.lane.position().wrapping_add(by_handlers).wrapping_add(by_threads),
            consumed,
            busy: 0,
        })
    }
}
