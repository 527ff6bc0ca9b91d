//! The idle form of quiescence, for programs whose ranks get their work from handlers.
//!
//! It is the four-counter method again, on a channel of its own. A rank posts only while it has no work, and may
//! leave to do some before the round is complete. Only a message can give it that work, so the counters show it.

use super::Rank;
use super::meeting::Roll;
use super::quiesce::Census;
use crate::progress::wait::{Wait, Waiter};
use crate::{Result, States};

/// The channel of the boards that this uses.
const IDLENESS: usize = 1;

/// Why [`Rank::idle`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Idle {
    /// This rank's condition holds.
    Work,
    /// Every rank is idle and no message is left. Every rank gets this.
    Done,
}

/// What a rank remembers from one call to the next.
#[derive(Default)]
pub struct Rounds {
    /// The round that it has posted in, and not yet seen complete.
    open: Option<Roll>,
    previous: Option<Census>,
}

impl Rank {
    /// Waits until `has_work` holds, or until all ranks are idle here and every message has run.
    ///
    /// The condition is a borrow as in [`Rank::with`], and only handlers may make it true while the rank waits. A
    /// [`Reply`](crate::Reply) that is being held does not count as a message.
    #[track_caller]
    pub fn idle<S: States>(&self, states: S, mut has_work: impl FnMut(S::Refs<'_>) -> bool) -> Result<Idle> {
        self.may_wait("`idle`")?;
        let rounds = &mut *self.idleness.borrow_mut();
        let wait = Wait { on_board: true, ..Wait::new("work, or the end of all work") };
        let outcome = self.wait(wait, |waiter| {
            if rounds.open.is_none() {
                waiter.look_again_soon();
                waiter.forget_engine();
            }
            let mut work = false;
            if let Some(engine) = waiter.engine() {
                work = self.lend_states(engine, states, &mut has_work)?;
                if let Some(census) = (!work && rounds.open.is_none()).then(|| self.census(engine)).flatten()
                {
                    rounds.open = Some(self.post_round(IDLENESS, 0, bytemuck::bytes_of(&census), true));
                }
            }
            // The round comes before the work, which a rank that is already done may have sent.
            Ok(if self.close_round(rounds, waiter) == Some(true) {
                Some(Idle::Done)
            } else {
                work.then_some(Idle::Work)
            })
        })?;
        if outcome == Idle::Done && self.hub.member.network.is_some() {
            // Islands learn it at different times, and new work must not reach one that has yet to.
            let mut roll = self.post_round(IDLENESS, 0, &[], false);
            self.wait(wait, |waiter| Ok(self.call_roll(&mut roll, waiter).then_some(())))?;
        }
        Ok(outcome)
    }

    /// If the open round is complete: whether it shows that all work has ended.
    fn close_round(&self, rounds: &mut Rounds, waiter: &mut Waiter<'_>) -> Option<bool> {
        let roll = rounds.open.as_mut()?;
        let total = self.call_roll(roll, waiter).then_some(roll.summary.census)?;
        let done = rounds.previous.is_some_and(|previous| total.confirms(previous));
        *rounds = Rounds { open: None, previous: (!done).then_some(total) };
        Some(done)
    }
}
