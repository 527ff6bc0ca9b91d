//! Sends and blocking receives of one run of bytes, which is what latency and message rate are measured on.
//!
//! Their budget: one taking of the engine's lock unless they wait, no allocation, and no copy of a large structure.

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::step::keep_distance;
use amlink_engine::progress::wait::Wait;

use super::route::{Peer, Route, SendMode};
use super::transfer::{conclude, sending};
use crate::matching::awaited::ReceiveState;
use crate::matching::{Begun, MatchingEngine};
use crate::status::Status;
use crate::{Result, matching};

/// Receives that find their message run no step. This many count as a poll, and so many of those make a real one.
const RECEIVES_PER_SHOWING: usize = 16;
const SHOWINGS_PER_POLL: usize = 1024;
/// After this many waits with nothing sent between them, the messages are a stream and not a conversation.
const STREAM_WAITS: usize = 8;

/// Sends a message if it can go at once, and says whether it did. If it `blocks`, it then waits until the message has left.
#[inline(always)]
fn send_now(rank: &Rank, route: &Route, loan: &Loan<'_>, blocks: bool, at: CallSite) -> Result<bool> {
    let (Peer::Rank(to), Some(SendMode::Standard | SendMode::Ready)) = (route.peer, route.mode) else {
        return Ok(false);
    };
    worker(rank).note_protocol(Some(to));
    let (sent, is_behind) = sending(
        rank,
        route,
        #[inline(always)]
        |matching, cx| {
            let sent = matching.send_run_eagerly(to, route.envelope, loan, cx)?;
            cx.will_wait = blocks && cx.outbox.is_behind(to);
            Ok((sent, cx.will_wait))
        },
    )?;
    if sent {
        worker(rank).note_line(at, to, loan.len(), false);
    }
    if is_behind {
        await_room(rank, to, at)?;
    }
    Ok(sent)
}

/// Makes a blocking send if its message can go at once, and says whether it did.
#[inline(always)]
pub fn send(rank: &Rank, route: &Route, loan: &Loan<'_>, at: CallSite) -> Result<bool> {
    send_now(rank, route, loan, true, at)
}

/// The same for a send that must not wait. If it returns true, the send is complete.
#[inline(always)]
pub fn try_send(rank: &Rank, route: &Route, loan: &Loan<'_>, at: CallSite) -> Result<bool> {
    send_now(rank, route, loan, false, at)
}

#[inline(never)]
pub(crate) fn await_room(rank: &Rank, to: usize, at: CallSite) -> Result<()> {
    let wait = Wait { at, ..Wait::for_room(Some(to)) };
    Ok(worker(rank).wait_on_engine(wait, |engine| Ok((!engine.outbox().is_behind(to)).then_some(())))?)
}

/// Receives from a process other than the null one, and sets `status`, which may show a truncation.
#[inline(always)]
pub fn receive<'e>(
    rank: &Rank,
    route: &Route,
    loan: Loan<'e>,
    scope: &Scope<'e>,
    status: &mut Status,
    at: CallSite,
) -> Result<()> {
    let room = loan.len();
    let mut state = worker(rank).with(
        #[inline(always)]
        |matching: &mut MatchingEngine, cx| matching.receive_run(route.envelope, loan, scope, status, cx),
    )??;
    match state {
        ReceiveState::Awaited(waits) => {
            (waits >= STREAM_WAITS).then(keep_distance);
            state = matching::wait_on_route(rank, route, at, |matching| matching.take_awaited(room, status))?;
        }
        ReceiveState::Received(count) if count % (RECEIVES_PER_SHOWING * SHOWINGS_PER_POLL) == 0 => {
            matching::poll(rank)?;
        }
        ReceiveState::Received(count) if count % RECEIVES_PER_SHOWING == 0 => {
            worker(rank).shared.presence().polled()
        }
        _ => {}
    }
    if let ReceiveState::Pending(request) = state {
        *status = conclude(rank, route, Begun::Pending(request), at)?;
    }
    Ok(())
}
