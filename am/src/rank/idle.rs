//! The idle form of quiescence, for programs whose ranks get their work from handlers.

use amlink_engine::progress::step::Engine;

use super::Rank;
use crate::{Result, States};

/// Why [`Rank::idle`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Idle {
    /// This rank's condition holds.
    Work,
    /// Every rank is idle and no message is left. Every rank gets this.
    Done,
}

impl Rank {
    /// Waits until `has_work` holds, or until all ranks are idle here and every message has run.
    ///
    /// The condition is a borrow as in [`Rank::with`], and only handlers may make it true while the rank waits. A
    /// [`Reply`](crate::Reply) that is being held does not count as a message.
    #[track_caller]
    pub fn idle<S: States>(&self, states: S, mut has_work: impl FnMut(S::Refs<'_>) -> bool) -> Result<Idle> {
        self.worker().may_wait("`idle`")?;
        let has_work = |engine: &mut Engine| self.lend_states(engine, states, &mut has_work);
        Ok(if self.runtime.idleness.borrow_mut().wait(self.worker(), has_work)? {
            Idle::Done
        } else {
            Idle::Work
        })
    }
}
