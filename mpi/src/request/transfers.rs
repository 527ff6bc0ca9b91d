//! Several sends and receives that end as one request.

use std::panic::Location;
use std::task::{Poll, Waker};

use amlink_am::Rank;
use amlink_engine::buffer::Scope;

use crate::Result;
use crate::data::Data;
use crate::matching::{Begun, MatchingEngine};
use crate::point::plain;
use crate::point::route::Route;
use crate::point::transfer::{begin, sending};
use crate::status::Status;

#[derive(Default)]
pub(super) struct Transfers {
    /// The matching engine's requests that have not been collected, with their routes.
    pending: Vec<(usize, Route)>,
    /// The status of a receive: of one that was truncated, if there is such a one.
    received: Option<Status>,
    pub(super) is_collective: bool,
}

impl Transfers {
    /// Starts one more. They are matched in the order in which they are added.
    pub(super) fn add<'e>(
        &mut self,
        rank: &Rank,
        route: &Route,
        data: Data<'e>,
        scope: &Scope<'e>,
    ) -> Result<()> {
        let (is_send, at) = (route.mode.is_some(), Location::caller());
        if is_send && data.shape.is_dense() && plain::try_send(rank, route, &data.loan, at)? {
            return Ok(());
        }
        route.note(rank, data.bytes(), at);
        match sending(rank, route, |matching, cx| begin(matching, cx, route, data, scope))? {
            Begun::Pending(request) => self.pending.push((request, *route)),
            Begun::Finished(status, _) => self.record(route, status),
        }
        Ok(())
    }

    fn record(&mut self, route: &Route, status: Status) {
        if route.mode.is_none() && (self.received.is_none() || status.sent > status.bytes) {
            self.received = Some(status);
        }
    }

    /// Gives the status of them all, once all have finished.
    pub(super) fn collect(&mut self, matching: &mut MatchingEngine) -> Option<Status> {
        while let Some(&(request, route)) = self.pending.last() {
            self.record(&route, matching.collect(request, None)?);
            self.pending.pop();
        }
        Some(self.received.unwrap_or(Status::EMPTY))
    }

    pub(super) fn poll(&self, matching: &mut MatchingEngine, waker: &Waker) -> Poll<()> {
        let has_finished =
            |&(request, _): &(usize, Route)| matching.completion(request).poll(waker).is_ready();
        if self.pending.iter().all(has_finished) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Lets those that are left end by themselves.
    pub(super) fn detach(&mut self, matching: &mut MatchingEngine) {
        for (request, route) in self.pending.drain(..) {
            matching.detach(request, Some(route.envelope.context));
        }
    }
}
