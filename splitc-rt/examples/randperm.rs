//! A random permutation by throwing darts, with batched atomics.
//!
//! Each number claims a random place of a table twice as long by compare-and-swap. Those that miss are thrown again.

use std::time::Instant;

use clap::Parser;
use splitc_rt::{Layout, Result, Sum};

/// Shuffles the numbers from 1 on, and checks that each is there once.
#[derive(Parser)]
struct Args {
    /// Numbers in all
    #[arg(long, default_value_t = 200_000)]
    numbers: usize,
}

fn main() -> Result<()> {
    let Args { numbers } = Args::parse();
    splitc_rt::run(|sc| {
        let (table, start) = (sc.spread::<u64>(numbers.saturating_mul(2), Layout::Blocked)?, Instant::now());
        let mut random = fastrand::Rng::with_seed(sc.id() as u64);
        let mut darts = Vec::from_iter((1..=numbers as u64).skip(sc.id()).step_by(sc.ranks()));
        while !darts.is_empty() {
            let places = Vec::from_iter(darts.iter().map(|_| random.usize(..table.len())));
            let mut found =
                sc.compare_swap_indexed(table, &places, &vec![0; darts.len()], &darts)?.into_iter();
            darts.retain(|_| found.next() != Some(0));
        }
        let shuffled: Vec<u64> =
            sc.with_local(table, |part| part.iter().copied().filter(|&number| number != 0).collect())?;
        let elapsed = start.elapsed();

        let seen = sc.spread::<u64>(numbers, Layout::Blocked)?;
        let indices = Vec::from_iter(shuffled.iter().map(|&number| number as usize - 1));
        let before =
            sc.fetch_update_indexed(seen, &indices, splitc_rt::AtomicOp::Add, &vec![1; indices.len()])?;
        assert!(before.iter().all(|&count| count == 0));
        assert_eq!(sc.reduce_to_all(shuffled.len(), Sum)?, numbers);
        if sc.id() == 0 {
            println!("{numbers} numbers on {} ranks in {elapsed:.1?}, verified", sc.ranks());
        }
        Ok(())
    })
    .map(drop)
}
