//! Small applications, written as a user would write them. Each uses all of the job's ranks and checks its answer.
//!
//! A rank's share of the problem is the same for any number of ranks, and a case's count is the number of steps.

mod bfs;
mod cg;
mod fock;
mod neighbour;
mod ptrans;
mod randperm;
mod steal;
mod transpose;
mod triangles;
mod wordcount;

use crate::workloads::Outcome;
use crate::{Case, Metric, STEPS, Workload};
use amlink_am::{Rank, Result};
use std::hint::black_box;
use std::time::Instant;

/// A core at 3 GHz does this many rounds of a task's arithmetic in a microsecond.
const ROUNDS_PER_US: u64 = 600;

/// What an application found at one rank.
struct Run {
    mean_step_ns: f64,
    verified: bool,
}

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let application = match case.bench {
        Workload::Wordcount => wordcount::run,
        Workload::Transpose => transpose::run,
        Workload::Triangles => triangles::run,
        Workload::Bfs => bfs::run,
        Workload::Randperm => randperm::run,
        Workload::Cg => cg::run,
        Workload::Ptrans => ptrans::run,
        Workload::Neighbour => neighbour::run,
        Workload::Fock => fock::run,
        Workload::Steal => steal::run,
        other => unreachable!("{other:?} is not an application"),
    };
    let Run { mean_step_ns, verified } = application(rank, case)?;
    Ok(Outcome::new(verified, Vec::from_iter((rank.id() == 0).then_some((Metric::MeanNs, mean_step_ns)))))
}

/// Collective. Runs `all_steps` between two barriers, and returns the mean time of one of the case's steps.
fn time_steps(rank: &Rank, case: &Case, all_steps: impl FnOnce() -> Result<()>) -> Result<f64> {
    rank.barrier()?;
    let (_region, start) = (rank.region(STEPS)?, Instant::now());
    all_steps()?;
    rank.barrier()?;
    Ok(start.elapsed().as_nanos() as f64 / case.count as f64)
}

/// The finaliser of SplitMix64. Inputs are made from it, so every run has the same ones.
fn hash(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// A number below `limit` that depends on both seeds.
fn pick(seed: impl TryInto<u64>, other: impl TryInto<u64>, limit: usize) -> usize {
    let (seed, other) = (seed.try_into().unwrap_or(0), other.try_into().unwrap_or(0));
    ((u128::from(hash(hash(seed) ^ other)) * limit as u128) >> 64) as usize
}

/// The computing of one task, whose length is spread evenly between zero and twice the case's slice.
///
/// It is an amount of arithmetic and not a time on the clock, so whatever a co-processor takes from the core delays it. Its
/// result is not used, so that a check need not repeat it.
fn compute_task(case: &Case, task: u64) {
    let rounds = pick(task, 0, case.slice_us.saturating_mul(2 * ROUNDS_PER_US) as usize);
    black_box((0..rounds).fold(black_box(task), |x, _| (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)));
}
