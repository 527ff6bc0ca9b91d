//! The program's access to state that handlers own.

use amlink_engine::profiler::Awaits;
use amlink_engine::progress::step::Engine;
use amlink_engine::progress::wait::Wait;

use super::Rank;
use crate::handlers::protocol::Handlers;
use crate::{Offload, Result, State, States};

impl Rank {
    /// Hands `value` to this rank's handlers. It is not collective, and each rank's value is its own.
    pub fn state<T: Send + 'static>(&self, value: T) -> Result<State<T>> {
        self.handlers("`state`", |handlers| Ok(handlers.states.insert(value)))
    }

    /// Takes state back from the handlers. A message for a handler that uses it then fails the job.
    pub fn take<T: 'static>(&self, state: State<T>) -> Result<T> {
        let value = self.handlers("`take`", |handlers| handlers.take_state(state.name()))?;
        Ok(*value.downcast().expect("a state keeps its type"))
    }

    /// Borrows state, while no handler runs.
    ///
    /// The closure counts as a handler. Its sends never wait and travel in the handlers' lane, and whatever could
    /// wait, a nested borrow included, returns an error.
    pub fn with<S: States, T>(&self, states: S, visit: impl FnOnce(S::Refs<'_>) -> T) -> Result<T> {
        self.worker().may_wait("borrowing state")?;
        if self.worker().shared.offload == Offload::Auto {
            // A loop that only looks at state would otherwise see its messages once a tick.
            self.worker().keep_moving();
        }
        self.lend_states(&mut self.worker().engine(), states, visit)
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
        let (mut items, worker) = (items.into_iter().peekable(), self.worker());
        while items.peek().is_some() {
            self.poll()?;
            worker.wait_on_engine(Wait::for_room(None), |engine| {
                Ok((!engine.outbox().is_congested()).then_some(()))
            })?;
            self.with(states, |mut refs| {
                for item in items.by_ref().take(BATCH) {
                    visit(S::reborrow(&mut refs), item)?;
                    if worker.is_lent_lane_congested() {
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
        self.worker().may_wait("`wait_until`")?;
        let wait = Wait { awaits: Awaits::Anything, ..Wait::new("a condition on state") };
        self.worker()
            .wait_on_engine(wait, |engine| Ok(self.lend_states(engine, states, &mut holds)?.then_some(())))
    }

    #[inline]
    pub(crate) fn lend_states<S: States, T>(
        &self,
        engine: &mut Engine,
        states: S,
        visit: impl FnOnce(S::Refs<'_>) -> T,
    ) -> Result<T> {
        self.worker().lend(engine, |handlers: &mut Handlers| states.fetch(&mut handlers.states).map(visit))
    }
}
