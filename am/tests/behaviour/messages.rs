use crate::suite::{next, refused, suite};
use amlink_am::{ErrorKind, Handler, Items, Offload, Serde, TrySendError};
use std::collections::BTreeMap;
use std::sync::{Barrier, OnceLock};

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251 + len) as u8).collect()
}

#[test]
fn messages_of_every_threshold_size_run_once_whole_and_in_order_on_each_lane() {
    let edges = [1, 8, 56, 16_376, 65_536, 1 << 20]
        .into_iter()
        .flat_map(|edge: usize| edge.saturating_sub(9)..=edge + 1);
    let sizes: Vec<usize> = edges.flat_map(|size| [size, 3]).collect();
    for ring_bytes in [256, 64 << 10] {
        suite(2).with(move |job| job.ring_bytes(ring_bytes)).passes(|rank| {
            let seen = rank.state([vec![], vec![], vec![]])?;
            let note = rank.slice_handler(seen, |seen, lane: u8, bytes: &[u8], _| {
                assert!(bytes == pattern(bytes.len()));
                seen[usize::from(lane)].push(bytes.len());
            })?;
            for &size in &sizes {
                let bytes = &pattern(size)[..];
                rank.send_slice(note, next(rank), 0, bytes)?;
                rank.with((), |()| rank.send_slice(note, next(rank), 1, bytes))??;
                rank.thread_handle().send_slice(note, next(rank), 2, bytes)?;
            }
            rank.quiesce_with(seen, |seen| seen.iter().for_each(|lane| assert_eq!(*lane, sizes)))
        });
    }
}

#[test]
fn a_message_of_more_than_two_gibibytes_arrives_whole() {
    const WORDS: usize = (1 << 28) + 3;
    suite(2).threads().modes(&[Offload::Auto]).passes(|rank| {
        let check =
            rank.slice_handler((), |(), (), words: &[u64], _| [words.len() as u64, words.iter().sum()])?;
        if rank.id() == 0 {
            let mut words = vec![0u64; WORDS];
            (words[0], words[WORDS / 2], words[WORDS - 1]) = (1, 20, 300);
            assert_eq!(rank.call_slice(check, 1, (), &words[..])?.wait()?, [WORDS as u64, 321]);
        }
        Ok(())
    });
}

#[test]
fn strings_serde_values_and_over_aligned_items_travel() {
    #[derive(Clone, Copy, amlink_am::Pod, amlink_am::Zeroable)]
    #[repr(C, align(64))]
    struct Wide([u64; 8]);
    suite(2).passes(|rank| {
        let count = rank.slice_handler((), |(), (), text: &str, _| {
            Serde(BTreeMap::from([(text.to_owned(), text.len())]))
        })?;
        let flip = rank.handler((), |(), Serde(x): Serde<Option<String>>, _| Serde(x.ok_or(7u8)))?;
        let last =
            rank.slice_handler((), |(), (), wide: &[Wide], _| Items(wide.iter().map(|w| w.0[7]).collect()))?;
        assert_eq!(rank.call_slice(count, next(rank), (), "é")?.wait()?.0["é"], 2);
        assert_eq!(rank.call(flip, next(rank), Serde(None))?.wait()?.0, Err(7));
        assert_eq!(
            rank.call_slice(last, next(rank), (), &[Wide([1; 8]), Wide([2; 8])][..])?.wait()?.0,
            [1, 2]
        );
        Ok(())
    });
}

#[test]
fn handlers_name_each_other_in_a_cycle() {
    suite(3).passes(|rank| {
        let (hops, pong) = (rank.state(0u32)?, rank.declare::<Handler<u32>>()?);
        let ping =
            rank.handler((), move |(), left: u32, cx| cx.send(pong, (cx.id() + 1) % cx.ranks(), left))?;
        rank.define(pong, hops, move |hops, left, cx| {
            *hops += 1;
            if left > 1 {
                cx.send(ping, cx.id(), left - 1);
            }
        })?;
        rank.send(ping, rank.id(), 300)?;
        rank.quiesce_with(hops, |hops| assert_eq!(*hops, 300))
    });
}

#[test]
fn try_send_gives_the_message_back_when_the_way_is_full() {
    let (ready, refused_at) = (Barrier::new(2), OnceLock::new());
    suite(2).threads().tiny_rings().modes(&[Offload::Off]).passes(|rank| {
        let sum = rank.state(0u64)?;
        let add = rank.handler(sum, |sum, x: u64, _| *sum += x)?;
        assert!(matches!(rank.try_send(add, 9, 5), Err(TrySendError::Refused(5, _))));
        ready.wait();
        if rank.id() == 0 {
            let (x, refusal) = (1..).find_map(|x| Some((x, rank.try_send(add, 1, x).err()?))).unwrap();
            refused_at.set(x).unwrap();
            assert!(matches!(refusal, TrySendError::Full(back) if back == x));
            for x in x..=x + 1000 {
                while rank.try_send(add, 1, x).is_err() {
                    std::thread::yield_now();
                }
            }
        }
        // Rank 1 runs no handler until then, so the way fills.
        let last = refused_at.wait() + 1000;
        rank.quiesce_with(sum, |sum| assert_eq!(*sum, last * (last + 1) / 2 * rank.id() as u64))
    });
}

#[test]
fn other_threads_send_through_handles_until_the_rank_finishes() {
    suite(2).tiny_rings().passes(|rank| {
        let last = rank.state([0u32; 3])?;
        let note = rank.handler(last, |last, [thread, i]: [u32; 2], _| {
            assert_eq!(std::mem::replace(&mut last[thread as usize], i), i - 1);
        })?;
        let (handle, to) = (rank.thread_handle(), next(rank));
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let handle = handle.clone();
                scope.spawn(move || (1..=1000).for_each(|i| handle.send(note, to, [thread, i]).unwrap()));
            }
        });
        refused(rank.with((), |()| handle.send(note, 0, [0, 0]))?, ErrorKind::WouldWait, "thread handle");
        rank.quiesce_with(last, |last| assert_eq!(*last, [1000; 3]))
    });
}

#[test]
fn counts_cover_every_lane_and_can_be_reset() {
    suite(1).tiny_rings().modes(&[Offload::Off]).passes(|rank| {
        let sink = rank.handler((), |(), _: u32, _| ())?;
        rank.send(sink, 0, 1)?;
        rank.thread_handle().send(sink, 0, 1)?;
        rank.with((), |()| (0..100).try_for_each(|i| rank.send(sink, 0, i)))??;
        rank.quiesce()?;
        let counts = rank.reset_counts()?;
        assert_eq!((counts.messages, counts.bytes), (102, 408));
        assert!((80..100).contains(&counts.stalls), "{counts:?}");
        assert_eq!(rank.counts()?, Default::default());
        Ok(())
    });
}

#[test]
fn a_wrong_rank_is_refused_and_the_job_goes_on() {
    suite(2).passes(|rank| {
        let echo = rank.handler((), |(), x: u8, _| x)?;
        refused(rank.send(echo, 2, 0), ErrorKind::OutOfRange, "no rank 2: the job has 2");
        refused(rank.call(echo, usize::MAX, 0), ErrorKind::OutOfRange, &usize::MAX.to_string());
        assert_eq!(rank.call(echo, 0, 7)?.wait()?, 7);
        Ok(())
    });
}

#[test]
fn messages_and_calls_for_several_handlers_run_in_order_through_runs_of_every_length() {
    suite(2).passes(|rank| {
        let seen = rank.state(Vec::new())?;
        let word = rank.handler(seen, |seen, x: u64, _| seen.push(x))?;
        let half = rank.handler(seen, |seen, x: u32, _| (seen.push(x.into()), u64::from(x) + 1).1)?;
        let slice = rank.slice_handler(seen, |seen, x: u64, _: &[u8], _| seen.push(x))?;
        let (mut random, to, mut calls, mut sent) =
            (fastrand::Rng::with_seed(3), 1 - rank.id(), Vec::new(), 0);
        while sent < 30_000 {
            let (way, run) = (random.u8(..4), if random.u8(..8) == 0 { random.u64(1..40) } else { 1 });
            for x in sent..sent + run {
                match way {
                    0 => rank.send(word, to, x)?,
                    1 => rank.send(half, to, x as u32)?,
                    2 => calls.push((x, rank.call(half, to, x as u32)?)),
                    _ => rank.send_slice(
                        slice,
                        to,
                        x,
                        &vec![0; if x % 500 == 0 { 20_000 } else { x as usize % 50 }][..],
                    )?,
                }
            }
            sent += run;
        }
        calls.into_iter().try_for_each(|(x, call)| call.wait().map(|reply| assert_eq!(reply, x + 1)))?;
        assert!(rank.quiesce_with(seen, |seen| seen.iter().copied().eq(0..sent))?);
        Ok(())
    });
}
