//! Each rank computes a task, and then calls the next rank, which keeps a running sum for it.

use super::{Run, compute_task, time_steps};
use crate::Case;
use amlink_am::{Rank, Result};

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let sum = rank.state(0u64)?;
    let add = rank.handler(sum, |sum, x: u64, _| {
        *sum = sum.wrapping_add(x);
        *sum
    })?;
    let (next, mut expected, mut verified) = ((rank.id() + 1) % rank.ranks(), 0u64, true);
    let mean_step_ns = time_steps(rank, case, || {
        for task in (rank.id() as u64 * case.count..).take(case.count as usize) {
            compute_task(case, task);
            expected = expected.wrapping_add(task);
            verified &= rank.call(add, next, task)?.wait()? == expected;
        }
        Ok(())
    })?;
    Ok(Run { mean_step_ns, verified })
}
