//! A word count that only sends. Each word goes to the rank that owns it.

use super::{Run, hash, pick, time_steps};
use crate::Case;
use amlink_am::{Rank, Result, Sum};
use std::collections::HashMap;

const WORDS_PER_STEP: u64 = 10_000;
const VOCABULARY: usize = 50_000;

/// The number of a rank's word. Low numbers are the most common.
fn word(rank: usize, place: u64) -> usize {
    pick(rank, place, 1 + pick(place, rank + 1, VOCABULARY))
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let counts = rank.state(HashMap::<String, u64>::new())?;
    let add = rank.slice_handler(counts, |counts, (), word: &str, _| match counts.get_mut(word) {
        Some(count) => *count += 1,
        None => drop(counts.insert(word.into(), 1)),
    })?;
    let mut sent = 0u64;
    let mean_step_ns = time_steps(rank, case, || {
        for number in (0..case.count * WORDS_PER_STEP).map(|place| word(rank.id(), place)) {
            rank.send_slice(add, number % rank.ranks(), (), &format!("word{number}")[..])?;
            sent = sent.wrapping_add(hash(number as u64));
        }
        rank.quiesce()
    })?;
    let missing = rank.take(counts)?.iter().fold(sent, |sum, (word, &count)| {
        sum.wrapping_sub(word["word".len()..].parse().map_or(0, hash).wrapping_mul(count))
    });
    Ok(Run { mean_step_ns, verified: rank.world().allreduce_one(missing, Sum)? == 0 })
}
