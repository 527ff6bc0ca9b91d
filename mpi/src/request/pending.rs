//! What a request can wait for, other than one transfer or one schedule.

use std::any::Any;
use std::task::{Poll, Waker};

use amlink_am::Rank;
use amlink_engine::progress::step::Engine;

use crate::matching::MatchingEngine;
use crate::{Result, Status};

pub(crate) const ATTACHED: &str = "a rank keeps its protocols while it has requests";

pub(crate) fn matching_engine(engine: &mut Engine) -> &mut MatchingEngine {
    engine.open().expect(ATTACHED).0
}

/// An operation that is under way.
pub(crate) trait PendingOperation: Any {
    /// Its outcome, if it has ended. It is not asked again after that.
    fn settle(&mut self, engine: &mut Engine) -> Option<Result<Status>>;

    /// Whether it has ended. Otherwise its end will wake `waker`. Those that only C can start are never awaited.
    fn poll(&self, _engine: &mut Engine, _waker: &Waker) -> Poll<()> {
        Poll::Ready(())
    }

    fn is_collective(&self) -> bool {
        false
    }

    /// Asks it to stop. True if it can be cancelled, and then it has no buffer that must be waited for.
    fn cancel(&self) -> bool {
        false
    }

    /// Lets it end by itself.
    fn detach(&mut self, _rank: &Rank) -> amlink_am::Result<()> {
        Ok(())
    }
}
