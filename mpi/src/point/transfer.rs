//! Starting sends and receives, and the blocking forms.

use std::panic::Location;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::profiler::Place;
use amlink_engine::protocol::ProtocolContext;

use super::plain;
use super::route::{Peer, Route, SendMode};
use crate::data::Data;
use crate::office::{Begun, Office};
use crate::status::Status;
use crate::{ErrorClass, Result, office};

/// What each buffered send takes of the room, beyond its data.
pub const BUFFERED_OVERHEAD: usize = 512;
/// A program that only sends still takes in its credit and its messages this often.
const SENDS_PER_POLL: u32 = 64;

/// Starts a send or a receive.
#[inline(always)]
pub(crate) fn begin<'e>(
    office: &mut Office,
    cx: &mut ProtocolContext<'_>,
    route: &Route,
    data: Data<'e>,
    scope: &Scope<'e>,
) -> Result<Begun> {
    let (to, mode) = match (route.peer, route.mode) {
        (Peer::Rank(to), Some(mode)) => (to, mode),
        (Peer::Null, _) => return Ok(Begun::Finished(Status::NULL, data.hold(scope, cx))),
        _ => return Ok(office.receive(route.envelope, data.hold(scope, cx), cx)?),
    };
    if mode == SendMode::Buffered {
        send_buffered(office, cx, to, route, &data)?;
    } else if mode == SendMode::Synchronous || !office.send_eagerly(to, route.envelope, &data, cx)? {
        return Ok(Begun::Pending(office.offer(to, route.envelope, data.hold(scope, cx), cx)?));
    }
    Ok(Begun::Finished(Status::EMPTY, data.hold(scope, cx)))
}

/// Refuses a buffered send that there is no room for.
pub(crate) fn check_room(office: &Office, route: &Route, data: &Data<'_>) -> Result<()> {
    let (charge, left) = (
        data.bytes() + BUFFERED_OVERHEAD,
        office.room.attached.unwrap_or(0).saturating_sub(office.room.used),
    );
    if route.mode == Some(SendMode::Buffered) && route.peer != Peer::Null && charge > left {
        let why =
            format!("a buffered send needs {charge} bytes of the attached buffer, which has {left} free");
        return Err(ErrorClass::Buffer.because(why));
    }
    Ok(())
}

fn send_buffered(
    office: &mut Office,
    cx: &mut ProtocolContext<'_>,
    to: usize,
    route: &Route,
    data: &Data<'_>,
) -> Result<()> {
    check_room(office, route, data)?;
    if !office.send_eagerly(to, route.envelope, data, cx)? {
        let slot = office.offer(to, route.envelope, data.copied()?.hold(&Scope::forever(), cx), cx)?;
        office.buffer(slot, data.bytes() + BUFFERED_OVERHEAD);
    }
    Ok(())
}

/// Borrows the office for a call that sends, and polls now and then.
#[inline(always)]
pub(crate) fn sending<T>(
    rank: &Rank,
    route: &Route,
    send: impl FnOnce(&mut Office, &mut ProtocolContext<'_>) -> Result<T>,
) -> Result<T> {
    if route.mode == Some(SendMode::Buffered) {
        // Earlier ones may be about to make room.
        office::poll(rank)?;
    }
    let (outcome, is_due) = worker(rank).with(
        #[inline(always)]
        |office: &mut Office, cx| {
            office.sends = office.sends.wrapping_add(1);
            (send(office, cx), office.sends.is_multiple_of(SENDS_PER_POLL))
        },
    )?;
    if is_due {
        office::poll(rank)?;
    }
    outcome
}

/// A blocking send.
#[inline(always)]
pub fn send<'e>(rank: &Rank, route: &Route, data: Data<'e>, scope: &Scope<'e>, at: Place) -> Result<()> {
    if data.shape.is_dense() && plain::send(rank, route, &data.loan, at)? {
        return Ok(());
    }
    send_slowly(rank, route, data, scope, at)
}

#[inline(never)]
fn send_slowly<'e>(rank: &Rank, route: &Route, data: Data<'e>, scope: &Scope<'e>, at: Place) -> Result<()> {
    route.note(rank, data.bytes(), at);
    let begun = sending(rank, route, |office, cx| begin(office, cx, route, data, scope))?;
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
    at: Place,
) -> Result<Status> {
    if route.peer == Peer::Null {
        return Ok(Status::NULL);
    } else if data.shape.is_dense() {
        let mut status = Status::EMPTY;
        return plain::receive(rank, route, data.loan, scope, &mut status, at).map(|()| status);
    }
    let begun = worker(rank)
        .with(|office: &mut Office, cx| office.receive(route.envelope, data.hold(scope, cx), cx))??;
    conclude(rank, route, begun, at)
}

/// A send and a receive at once.
pub fn exchange<'e>(
    rank: &Rank,
    [to, from]: [&Route; 2],
    [sent, received]: [Data<'e>; 2],
    scope: &Scope<'e>,
    at: Place,
) -> Result<Status> {
    to.note(rank, sent.bytes(), at);
    let (sending, receiving) = sending(rank, to, |office, cx| {
        Ok((begin(office, cx, to, sent, scope)?, begin(office, cx, from, received, scope)?))
    })?;
    let status = conclude(rank, from, receiving, at)?;
    conclude(rank, to, sending, at).map(|_| status)
}

#[inline(never)]
pub(crate) fn conclude(rank: &Rank, route: &Route, begun: Begun, at: Place) -> Result<Status> {
    match begun {
        Begun::Finished(status, _) => Ok(status),
        Begun::Pending(slot) => {
            Ok(office::wait(rank, route.what(), route.peer.rank(), at, |office: &mut Office, _| {
                office.collect(slot).map(|(status, _)| status)
            })?)
        }
    }
}

/// Gives buffered sends this much room.
pub fn attach_buffer(rank: &Rank, bytes: usize) -> Result<()> {
    let was_free = worker(rank).with(|office: &mut Office, _| {
        let was_free = office.room.attached.is_none();
        office.room.attached.get_or_insert(bytes);
        was_free
    })?;
    if was_free { Ok(()) } else { Err(ErrorClass::Buffer.because("a buffer is attached already")) }
}

/// Waits until all buffered sends have left, and takes their room back.
#[track_caller]
pub fn detach_buffer(rank: &Rank) -> Result<usize> {
    let emptied = |office: &mut Office, _: &mut ProtocolContext<'_>| {
        (office.room.used == 0).then(|| office.room.attached.take())
    };
    Ok(office::wait(rank, "receives that match its buffered sends", None, Location::caller(), emptied)?
        .unwrap_or(0))
}
