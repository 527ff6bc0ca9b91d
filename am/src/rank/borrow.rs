//! The program's access to state that handlers own.

use super::Rank;
use crate::progress::engine::{Engine, InHandler};
use crate::progress::outbox::Outbox;
use crate::progress::wait::Wait;
use crate::{Offload, Result, State, States};

/// While this lives, the rank sends on the handlers' lane. It undoes that even if the closure panics.
struct Lent<'a> {
    rank: &'a Rank,
    home: &'a mut Option<Box<Outbox>>,
    _marked: InHandler,
}

impl Drop for Lent<'_> {
    #[inline]
    fn drop(&mut self) {
        *self.home = self.rank.lent_outbox.take();
        let member = &self.rank.hub.member;
        self.rank.key.set(member.resting_key());
        // The co-processor may be dozing, unaware of what now waits in the overflow.
        if self.home.as_ref().is_some_and(|outbox| !outbox.is_empty()) {
            member.hand_over_backlog();
        }
    }
}

impl Rank {
    /// Hands `value` to this rank's handlers. It is not collective, and each rank's value is its own.
    pub fn state<T: Send + 'static>(&self, value: T) -> Result<State<T>> {
        self.may_wait("`state`")?;
        Ok(self.hub.engine().targets.states.insert(value))
    }

    /// Takes state back from the handlers. A message for a handler that uses it then fails the job.
    pub fn take<T: 'static>(&self, state: State<T>) -> Result<T> {
        self.may_wait("`take`")?;
        let targets = &mut self.hub.engine().targets;
        let value = targets.states.remove(state)?;
        targets.memory.loans.end(state.serial);
        Ok(value)
    }

    /// Borrows state, while no handler runs.
    ///
    /// The closure counts as a handler. Its sends never wait and travel in the handlers' lane, and whatever could
    /// wait, a nested borrow included, returns an error.
    pub fn with<S: States, T>(&self, states: S, visit: impl FnOnce(S::Refs<'_>) -> T) -> Result<T> {
        self.may_wait("borrowing state")?;
        if self.hub.offload == Offload::Auto {
            // A loop that only looks at state would otherwise see its messages once a tick.
            self.keep_moving();
        }
        self.lend_states(&mut self.hub.engine(), states, visit)
    }

    /// Calls `visit` for each item with state borrowed, as [`Rank::with`] does, and stops at its first error.
    ///
    /// Between items it lets handlers run, and waits while what it sent has no room. So it can send for every entry
    /// of a large state in bounded memory.
    #[track_caller]
    pub fn for_each<S: States, I>(
        &self,
        states: S,
        items: impl IntoIterator<Item = I>,
        mut visit: impl FnMut(S::Refs<'_>, I) -> Result<()>,
    ) -> Result<()> {
        /// Items for each taking of the lock.
        const BATCH: usize = 256;
        let (mut items, status) = (items.into_iter().peekable(), self.lane.status());
        while items.peek().is_some() {
            self.poll()?;
            self.wait(Wait::new("room to send"), |_| Ok(status.is_clear().then_some(())))?;
            self.with(states, |mut refs| {
                for item in items.by_ref().take(BATCH) {
                    visit(S::reborrow(&mut refs), item)?;
                    if !status.is_clear() {
                        break;
                    }
                }
                Ok(())
            })??;
        }
        Ok(())
    }

    /// Waits until a condition on state holds. The condition is a borrow as in [`Rank::with`], and is tried again
    /// whenever handlers have run.
    #[inline]
    #[track_caller]
    pub fn wait_until<S: States>(&self, states: S, mut holds: impl FnMut(S::Refs<'_>) -> bool) -> Result<()> {
        self.may_wait("`wait_until`")?;
        self.wait(Wait::new("a condition on state"), |waiter| match waiter.engine() {
            Some(engine) => Ok(self.lend_states(engine, states, &mut holds)?.then_some(())),
            None => Ok(None),
        })
    }

    #[inline]
    pub(crate) fn lend_states<S: States, T>(
        &self,
        engine: &mut Engine,
        states: S,
        visit: impl FnOnce(S::Refs<'_>) -> T,
    ) -> Result<T> {
        let refs = states.fetch(&mut engine.targets.states)?;
        self.lent_outbox.replace(engine.outbox.take());
        self.key.set(0);
        let _lent = Lent { rank: self, home: &mut engine.outbox, _marked: InHandler::enter() };
        Ok(visit(refs))
    }
}
