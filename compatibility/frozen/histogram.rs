//! A histogram by remote atomic adds.

use clap::Parser;
use splitc_rt::{AtomicOp, Layout, Result};
use std::time::Instant;

/// Counts random keys in a spread table, and checks the counts against a sequential run.
#[derive(Parser)]
struct Args {
    /// Keys in all
    #[arg(long, default_value_t = 4_000_000)]
    keys: usize,
    /// Bins in all
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    bins: u32,
}

fn main() -> Result<()> {
    let Args { keys, bins } = Args::parse();
    let bin =
        |key: usize| (((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).pow(2) >> 32) * bins as usize) >> 32;
    let mut expected = vec![0u64; bins as usize];
    (0..keys).for_each(|key| expected[bin(key)] += 1);

    splitc_rt::run(|sc| {
        let table = sc.spread::<u64>(bins as usize, Layout::Cyclic)?;
        let start = Instant::now();
        for key in (sc.id()..keys).step_by(sc.ranks()) {
            sc.update(table.at(bin(key)), AtomicOp::Add, 1)?;
        }
        sc.sync()?;
        sc.barrier()?;
        let rate = keys as f64 / start.elapsed().as_secs_f64();
        sc.with_local(table, |counts| {
            assert!(table.mine().zip(counts).all(|(bin, count)| *count == expected[bin]))
        })?;
        if sc.id() == 0 {
            println!("{keys} keys on {} ranks: {:.1} million a second, verified", sc.ranks(), rate / 1e6);
        }
        Ok(())
    })
    .map(drop)
}
