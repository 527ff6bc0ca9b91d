//! Starting sends and receives, and the blocking forms.

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::profiler::CallSite;
use amlink_engine::protocol::ProtocolContext;

use super::plain;
use super::route::{Peer, Route, SendMode};
use crate::data::Data;
use crate::matching::{Begun, MatchingEngine};
use crate::status::Status;
use crate::{ErrorClass, Result, matching};

/// What each buffered send takes of the room, beyond its data.
pub const BUFFERED_OVERHEAD: usize = 512;
/// A program that only sends still takes in its credit and its messages this often.
const SENDS_PER_POLL: u32 = 64;

/// Starts a send or a receive.
#[inline(always)]
pub(crate) fn begin<'e>(
    matching: &mut MatchingEngine,
    cx: &mut ProtocolContext<'_>,
    route: &Route,
    data: Data<'e>,
    scope: &Scope<'e>,
) -> Result<Begun> {
    let (to, mode) = match (route.peer, route.mode) {
        (Peer::Rank(to), Some(mode)) => (to, mode),
        (Peer::Null, _) => return Ok(Begun::Finished(Status::NULL, data.hold(scope, cx))),
        _ => return Ok(matching.receive(route.envelope, data.hold(scope, cx), cx)?),
    };
    if mode == SendMode::Buffered {
        send_buffered(matching, cx, to, route, &data)?;
    } else if mode == SendMode::Synchronous || !matching.send_eagerly(to, route.envelope, &data, cx)? {
        return Ok(Begun::Pending(matching.send_rts(to, route.envelope, data, scope, cx)?));
    }
    Ok(Begun::Finished(Status::EMPTY, data.hold(scope, cx)))
}

/// Refuses a buffered send that there is no room for.
pub(crate) fn check_attached_buffer(matching: &MatchingEngine, route: &Route, data: &Data<'_>) -> Result<()> {
    if route.mode != Some(SendMode::Buffered) || route.peer == Peer::Null {
        return Ok(());
    }
    let (charge, left) = (data.bytes() + BUFFERED_OVERHEAD, matching.attached_buffers.free_bytes(route));
    if charge > left {
        let why =
            format!("a buffered send needs {charge} bytes of the attached buffer, which has {left} free");
        return Err(ErrorClass::Buffer.because(why));
    }
    Ok(())
}

fn send_buffered(
    matching: &mut MatchingEngine,
    cx: &mut ProtocolContext<'_>,
    to: usize,
    route: &Route,
    data: &Data<'_>,
) -> Result<()> {
    check_attached_buffer(matching, route, data)?;
    if !matching.send_eagerly(to, route.envelope, data, cx)? {
        let request = matching.send_rts(to, route.envelope, data.copied()?, &Scope::forever(), cx)?;
        matching.buffer(request, route, data.bytes() + BUFFERED_OVERHEAD);
    }
    Ok(())
}

/// Borrows the matching engine for a call that sends, and polls now and then.
#[inline(always)]
pub(crate) fn sending<T>(
    rank: &Rank,
    route: &Route,
    send: impl FnOnce(&mut MatchingEngine, &mut ProtocolContext<'_>) -> Result<T>,
) -> Result<T> {
    if route.mode == Some(SendMode::Buffered) {
        // Earlier ones may be about to make room.
        matching::poll(rank)?;
    }
    let (outcome, is_due) = worker(rank).with(
        #[inline(always)]
        |matching: &mut MatchingEngine, cx| {
            matching.sends = matching.sends.wrapping_add(1);
            (send(matching, cx), matching.sends.is_multiple_of(SENDS_PER_POLL))
        },
    )?;
    if is_due {
        matching::poll(rank)?;
    }
    outcome
}

/// A blocking send.
#[inline(always)]
pub fn send<'e>(rank: &Rank, route: &Route, data: Data<'e>, scope: &Scope<'e>, at: CallSite) -> Result<()> {
    if data.shape.is_dense() && plain::send(rank, route, &data.loan, at)? {
        return Ok(());
    }
    send_slowly(rank, route, data, scope, at)
}

#[inline(never)]
fn send_slowly<'e>(
    rank: &Rank,
    route: &Route,
    data: Data<'e>,
    scope: &Scope<'e>,
    at: CallSite,
) -> Result<()> {
    route.note(rank, data.bytes(), at);
    let begun = sending(rank, route, |matching, cx| begin(matching, cx, route, data, scope))?;
    conclude(rank, route, begun, at)?;
    let waits_for_room = route.peer.rank().filter(|_| route.mode != Some(SendMode::Buffered));
    waits_for_room.map_or(Ok(()), |to| plain::await_room(rank, to, at))
}

/// A blocking receive. Its status may show a truncation.
#[inline(always)]
pub fn receive<'e>(
    rank: &Rank,
    route: &Route,
    data: Data<'e>,
    scope: &Scope<'e>,
    at: CallSite,
) -> Result<Status> {
    if route.peer == Peer::Null {
        return Ok(Status::NULL);
    } else if data.shape.is_dense() {
        let mut status = Status::EMPTY;
        return plain::receive(rank, route, data.loan, scope, &mut status, at).map(|()| status);
    }
    let begun = worker(rank).with(|matching: &mut MatchingEngine, cx| {
        matching.receive(route.envelope, data.hold(scope, cx), cx)
    })??;
    conclude(rank, route, begun, at)
}

/// A send and a receive at once.
pub fn exchange<'e>(
    rank: &Rank,
    [to, from]: [&Route; 2],
    [sent, received]: [Data<'e>; 2],
    scope: &Scope<'e>,
    at: CallSite,
) -> Result<Status> {
    if sent.shape.is_dense() && plain::try_send(rank, to, &sent.loan, at)? {
        return receive(rank, from, received, scope, at);
    }
    to.note(rank, sent.bytes(), at);
    let (sending, receiving) = sending(rank, to, |matching, cx| {
        Ok((begin(matching, cx, to, sent, scope)?, begin(matching, cx, from, received, scope)?))
    })?;
    let status = conclude(rank, from, receiving, at)?;
    conclude(rank, to, sending, at).map(|_| status)
}

#[inline(never)]
pub(crate) fn conclude(rank: &Rank, route: &Route, begun: Begun, at: CallSite) -> Result<Status> {
    match begun {
        Begun::Finished(status, _) => Ok(status),
        Begun::Pending(request) => {
            Ok(matching::wait_on_route(rank, route, at, |matching| matching.collect(request, None))?)
        }
    }
}
