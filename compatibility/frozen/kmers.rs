//! A distributed hash table with keys of varying length: counts every substring of 4 to 12 letters in some reads.
//!
//! The optional argument is the number of reads.

use amlink_am::Result;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

fn hash(value: impl std::hash::Hash) -> usize {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value) as usize
}

/// 60 letters from somewhere in a genome.
fn read(number: usize) -> String {
    (0..60).map(|i| ['A', 'C', 'G', 'T'][hash(hash(number) % 20_000 + i) % 4]).collect()
}

fn kmers(read: &str) -> impl Iterator<Item = &str> {
    [4, 7, 12].into_iter().flat_map(move |k| (k..=read.len()).map(move |end| &read[end - k..end]))
}

fn count(table: &mut HashMap<String, u64>, kmer: &str) {
    match table.get_mut(kmer) {
        Some(count) => *count += 1,
        None => drop(table.insert(kmer.into(), 1)),
    }
}

fn top_ten(entries: impl IntoIterator<Item = (String, u64)>) -> Vec<(String, u64)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    entries.truncate(10);
    entries
}

fn main() -> Result<()> {
    let reads = std::env::args().nth(1).map_or(5000, |text| text.parse().expect("a number of reads"));
    let mut expected = HashMap::new();
    (0..reads).for_each(|number| kmers(&read(number)).for_each(|kmer| count(&mut expected, kmer)));

    amlink_am::run(|rank| {
        let table = rank.state(HashMap::new())?;
        let insert = rank.slice_handler(table, |table, (), kmer: &str, _| count(table, kmer))?;
        let look_up =
            rank.slice_handler(table, |table, (), kmer: &str, _| table.get(kmer).copied().unwrap_or(0))?;
        let owner = |kmer: &str| hash(kmer) % rank.ranks();

        for number in (rank.id()..reads).step_by(rank.ranks()) {
            kmers(&read(number)).try_for_each(|kmer| rank.send_slice(insert, owner(kmer), (), kmer))?;
        }
        rank.quiesce()?;

        let sample = read(rank.id());
        let calls = kmers(&sample)
            .map(|kmer| rank.call_slice(look_up, owner(kmer), (), kmer))
            .collect::<Result<Vec<_>>>()?;
        for (kmer, call) in kmers(&sample).zip(calls) {
            assert_eq!(call.wait()?, expected.get(kmer).copied().unwrap_or(0), "{kmer}");
        }
        rank.barrier()?;

        let merge = |a: Vec<_>, b: Vec<_>| top_ten(a.into_iter().chain(b));
        if let Some(top) = rank.world().reduce_values(0, &top_ten(rank.take(table)?), merge)? {
            assert_eq!(top, top_ten(expected.clone()));
            println!("The commonest of {} k-mers, verified: {top:?}", expected.len());
        }
        Ok(())
    })
    .map(drop)
}
