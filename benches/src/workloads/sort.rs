//! Sample sort. Each rank cuts its keys at splitters from everyone's samples, and puts each bucket where it belongs.

use super::{Outcome, team};
use crate::{Case, Metric, STEPS};
use amlink_am::{Rank, Result, Sum};
use std::time::Instant;

const KEYS: usize = 1 << 15;
const SAMPLES: usize = 64;

fn key(index: usize) -> u64 {
    let mixed = (index as u64).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let landing = rank.segment::<u64>(2 * KEYS)?;
    let Some(team) = team(rank, case)? else { return Ok(Outcome::NONE) };
    let _region = rank.region(STEPS)?;
    let (me, ranks, start, mut verified) = (team.id(), team.ranks(), Instant::now(), true);
    for round in 0..case.count as usize {
        let mut keys: Vec<u64> = (0..KEYS).map(|index| key((round * ranks + me) * KEYS + index)).collect();
        let (mut samples, checksum) =
            (vec![0; SAMPLES * ranks], keys.iter().fold(0, |sum: u64, &key| sum.wrapping_add(key)));
        team.allgather(&keys[..SAMPLES], &mut samples)?;
        samples.sort_unstable();
        keys.sort_unstable();
        let cut = |to: usize| {
            samples
                .get(to * SAMPLES)
                .map_or(KEYS, |&splitter| keys.partition_point(|&key| to > 0 && key < splitter))
        };
        let (mut sizes, mut offsets): (Vec<usize>, _) =
            ((0..ranks).map(|to| cut(to + 1) - cut(to)).collect(), vec![0; ranks]);
        team.exscan(&sizes, &mut offsets, Sum)?;
        team.allreduce(&mut sizes, Sum)?;
        (0..ranks)
            .try_for_each(|to| rank.put_slice(landing.at(to, offsets[to]), &keys[cut(to)..cut(to + 1)]))?;
        rank.complete()?;
        team.barrier()?;
        let mut own = vec![0; sizes[me]];
        rank.read_slice(landing.at(me, 0), &mut own)?;
        own.sort();
        let bounds = (if me == 0 { 0 } else { samples[me * SAMPLES] })
            ..=samples.get((me + 1) * SAMPLES).copied().unwrap_or(u64::MAX);
        let lost = team.allreduce_one(own.iter().fold(checksum, |sum, &key| sum.wrapping_sub(key)), Sum)?;
        verified &=
            lost == 0 && [own.first(), own.last()].into_iter().flatten().all(|key| bounds.contains(key));
    }
    let mean_ns = start.elapsed().as_nanos() as f64 / case.count as f64;
    Ok(Outcome::new(verified, Vec::from_iter((me == 0).then_some((Metric::MeanNs, mean_ns)))))
}
