//! Internal to amlink: how its own crates get from this API to the engine beneath it. None of it is stable.

use amlink_engine::collective;
use amlink_engine::job::settings::Setting;
use amlink_engine::progress::worker::Worker;

pub use crate::job::exit_if_anothers;
pub use crate::team::reduction::combiner;
use crate::{Completion, Job, Rank, Result, Team};

/// The engine's side of a rank.
#[inline(always)]
pub fn worker(rank: &Rank) -> &Worker {
    &rank.runtime.worker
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
