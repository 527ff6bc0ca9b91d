//! Aligns reads to a genome, in two regions that `amlink compare` times apart. The first only sends, and the second makes a
//! call between long computations.
//!
//! The optional argument is the number of reads.

use amlink_am::{Result, Sum};
use std::collections::HashMap;

const GENOME: usize = 500_000;
/// The letters at the start of a read that find its place. They fill a `u64`.
const SEED: usize = 32;
const LONGEST_READ: usize = 900;

fn mix(x: u64) -> u64 {
    (0..3).fold(x, |x, _| (x ^ x >> 31).wrapping_add(1).wrapping_mul(0xbf58_476d_1ce4_e5b9)) >> 16
}

fn seed(letters: &[u8]) -> u64 {
    letters[..SEED].iter().fold(0, |bits, &letter| bits << 2 | u64::from(letter))
}

/// A piece of the genome with its last letter changed.
fn read(genome: &[u8], number: usize) -> Vec<u8> {
    let start = mix(!number as u64) as usize % (GENOME - LONGEST_READ);
    let mut read = genome[start..][..100 + start % (LONGEST_READ - 100)].to_vec();
    read.last_mut().into_iter().for_each(|letter| *letter ^= 1);
    read
}

fn edit_distance(a: &[u8], b: &[u8]) -> usize {
    let mut row = Vec::from_iter(0..=b.len());
    for (i, x) in a.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, y) in b.iter().enumerate() {
            let best = (diagonal + usize::from(x != y)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[b.len()]
}

fn main() -> Result<()> {
    let reads = std::env::args().nth(1).map_or(100, |text| text.parse().expect("a number of reads"));
    let genome = Vec::from_iter((0..GENOME as u64).map(|i| mix(i) as u8 % 4));

    amlink_am::run(|rank| {
        let index = rank.state(HashMap::<u64, u64>::new())?;
        let insert = rank.handler(index, |index, [seed, at]: [u64; 2], _| _ = index.insert(seed, at))?;
        let look_up = rank.handler(index, |index, seed: u64, _| index[&seed])?;
        let owner = |seed: u64| mix(seed) as usize % rank.ranks();

        let region = rank.region("index")?;
        for at in (rank.id()..GENOME - SEED).step_by(rank.ranks()) {
            let seed = seed(&genome[at..]);
            rank.send(insert, owner(seed), [seed, at as u64])?;
        }
        rank.quiesce()?;
        drop(region);

        let region = rank.region("align")?;
        let mut edits = 0;
        for read in (rank.id()..reads).step_by(rank.ranks()).map(|number| read(&genome, number)) {
            let at = rank.call(look_up, owner(seed(&read)), seed(&read))?.wait()?;
            edits += edit_distance(&read, &genome[at as usize..][..read.len()]);
        }
        assert_eq!(rank.world().allreduce_one(edits, Sum)?, reads);
        drop(region);

        if rank.id() == 0 {
            println!("Aligned {reads} reads, verified");
        }
        Ok(())
    })
    .map(drop)
}
