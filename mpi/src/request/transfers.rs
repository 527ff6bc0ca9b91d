//! Several sends and receives that end as one request.

use std::panic::Location;
use std::task::{Poll, Waker};

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::progress::step::Engine;
use amlink_engine::progress::wait::Wait;
use smallvec::SmallVec;

use super::pending::{PendingOperation, matching_engine};
use super::raw::{RawRequest, look};
use crate::Result;
use crate::data::Data;
use crate::matching::{Begun, MatchingEngine};
use crate::point::plain;
use crate::point::route::{Peer, Route};
use crate::point::transfer::{begin, sending};
use crate::status::Status;

/// Sends and receives that have been started.
#[derive(Default)]
pub struct Transfers {
    /// The matching engine's requests that have not been collected, each with whether it is a receive.
    pending: SmallVec<[(usize, bool); 8]>,
    context: u64,
    /// The status of a receive: of one that was truncated, if there is such a one.
    received: Option<Status>,
    is_collective: bool,
}

impl Transfers {
    /// None yet, for a collective.
    #[inline]
    pub fn of_collective() -> Self {
        Self { is_collective: true, ..Self::default() }
    }

    /// Starts one more. They are matched in the order in which they are added.
    #[inline(always)]
    #[track_caller]
    pub fn add<'e>(&mut self, rank: &Rank, route: &Route, data: Data<'e>, scope: &Scope<'e>) -> Result<()> {
        let (is_receive, at) = (route.mode.is_none(), Location::caller());
        let begun = if is_receive && route.peer != Peer::Null {
            worker(rank).with(
                #[inline(always)]
                |matching: &mut MatchingEngine, cx| {
                    matching.receive(route.envelope, data.hold(scope, cx), cx)
                },
            )??
        } else if data.shape.is_dense() && plain::try_send(rank, route, &data.loan, at)? {
            return Ok(());
        } else {
            begin_slowly(rank, route, data, scope)?
        };
        self.context = route.envelope.context;
        match begun {
            Begun::Pending(request) => self.pending.push((request, is_receive)),
            Begun::Finished(status, _) => self.record(is_receive, status),
        }
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, is_receive: bool, status: Status) {
        if is_receive && (self.received.is_none() || status.sent > status.bytes) {
            self.received = Some(status);
        }
    }

    /// Gives the status of them all, once all have finished.
    #[inline]
    pub(crate) fn collect(&mut self, matching: &mut MatchingEngine) -> Option<Status> {
        while let Some(&(request, is_receive)) = self.pending.last() {
            self.record(is_receive, matching.collect(request, None)?);
            self.pending.pop();
        }
        Some(self.received.unwrap_or(Status::EMPTY))
    }

    /// Waits for them all.
    #[inline]
    #[track_caller]
    pub fn finish(&mut self, rank: &Rank) -> Result<()> {
        if !self.pending.is_empty() {
            look(rank, true, (Wait::new("its neighbours"), None), |matching| self.collect(matching))?;
        }
        self.received.map_or(Ok(()), |status| status.checked().map(drop))
    }

    /// A request that ends when all have, with the status of a receive.
    #[inline]
    pub fn into_request(self, rank: &Rank) -> RawRequest<'_> {
        match self.pending.is_empty() {
            true => RawRequest::finished(rank, self.received.unwrap_or(Status::EMPTY)),
            false => RawRequest::of_operation(rank, self),
        }
    }
}

#[inline(never)]
#[track_caller]
fn begin_slowly<'e>(rank: &Rank, route: &Route, data: Data<'e>, scope: &Scope<'e>) -> Result<Begun> {
    route.note(rank, data.bytes(), Location::caller());
    sending(rank, route, |matching, cx| begin(matching, cx, route, data, scope))
}

impl PendingOperation for Transfers {
    fn settle(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        self.collect(matching_engine(engine)).map(Ok)
    }

    fn poll(&self, engine: &mut Engine, waker: &Waker) -> Poll<()> {
        let matching = matching_engine(engine);
        let has_finished =
            |&(request, _): &(usize, bool)| matching.completion(request).poll(waker).is_ready();
        if self.pending.iter().all(has_finished) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn is_collective(&self) -> bool {
        self.is_collective
    }

    fn detach(&mut self, rank: &Rank) -> amlink_am::Result<()> {
        worker(rank).with(|matching: &mut MatchingEngine, _| {
            self.pending.drain(..).for_each(|(request, _)| matching.detach(request, Some(self.context)))
        })
    }
}
