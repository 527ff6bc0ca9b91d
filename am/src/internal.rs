//! Internal to amlink: how its own crates get from this API to the engine beneath it. None of it is stable.

use amlink_engine::collective;
use amlink_engine::job::settings::Setting;
use amlink_engine::progress::worker::Worker;
use amlink_engine::record::{MAX_HANDLERS, Payload};
use amlink_engine::rma::Rma;

use crate::handlers::handle::Name;
pub use crate::job::exit_if_anothers;
pub use crate::team::reduction::combiner;
use crate::{Completion, Context, Declared, Job, Pending, Rank, Result, SliceHandler, Team};

/// The engine's side of a rank.
#[inline(always)]
pub fn worker(rank: &Rank) -> &Worker {
    &rank.runtime.worker
}

/// A rank's way to remote memory.
#[inline(always)]
pub fn rma(rank: &Rank) -> Rma<'_> {
    rank.rma()
}

/// A handler that takes any bytes.
pub type BytesHandler = SliceHandler<(), [u8]>;

/// A handler's name as a number, which is not zero.
pub fn handler_number(handler: BytesHandler) -> u64 {
    u64::from(handler.name.key) << 32 | u64::from(handler.name.id)
}

/// The reverse. A send refuses a handler whose number is not one of this rank's.
#[inline(always)]
pub fn numbered_handler(number: u64) -> BytesHandler {
    let key = (number >> 32) as u32;
    BytesHandler::named(Name {
        key: if key == 0 { u32::MAX } else { key },
        id: number as u32 % MAX_HANDLERS as u32,
    })
}

/// Sends a message if that takes no more than writing it into a ring.
#[inline(always)]
pub fn push(rank: &Rank, handler: BytesHandler, to: usize, bytes: &[u8]) -> bool {
    rank.worker().push(handler.name.key, to, handler.name.send(), Payload::body(bytes))
}

/// Answers the call that a handler is running, unless it has been answered or is a one-way message.
#[inline]
pub fn reply_with_bytes(cx: &mut Context<'_>, bytes: &[u8]) {
    cx.reply_with_bytes(bytes);
}

/// Waits for such an answer.
#[inline]
#[track_caller]
pub fn wait_for_bytes<T>(pending: Pending<'_, ()>, read: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
    pending.call.wait_with(read)
}

/// The engine's side of a team.
#[inline(always)]
pub fn untyped<'t, 'r>(team: &'t Team<'r>) -> &'t collective::Team<'r> {
    &team.0
}

/// The reverse.
pub fn typed(team: collective::Team<'_>) -> Team<'_> {
    Team(team)
}

/// A job with settings as people spell them.
pub fn job(stated: Vec<(&'static Setting, String)>) -> Job {
    let mut job = Job::new();
    job.stated = stated;
    job
}

/// For tests: spreads a job of threads over simulated hosts.
pub fn simulated(mut job: Job, plan: amlink_nic::net::sim::Plan) -> Job {
    job.simulation = Some(plan);
    job
}

/// [`Rank::region`] with no guard. [`end_region`] ends it.
pub fn begin_region(rank: &Rank, name: &str) -> Result<()> {
    rank.region(name).map(std::mem::forget)
}

/// Ends a region. Returns false if none of this name has been begun.
pub fn end_region(rank: &Rank, name: &str) -> bool {
    rank.end_region_named(name)
}

/// An operation of another layer's as a completion.
pub fn completion<'r, T>(rank: &'r Rank, future: impl Future<Output = Result<T>> + 'r) -> Completion<'r, T> {
    Completion::new(rank.worker(), future)
}
