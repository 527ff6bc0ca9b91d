//! What containers, futures and batched atomics cost, beside the same work written with plain handlers.
//!
//! The argument names a piece of work. Each has a twin whose name ends in `-by-hand`, which uses the containers' own hash function.
//! It prints a JSON object with the operations a second of the whole job.

use std::hash::{BuildHasher, Hash};
use std::time::Instant;

use amlink_am::{Error, Rank, Result, Serde};
use amlink_containers::{CountingSet, Map};
use fastrand::Rng;
use foldhash::{HashMap, quality::FixedState};
use splitc_rt::{Layout, SplitC};

const KEYS: usize = 100_000;
const OPERATIONS: usize = 4 << 20;
const AT_ONCE: usize = 1024;

/// The operations a second, if each rank's `work` does `each` of them.
fn rate(rank: &Rank, each: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    rank.quiesce()?;
    let start = Instant::now();
    work()?;
    rank.quiesce().map(|()| (each * rank.ranks()) as f64 / start.elapsed().as_secs_f64())
}

fn owner(rank: &Rank, key: &(impl Hash + ?Sized)) -> usize {
    ((u128::from(FixedState::default().hash_one(key)) * rank.ranks() as u128) >> 64) as usize
}

fn pick<'k, K>(rank: &Rank, keys: &'k [K]) -> impl Iterator<Item = &'k K> + use<'k, K> {
    let mut random = Rng::with_seed(rank.id() as u64);
    (0..OPERATIONS).map(move |_| &keys[random.usize(..keys.len())])
}

/// Words that are counted, or else inserted with a value.
fn words(rank: &Rank, has_values: bool, by_hand: bool) -> Result<f64> {
    let mut random = Rng::with_seed(0);
    let words = Vec::from_iter(
        (0..KEYS).map(|_| String::from_iter((0..random.usize(3..12)).map(|_| random.lowercase()))),
    );
    if has_values && by_hand {
        let map = rank.state(HashMap::<String, usize>::default())?;
        let insert = rank.slice_handler(map, |map, value: usize, word: &str, _| match map.get_mut(word) {
            Some(old) => *old = value,
            None => _ = map.insert(word.into(), value),
        })?;
        let send = |word: &String| rank.send_slice(insert, owner(rank, word), word.len(), word.as_str());
        return rate(rank, OPERATIONS, || pick(rank, &words).try_for_each(send));
    } else if has_values {
        let map = Map::<String, usize>::new(rank)?;
        return rate(rank, OPERATIONS, || {
            pick(rank, &words).try_for_each(|word| map.insert(word, &word.len()))
        });
    } else if !by_hand {
        let counts = CountingSet::<String>::new(rank)?;
        return rate(rank, OPERATIONS, || {
            pick(rank, &words).try_for_each(|word| counts.insert(word.as_str()))
        });
    }
    let counts = rank.state(HashMap::<String, u64>::default())?;
    let add = rank.slice_handler(counts, |counts, (), word: &str, _| match counts.get_mut(word) {
        Some(count) => *count += 1,
        None => _ = counts.insert(word.into(), 1),
    })?;
    rate(rank, OPERATIONS, || {
        pick(rank, &words).try_for_each(|word| rank.send_slice(add, owner(rank, word), (), word.as_str()))
    })
}

/// Inserts or look-ups of numbers of all magnitudes.
fn numbers(rank: &Rank, looks_up: bool, by_hand: bool) -> Result<f64> {
    let mut random = Rng::with_seed(0);
    let keys = Vec::from_iter((0..KEYS).map(|_| random.u64(..) >> random.u32(..48)));
    let asked = Vec::from_iter(pick(rank, &keys).take(if looks_up { OPERATIONS } else { 0 }).copied());
    if !by_hand {
        let map = Map::<u64, u64>::new(rank)?;
        let inserts =
            rate(rank, OPERATIONS, || pick(rank, &keys).try_for_each(|key| map.insert(key, &!key)))?;
        let round = |keys: &[u64]| {
            let answers = keys.iter().map(|key| map.get(key)).collect::<Result<Vec<_>>>()?;
            answers
                .into_iter()
                .zip(keys)
                .try_for_each(|(answer, key)| answer.wait().map(|value| assert_eq!(value, Some(!key))))
        };
        return if looks_up {
            rate(rank, OPERATIONS, || asked.chunks(AT_ONCE).try_for_each(round))
        } else {
            Ok(inserts)
        };
    }
    let map = rank.state(HashMap::<u64, u64>::default())?;
    let insert = rank.handler(map, |map, [key, value]: [u64; 2], _| _ = map.insert(key, value))?;
    let get = rank.handler(map, |map, key: u64, _| Serde(map.get(&key).copied()))?;
    let inserts = rate(rank, OPERATIONS, || {
        pick(rank, &keys).try_for_each(|&key| rank.send(insert, owner(rank, &key), [key, !key]))
    })?;
    let round = |keys: &[u64]| {
        let answers =
            keys.iter().map(|&key| rank.call(get, owner(rank, &key), key)).collect::<Result<Vec<_>>>()?;
        answers
            .into_iter()
            .zip(keys)
            .try_for_each(|(answer, key)| answer.wait().map(|value| assert_eq!(value.0, Some(!key))))
    };
    if looks_up { rate(rank, OPERATIONS, || asked.chunks(AT_ONCE).try_for_each(round)) } else { Ok(inserts) }
}

/// Darts as in the example `randperm`. By hand, a handler throws a dart that misses on to another place.
fn randperm(rank: &Rank, by_hand: bool) -> Result<f64> {
    const EACH: usize = 1 << 20;
    let (mut random, len) = (Rng::with_seed(rank.id() as u64), 2 * EACH * rank.ranks());
    let mut darts = Vec::from_iter((1 + rank.id() * EACH..).take(EACH).map(|dart| dart as u64));
    if !by_hand {
        let sc = SplitC::attach(rank)?;
        let table = sc.spread::<u64>(len, Layout::Blocked)?;
        sc.with_local(table, |part| part.fill(0))?;
        return rate(rank, EACH, || {
            while !darts.is_empty() {
                let places = Vec::from_iter(darts.iter().map(|_| random.usize(..len)));
                let mut found =
                    sc.compare_swap_indexed(table, &places, &vec![0; darts.len()], &darts)?.into_iter();
                darts.retain(|_| found.next() != Some(0));
            }
            Ok(())
        });
    }
    let (table, throw) = (rank.state((vec![u64::MAX; 2 * EACH], random.fork()))?, rank.declare()?);
    rank.define(throw, table, move |(part, random), dart: u64, cx| {
        match &mut part[random.usize(..2 * EACH)] {
            place @ &mut u64::MAX => *place = dart,
            _ => cx.send(throw, random.usize(..cx.ranks()), dart),
        }
    })?;
    rate(rank, EACH, || {
        darts.iter().try_for_each(|&dart| rank.send(throw, random.usize(..rank.ranks()), dart))
    })
}

/// Rank 0 makes one call at a time. By hand, each is a blocking one.
fn awaited(rank: &Rank, by_hand: bool) -> Result<f64> {
    const CALLS: u64 = 300_000;
    let (echo, calls) = (rank.handler((), |(), x: u64, _| x)?, if rank.id() == 0 { 0..CALLS } else { 0..0 });
    let work = || match by_hand {
        true => calls.into_iter().try_for_each(|x| rank.call(echo, 1, x)?.wait().map(drop)),
        false => rank.block_on(async {
            for x in calls {
                rank.call(echo, 1, x)?.await?;
            }
            Ok(())
        }),
    };
    Ok(rate(rank, CALLS as usize, work)? / rank.ranks() as f64)
}

/// Every rank runs tokio tasks that each make one call at a time to the next rank.
fn tokio_tasks(rank: &Rank, tasks: usize) -> Result<f64> {
    let (echo, handle) = (rank.handler((), |(), x: u64, _| x)?, rank.thread_handle());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().map_err(Error::other)?;
    let calls = (OPERATIONS / 4 / tasks).min(20_000);
    let task = |_| {
        let handle = handle.clone();
        runtime.spawn(async move {
            for x in 0..calls as u64 {
                assert_eq!(handle.call(echo, (handle.id() + 1) % handle.ranks(), x)?.await?, x);
            }
            Ok(())
        })
    };
    let finish = |task: tokio::task::JoinHandle<Result<()>>| runtime.block_on(task).map_err(Error::other)?;
    rate(rank, calls * tasks, || Vec::from_iter((0..tasks).map(task)).into_iter().try_for_each(finish))
}

fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let (work, by_hand) = name.strip_suffix("-by-hand").map_or((&*name, false), |work| (work, true));
    let measure = |rank: &Rank| {
        let figure = match (work, work.strip_prefix("tokio-").and_then(|tasks| tasks.parse().ok())) {
            ("words" | "texts", _) => words(rank, work == "texts", by_hand),
            ("inserts" | "look-ups", _) => numbers(rank, work == "look-ups", by_hand),
            ("randperm", _) => randperm(rank, by_hand),
            ("awaited", _) => awaited(rank, by_hand),
            (_, Some(tasks @ 1..)) => tokio_tasks(rank, tasks),
            _ => panic!(
                "the work is words, texts, inserts, look-ups, randperm, awaited, or tokio- and a number of tasks"
            ),
        }?;
        (rank.id() == 0).then(|| println!("{{\"ops_per_s\": {figure}}}"));
        Ok(())
    };
    amlink_am::run(measure).map(drop)
}
