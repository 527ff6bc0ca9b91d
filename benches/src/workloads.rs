//! The workloads. They do the same work as `peers/mpi_peer.c`.

mod burst;
mod collectives;
mod em3d;
mod fanin;
pub mod floor;
pub mod latency;
mod sort;
mod table;
pub mod transfer;

use crate::{Case, Metric, Workload};
use amlink_am::{Rank, Result, Team};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// What one rank found. Where several report a figure, the least counts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub verified: bool,
    pub figures: Vec<(Metric, f64)>,
}

impl Outcome {
    /// For a rank that has nothing to check or to report.
    const NONE: Self = Self { verified: true, figures: Vec::new() };

    pub fn new(verified: bool, figures: impl Into<Vec<(Metric, f64)>>) -> Self {
        Self { verified, figures: figures.into() }
    }
}

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    match case.bench {
        Workload::Fanin => fanin::run(rank, case),
        Workload::Burst => burst::run(rank, case),
        Workload::Pingpong => latency::pingpong(rank, case),
        Workload::Busy => latency::busy(rank, case),
        Workload::Stream => transfer::stream(rank, case),
        Workload::Overlap => transfer::overlap(rank, case),
        Workload::Update | Workload::Gather => table::run(rank, case),
        Workload::Barrier | Workload::Allreduce | Workload::Bcast | Workload::Alltoall => {
            collectives::run(rank, case)
        }
        Workload::Em3d => em3d::run(rank, case),
        Workload::Sort => sort::run(rank, case),
        Workload::Floor => unreachable!("it has no ranks"),
        _ => crate::applications::run(rank, case),
    }
}

/// Collective. The ranks that take part, if this is one of them.
fn team<'r>(rank: &'r Rank, case: &Case) -> Result<Option<Team<'r>>> {
    let takes_part = rank.id() < case.ranks;
    let team =
        if case.ranks == rank.ranks() { rank.world() } else { rank.world().split(takes_part.into(), 0)? };
    team.barrier()?;
    Ok(takes_part.then_some(team))
}

/// Keeps the core busy, and returns how often it read the clock: a measure of the work that it got done.
fn compute(time: Duration) -> u64 {
    let (start, mut turns) = (Instant::now(), 1);
    while start.elapsed() < time {
        turns += 1;
    }
    turns
}

/// A handler's cost.
#[inline(always)]
fn work(nanoseconds: u64) {
    if nanoseconds > 0 {
        compute(Duration::from_nanos(nanoseconds));
    }
}

/// Runs `turn` for a tenth of `count` and then for `count`, and returns the seconds that the second part took.
#[inline(always)]
fn timed(count: u64, mut turn: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let (warm_up, mut start) = (count / 10, Instant::now());
    for i in 0..warm_up + count {
        if i == warm_up {
            start = Instant::now();
        }
        turn(i)?;
    }
    Ok(start.elapsed().as_secs_f64())
}
