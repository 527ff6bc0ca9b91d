//! Looking at messages before receiving them.

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::profiler::CallSite;

use super::route::{Peer, Route};
use super::transfer::conclude;
use crate::Result;
use crate::data::Data;
use crate::matching::queues::UnexpectedMessage;
use crate::matching::{Begun, MatchingEngine};
use crate::request::raw::{RawRequest, look};
use crate::status::Status;

/// The status of the message that a receive would take. Unless it `waits`, there may be none.
#[track_caller]
pub fn probe(rank: &Rank, route: &Route, waits: bool) -> Result<Option<Status>> {
    if route.peer == Peer::Null {
        return Ok(Some(Status::NULL));
    }
    look(rank, waits, (route.wait(), Some(route)), |matching| matching.matcher.probe(route.envelope))
}

/// A message that no receive but its holder's can take. Dropping it discards the message.
pub struct Matched<'r> {
    rank: &'r Rank,
    route: Route,
    /// Absent for the null process.
    unexpected: Option<UnexpectedMessage>,
}

impl<'r> Matched<'r> {
    /// [`probe`], which also takes the message.
    #[track_caller]
    pub fn probe(rank: &'r Rank, route: &Route, waits: bool) -> Result<Option<Self>> {
        let matched = |unexpected| Self { rank, route: *route, unexpected };
        if route.peer == Peer::Null {
            return Ok(Some(matched(None)));
        }
        let unexpected = look(rank, waits, (route.wait(), Some(route)), |matching| {
            matching.matcher.take_unexpected(route.envelope)
        })?;
        Ok(unexpected.map(|unexpected| matched(Some(unexpected))))
    }

    /// What a probe would have given.
    pub fn status(&self) -> Status {
        self.unexpected
            .as_ref()
            .map_or(Status::NULL, |unexpected| unexpected.envelope.status(unexpected.len, unexpected.len))
    }

    pub(crate) fn rank(&self) -> &'r Rank {
        self.rank
    }

    fn begin<'e>(&mut self, data: Data<'e>, scope: &Scope<'e>) -> Result<Begun> {
        Ok(worker(self.rank).with(|matching: &mut MatchingEngine, cx| match self.unexpected.take() {
            Some(unexpected) => {
                self.route.peer = Peer::Rank(unexpected.sender);
                matching.claim(unexpected, data.hold(scope, cx), cx)
            }
            None => Ok(Begun::Finished(Status::NULL, data.hold(scope, cx))),
        })??)
    }

    /// Receives it. The status may show a truncation.
    pub fn receive<'e>(mut self, data: Data<'e>, scope: &Scope<'e>, at: CallSite) -> Result<Status> {
        let begun = self.begin(data, scope)?;
        conclude(self.rank, &self.route, begun, at)
    }

    /// Starts to receive it.
    pub fn start<'e>(mut self, data: Data<'e>, scope: &Scope<'e>) -> Result<RawRequest<'r>> {
        let begun = self.begin(data, scope)?;
        Ok(RawRequest::of_transfer(self.rank, self.route, begun))
    }
}

impl Drop for Matched<'_> {
    fn drop(&mut self) {
        if self.unexpected.is_some()
            && let Ok(begun) = self.begin(Data::empty(), &Scope::forever())
        {
            drop(RawRequest::of_transfer(self.rank, self.route, begun));
        }
    }
}
