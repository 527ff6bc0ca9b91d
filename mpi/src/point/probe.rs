//! Looking at messages before receiving them.

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::profiler::Place;

use super::route::{Peer, Route};
use super::transfer::conclude;
use crate::Result;
use crate::data::Data;
use crate::office::matching::Arrival;
use crate::office::{Begun, Office};
use crate::request::ticket::{Ticket, look};
use crate::status::Status;

/// The status of the message that a receive would take. Unless it `waits`, there may be none.
#[track_caller]
pub fn probe(rank: &Rank, route: &Route, waits: bool) -> Result<Option<Status>> {
    if route.peer == Peer::Null {
        return Ok(Some(Status::NULL));
    }
    look(rank, waits, route.what(), route.peer.rank(), |office| office.matcher.probe(route.envelope))
}

/// A message that no receive but its holder's can take. Dropping it discards the message.
pub struct Matched<'r> {
    rank: &'r Rank,
    route: Route,
    /// Absent for the null process.
    arrival: Option<Arrival>,
}

impl<'r> Matched<'r> {
    /// [`probe`], which also takes the message.
    #[track_caller]
    pub fn probe(rank: &'r Rank, route: &Route, waits: bool) -> Result<Option<Self>> {
        let matched = |arrival| Self { rank, route: *route, arrival };
        if route.peer == Peer::Null {
            return Ok(Some(matched(None)));
        }
        let arrival = look(rank, waits, route.what(), route.peer.rank(), |office| {
            office.matcher.take_kept(route.envelope)
        })?;
        Ok(arrival.map(|arrival| matched(Some(arrival))))
    }

    /// What a probe would have given.
    pub fn status(&self) -> Status {
        self.arrival
            .as_ref()
            .map_or(Status::NULL, |arrival| arrival.envelope.status(arrival.len, arrival.len))
    }

    pub(crate) fn rank(&self) -> &'r Rank {
        self.rank
    }

    fn begin<'e>(&mut self, data: Data<'e>, scope: &Scope<'e>) -> Result<Begun> {
        Ok(worker(self.rank).with(|office: &mut Office, cx| match self.arrival.take() {
            Some(arrival) => {
                self.route.peer = Peer::Rank(arrival.sender);
                office.claim(arrival, data.hold(scope, cx), cx)
            }
            None => Ok(Begun::Finished(Status::NULL, data.hold(scope, cx))),
        })??)
    }

    /// Receives it. The status may show a truncation.
    pub fn receive<'e>(mut self, data: Data<'e>, scope: &Scope<'e>, at: Place) -> Result<Status> {
        let begun = self.begin(data, scope)?;
        conclude(self.rank, &self.route, begun, at)
    }

    /// Starts to receive it.
    pub fn start<'e>(mut self, data: Data<'e>, scope: &Scope<'e>) -> Result<Ticket<'r>> {
        let begun = self.begin(data, scope)?;
        Ok(Ticket::of_transfer(self.rank, self.route, begun))
    }
}

impl Drop for Matched<'_> {
    fn drop(&mut self) {
        if self.arrival.is_some()
            && let Ok(begun) = self.begin(Data::empty(), &Scope::forever())
        {
            drop(Ticket::of_transfer(self.rank, self.route, begun));
        }
    }
}
