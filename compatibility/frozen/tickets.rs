//! Ranks share out uneven tasks by drawing tickets from a counter in a window, and put each result at its owner.

use amlink_mpi::{Op, Result};
use clap::Parser;

/// Finds the longest Collatz chain in each block of a thousand numbers, and checks the results.
#[derive(Parser)]
struct Args {
    /// The number of blocks
    #[arg(long, default_value_t = 200)]
    blocks: u16,
}

fn longest_chain(block: usize) -> usize {
    let next = |&n: &usize| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    (1000 * block + 1..=1000 * block + 1000)
        .map(|start| std::iter::successors(Some(start), next).count())
        .max()
        .unwrap_or(0)
}

fn main() -> Result<()> {
    let blocks = usize::from(Args::parse().blocks);
    amlink_mpi::run(|world| {
        let (rank, ranks, mut done) = (world.rank(), world.size(), 0);
        let counter = world.allocate_window::<usize>(1)?;
        let results = world.create_window(vec![0; (rank..blocks).step_by(ranks).len()])?;
        counter.lock_all()?;
        results.fence()?;
        loop {
            let block = counter.at(0, 0).fetch_and_op(1, Op::Sum)?;
            if block >= blocks {
                break;
            }
            results.at(block % ranks, block / ranks).put(&longest_chain(block))?;
            done += 1;
        }
        counter.unlock_all()?;
        assert!(results.free()?.into_iter().eq((rank..blocks).step_by(ranks).map(longest_chain)));
        println!("rank {rank} did {done} of {blocks} blocks, verified");
        counter.free()
    })
    .map(drop)
}
