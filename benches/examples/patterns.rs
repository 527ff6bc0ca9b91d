//! Patterns of active messages and Split-C transfers, written with the public API alone, as a user's program would be.
//!
//! The argument names one. It prints a JSON object: the operations a second of the whole job, or a transfer's time over that of a
//! contiguous one.

use std::hint::black_box;
use std::time::Instant;

use amlink_am::{Rank, Result};
use splitc_rt::{Layout, SplitC};

/// The messages of the whole job.
const MESSAGES: u64 = 32 << 20;
const CALLS_AT_ONCE: usize = 1024;
const TRANSFER_BYTES: usize = 1 << 20;

/// The numbers of a generator that costs little beside a send.
fn random(rank: &Rank) -> impl Iterator<Item = u64> + use<> {
    let next =
        |x: &u64| Some(x.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(rank.id() as u64), next).skip(2)
}

fn below(limit: usize, random: u64) -> usize {
    (((random >> 32) * limit as u64) >> 32) as usize
}

/// The seconds from one barrier to another, with `work` between them.
fn seconds(rank: &Rank, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    rank.barrier()?;
    let start = Instant::now();
    work()?;
    rank.barrier().map(|()| start.elapsed().as_secs_f64())
}

fn many_to_one(rank: &Rank, pattern: &str) -> Result<f64> {
    let total = rank.state(0u64)?;
    let handlers = [
        rank.handler(total, |total, x: u64, _| *total += x)?,
        rank.handler(total, |total, x: u64, _| *total += x % 2)?,
        rank.handler(total, |total, x: u64, _| *total += x.max(1))?,
        rank.handler(total, |total, x: u64, _| *total += 2 - x)?,
    ];
    let with_slice = rank.slice_handler(total, |total, (): (), items: &[u64], _| *total += items[2])?;
    let each = MESSAGES / (rank.ranks() as u64 - 1);
    let all = each * (rank.ranks() as u64 - 1);
    let work = || match pattern {
        _ if rank.id() == 0 => rank.wait_until(total, |total| *total == all),
        "handlers" => {
            random(rank).take(each as usize).try_for_each(|x| rank.send(handlers[below(4, x)], 0, 1))
        }
        "slices" => (0..each).try_for_each(|i| rank.send_slice(with_slice, 0, (), black_box(&[i, i, 1][..]))),
        _ => (0..each).try_for_each(|_| rank.send(handlers[0], 0, 1)),
    };
    seconds(rank, work).map(|seconds| all as f64 / seconds)
}

fn sends(rank: &Rank) -> Result<f64> {
    let (total, each) = (rank.state(0u64)?, 4 * MESSAGES as usize / rank.ranks());
    let add = rank.handler(total, |total, x: u64, _| *total += x)?;
    let work = || {
        random(rank).take(each).try_for_each(|x| rank.send(add, below(rank.ranks(), x), 1))?;
        rank.quiesce()
    };
    seconds(rank, work).map(|seconds| (each * rank.ranks()) as f64 / seconds)
}

fn calls(rank: &Rank) -> Result<f64> {
    let (successor, rounds) =
        (rank.handler((), |(), x: u64, _| x ^ 1)?, MESSAGES as usize / rank.ranks() / CALLS_AT_ONCE);
    let (mut random, mut pending) = (random(rank), Vec::new());
    let mut round = || {
        for x in random.by_ref().take(CALLS_AT_ONCE) {
            pending.push((x, rank.call(successor, below(rank.ranks(), x), x)?));
        }
        pending.drain(..).try_for_each(|(x, reply)| reply.wait().map(|reply| assert_eq!(reply, x ^ 1)))
    };
    let seconds = seconds(rank, || (0..rounds).try_for_each(|_| round()))?;
    Ok((rounds * CALLS_AT_ONCE * rank.ranks()) as f64 / seconds)
}

/// Rank 0 moves every second element of rank 1's part, in runs of `WORDS`.
fn transfer<const WORDS: usize>(rank: &Rank, pattern: &str) -> Result<f64> {
    let (splitc, count) = (SplitC::attach(rank)?, TRANSFER_BYTES / (8 * WORDS));
    let array = splitc.spread::<[u64; WORDS]>(2 * count * rank.ranks(), Layout::Cyclic)?;
    let indices = Vec::from_iter(random(rank).take(count).map(|x| below(2 * count, x) * rank.ranks() + 1));
    let (part, mut items) = (array.part(1), vec![[1; WORDS]; count]);
    let mut time = |pattern: &str| {
        let mut once = || match pattern {
            "read" => splitc.bulk_read(part, &mut items),
            "strided-read" => splitc.read_strided(part, 2, &mut items),
            "indexed-read" => splitc.read_indexed(array, &indices).map(drop),
            "strided-put" => splitc.put_strided(part, 2, &items).and_then(|()| splitc.sync()),
            "indexed-put" => splitc.put_indexed(array, &indices, &items).and_then(|()| splitc.sync()),
            _ => splitc.bulk_write(part, &items),
        };
        seconds(rank, || (0..if rank.id() == 0 { 300 } else { 0 }).try_for_each(|_| once()))
    };
    let contiguous = if pattern.ends_with("read") { "read" } else { "put" };
    time(contiguous)?;
    Ok(time(pattern)? / time(contiguous)?)
}

fn main() -> Result<()> {
    let pattern = std::env::args().nth(1).unwrap_or_default();
    let measure = |rank: &Rank| {
        let (key, figure) = match pattern.as_str() {
            "one" | "handlers" | "slices" => ("ops_per_s", many_to_one(rank, &pattern)?),
            "sends" => ("ops_per_s", sends(rank)?),
            "calls" => ("ops_per_s", calls(rank)?),
            "strided-read" | "indexed-read" | "strided-put" | "indexed-put" => {
                ("ratio", transfer::<8>(rank, &pattern)?)
            }
            _ => panic!(
                "the patterns are one, handlers, slices, sends, calls, and strided- or indexed- with read or put"
            ),
        };
        (rank.id() == 0).then(|| println!("{{\"{key}\": {figure}}}"));
        Ok(())
    };
    amlink_am::run(measure).map(drop)
}
