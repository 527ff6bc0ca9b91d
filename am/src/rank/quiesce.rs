//! Waiting until every message has run.

use amlink_engine::collective::barrier::{CallSignature, Purpose};

use super::Rank;
use super::resources::quiesce;
use crate::{Result, States};

impl Rank {
    /// Collective. Waits until every message that any rank sent before calling this has run, and every message
    /// that those caused.
    ///
    /// A rank that leaves first may send again at once, so state read afterwards can show later messages too.
    /// [`Rank::quiesce_with`] avoids that.
    #[track_caller]
    pub fn quiesce(&self) -> Result<()> {
        self.world().quiesce()
    }

    /// Collective. [`Rank::quiesce`], then borrows state as [`Rank::with`] does, before any later message runs.
    #[track_caller]
    pub fn quiesce_with<S: States, T>(&self, states: S, visit: impl FnOnce(S::Refs<'_>) -> T) -> Result<T> {
        quiesce(&self.world().0, CallSignature::new(Purpose::Quiesce), |engine| {
            self.lend_states(engine, states, visit)
        })
    }
}
