//! Sample sort: oversample, share the splitters, store each key in its bucket, and sort locally.

use clap::Parser;
use splitc_rt::{Layout, Max, Result, Sum};
use std::time::Instant;

/// Samples from each rank.
const SAMPLES: usize = 64;

/// Sorts random keys, and checks the order against a sequential sort.
#[derive(Parser)]
struct Args {
    /// Keys in all
    #[arg(long, default_value_t = 2_000_000)]
    keys: usize,
}

fn key(i: usize) -> u64 {
    let x = (i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (x ^ x >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

fn main() -> Result<()> {
    let Args { keys } = Args::parse();
    let mut expected: Vec<u64> = (0..keys).map(key).collect();
    expected.sort_unstable();

    splitc_rt::run(|sc| {
        let (ranks, mine) = (sc.ranks(), (sc.id()..keys).step_by(sc.ranks()).map(key).collect::<Vec<_>>());
        sc.barrier()?;
        let start = Instant::now();

        let mut samples = vec![0; SAMPLES * ranks];
        let own: Vec<u64> =
            (0..SAMPLES).map(|i| mine.get(i * mine.len() / SAMPLES).copied().unwrap_or(0)).collect();
        sc.world().allgather(&own, &mut samples)?;
        samples.sort_unstable();
        let splitters: Vec<u64> = samples.into_iter().step_by(SAMPLES).skip(1).collect();
        let mut buckets = vec![Vec::new(); ranks];
        mine.iter()
            .for_each(|&key| buckets[splitters.partition_point(|&splitter| splitter <= key)].push(key));

        // In each bucket, this rank's keys follow those of the ranks before it.
        let (mut sizes, mut offsets) = (buckets.iter().map(Vec::len).collect::<Vec<_>>(), vec![0; ranks]);
        sc.world().exscan(&sizes, &mut offsets, Sum)?;
        sc.world().allreduce(&mut sizes, Sum)?;
        let size = sizes[sc.id()];
        let sorted = sc.spread::<u64>(sc.reduce_to_all(size, Max)? * ranks, Layout::Blocked)?;
        for (to, bucket) in buckets.iter().enumerate() {
            sc.bulk_store(sorted.part(to) + offsets[to], bucket)?;
        }
        sc.store_sync(size * size_of::<u64>())?;
        sc.with_local(sorted, |part| part[..size].sort_unstable())?;
        let rate = keys as f64 / start.elapsed().as_secs_f64();

        let first = sc.exscan(size, Sum)?.unwrap_or(0);
        assert_eq!(sc.reduce_to_all(size, Sum)?, keys);
        sc.with_local(sorted, |part| assert!(part[..size] == expected[first..][..size], "a wrong order"))?;
        if sc.id() == 0 {
            println!("{keys} keys on {ranks} ranks: {:.1} million a second, verified", rate / 1e6);
        }
        Ok(())
    })
    .map(drop)
}
