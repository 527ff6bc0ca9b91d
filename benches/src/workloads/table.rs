//! Random accesses to a spread table.

use super::{Outcome, team};
use crate::{Case, Metric, Workload};
use splitc_rt::am::Rank;
use splitc_rt::{AtomicOp, Layout, Result, SplitC, Sum};
use std::time::Instant;

const WORDS_PER_RANK: usize = 65_536;
const GETS_PER_SYNC: u64 = 1024;

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (sc, updating) = (SplitC::attach(rank)?, case.bench == Workload::Update);
    let table = sc.spread::<u64>(WORDS_PER_RANK * sc.ranks(), Layout::Blocked)?;
    sc.with_local(table, |part| part.fill(u64::from(!updating)))?;
    let Some(team) = team(rank, case)? else { return Ok(Outcome::NONE) };
    let (mut x, mut seen, ranks) = (88_172_645_463_325_252 + sc.id() as u64, 0, case.ranks as u64);
    let mut random_word = move || {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
        table.at((((x >> 32) * ranks) >> 32) as usize * WORDS_PER_RANK + x as usize % WORDS_PER_RANK)
    };
    let start = Instant::now();
    if updating {
        for _ in 0..case.count {
            sc.update(random_word(), AtomicOp::Add, 1)?;
        }
        sc.sync()?;
    } else {
        let mut gets = Vec::with_capacity(GETS_PER_SYNC as usize);
        for done in (0..case.count).step_by(GETS_PER_SYNC as usize) {
            for _ in 0..GETS_PER_SYNC.min(case.count - done) {
                gets.push(sc.get(random_word())?);
            }
            sc.sync()?;
            for get in gets.drain(..) {
                seen += get.wait()?;
            }
        }
    }
    team.barrier()?;
    let rate = (case.count * ranks) as f64 / start.elapsed().as_secs_f64();
    if updating {
        seen = sc.local(table).to_vec()?.iter().sum();
    }
    Ok(Outcome::new(team.allreduce_one(seen, Sum)? == case.count * ranks, [(Metric::OpsPerS, rate)]))
}
