//! The pattern by which quantum chemistry builds a Fock matrix. A shared counter hands out tasks of uneven length. Each task gets
//! two blocks of one global array, computes, and accumulates into a block of another.

use super::{Run, compute_task, pick, time_steps};
use crate::Case;
use splitc_rt::am::Rank;
use splitc_rt::{AtomicOp, Layout, Result, SplitC};

const BLOCK: usize = 64;
const BLOCKS_PER_RANK: usize = 32;

/// Where the two blocks that a task reads begin, and then the block that it adds to.
fn blocks(task: u64, ranks: usize) -> [usize; 3] {
    [1, 2, 3].map(|which| BLOCK * pick(task, which, BLOCKS_PER_RANK * ranks))
}

/// These are whole numbers, so their sums are exact in any order.
fn density(index: usize) -> f64 {
    pick(index, 0, 100) as f64
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let sc = SplitC::attach(rank)?;
    let new = || sc.spread::<f64>(BLOCK * BLOCKS_PER_RANK * sc.ranks(), Layout::Blocked);
    let (densities, fock, counter) = (new()?, new()?, sc.spread::<u64>(1, Layout::Blocked)?.at(0));
    sc.with_local(densities, |part| {
        part.iter_mut().zip(densities.mine()).for_each(|(d, i)| *d = density(i))
    })?;
    let tasks = case.count * sc.ranks() as u64;
    let mean_step_ns = time_steps(rank, case, || {
        loop {
            let task = sc.fetch_add(counter, 1)?;
            if task >= tasks {
                return sc.sync();
            }
            let [first, second, target] = blocks(task, sc.ranks());
            let get = |start| sc.bulk_get(densities.at(start), vec![0.0; BLOCK]);
            let (first, second) = (get(first)?, get(second)?);
            let (first, second) = (first.wait()?, second.wait()?);
            compute_task(case, task);
            (0..BLOCK)
                .try_for_each(|i| sc.update(fock.at(target + i), AtomicOp::Add, first[i] * second[i]))?;
            // Without offload, a careful program answers the others between its tasks.
            rank.poll()?;
        }
    })?;
    let mut expected = vec![0.0; fock.len()];
    for [first, second, target] in (0..tasks).map(|task| blocks(task, sc.ranks())) {
        (0..BLOCK).for_each(|i| expected[target + i] += density(first + i) * density(second + i));
    }
    Ok(Run { mean_step_ns, verified: fock.mine().map(|i| expected[i]).eq(sc.local(fock).to_vec()?) })
}
