//! A random permutation, by throwing darts. Each number claims random places of a table by compare-and-swap, until it finds a
//! free one. Every throw waits for its answer.

use super::{Run, hash, pick, time_steps};
use crate::Case;
use splitc_rt::am::Rank;
use splitc_rt::{Layout, Result, SplitC, Sum};

const NUMBERS_PER_RANK: usize = 1_000;

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let sc = SplitC::attach(rank)?;
    let table = sc.spread::<u64>(2 * NUMBERS_PER_RANK * sc.ranks(), Layout::Blocked)?;
    let mine = (1 + sc.id() * NUMBERS_PER_RANK..).take(NUMBERS_PER_RANK).map(|number| number as u64);
    let (mut throws, mut placed) = (0u64, Vec::new());
    let mean_step_ns = time_steps(rank, case, || {
        for _ in 0..case.count {
            for number in mine.clone() {
                while sc.compare_swap(table.at(pick(number, throws, table.len())), 0, number)? != 0 {
                    throws += 1;
                }
                throws += 1;
            }
            placed = sc.with_local(table, |part| {
                part.iter_mut().map(std::mem::take).filter(|&number| number != 0).collect()
            })?;
        }
        Ok(())
    })?;
    let checksum = |numbers: Vec<u64>| numbers.into_iter().map(hash).fold(0, u64::wrapping_add);
    let missing = checksum(mine.collect()).wrapping_sub(checksum(placed));
    Ok(Run { mean_step_ns, verified: rank.world().allreduce_one(missing, Sum)? == 0 })
}
