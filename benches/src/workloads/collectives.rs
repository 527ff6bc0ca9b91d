//! One collective, over and over.

use super::{Outcome, team};
use crate::{Case, Metric, Workload};
use amlink_am::{Rank, Result, Sum};
use std::time::Instant;

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let entered = rank.segment::<u64>(1)?;
    let Some(team) = team(rank, case)? else { return Ok(Outcome::NONE) };
    let (me, ranks, bytes) = (team.id(), team.ranks(), case.bytes);
    let seconds = |turn: &mut dyn FnMut(usize) -> Result<()>| -> Result<f64> {
        (0..case.count as usize / 10).try_for_each(&mut *turn)?;
        let start = Instant::now();
        (0..case.count as usize).try_for_each(turn)?;
        team.barrier()?;
        Ok(start.elapsed().as_secs_f64())
    };
    let (seconds, verified) = match case.bench {
        Workload::Allreduce => {
            let (input, mut sums) =
                ((0..bytes / 8).map(|i| (i + me) as f64).collect::<Vec<_>>(), vec![0.0; bytes / 8]);
            let seconds = seconds(&mut |_| team.allreduce_into(&input, &mut sums, Sum))?;
            (
                seconds,
                sums.into_iter().eq((0..bytes / 8).map(|i| (i * ranks + ranks * (ranks - 1) / 2) as f64)),
            )
        }
        Workload::Bcast => {
            let own = |owner: usize| (0..bytes).map(move |i| (i % 251 + owner) as u8);
            let mut data: Vec<u8> = own(me).collect();
            (seconds(&mut |turn| team.broadcast(turn % ranks, &mut data))?, data.into_iter().eq(own(0)))
        }
        Workload::Alltoall => {
            let block = |from: usize, to: usize| (0..bytes).map(move |i| (i % 251 + 16 * from + to) as u8);
            let (input, mut output) =
                ((0..ranks).flat_map(|to| block(me, to)).collect::<Vec<_>>(), vec![0; bytes * ranks]);
            let seconds = seconds(&mut |_| team.alltoall(&input, &mut output))?;
            (seconds, output.into_iter().eq((0..ranks).flat_map(|from| block(from, me))))
        }
        _ => {
            // After each barrier, the next rank must be seen to have entered it.
            let (seconds, mut verified) = (seconds(&mut |_| team.barrier())?, true);
            for round in 1..=10 {
                rank.put(entered.at(me, 0), round)?;
                team.barrier()?;
                verified &= rank.read(entered.at((me + 1) % ranks, 0))? >= round;
            }
            (seconds, verified)
        }
    };
    Ok(Outcome::new(
        verified,
        Vec::from_iter((me == 0).then_some((Metric::MeanNs, seconds * 1e9 / case.count as f64))),
    ))
}
