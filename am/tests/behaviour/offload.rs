//! With offload, a rank that makes no call still does its part, however its peers wait for it.

use crate::suite::suite;
use amlink_am::{AtomicOp, Handler, Rank, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Rank 0 runs `body`, while every other rank computes until that is over.
fn while_others_compute(rank: &Rank, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let done = Arc::new(AtomicBool::new(false));
    let flag = done.clone();
    let stop = rank.handler((), move |(), (), _| flag.store(true, Relaxed))?;
    if rank.id() == 0 {
        body()?;
        return (1..rank.ranks()).try_for_each(|peer| rank.call(stop, peer, ())?.wait());
    }
    while !done.load(Relaxed) {}
    Ok(())
}

#[test]
fn a_rank_that_makes_no_call_answers_calls_and_atomics() {
    suite(2).offloaded().both_routes().passes(|rank| {
        let word = rank.segment::<u64>(1)?;
        let add = |i| rank.fetch_update(word.at(1, 0), AtomicOp::Add, 1).map(|old| assert_eq!(old, i));
        while_others_compute(rank, || (0..50).try_for_each(add))
    });
}

#[test]
fn a_rank_that_makes_no_call_answers_a_loop_of_polls() {
    suite(2).offloaded().passes(|rank| {
        let double = rank.handler((), |(), x: u64, _| 2 * x)?;
        while_others_compute(rank, || {
            (0..20).try_for_each(|x| {
                let call = rank.call(double, 1, x)?;
                while !call.test()? {}
                call.wait().map(|answer| assert_eq!(answer, 2 * x))
            })
        })
    });
}

#[test]
fn a_rank_that_makes_no_call_takes_in_a_flood_from_a_rank_and_from_its_threads() {
    suite(2).offloaded().tiny_rings().passes(|rank| {
        let count = rank.state(0u64)?;
        let add = rank.handler(count, |count, (), _| *count += 1)?;
        while_others_compute(rank, || {
            let handle = rank.thread_handle();
            let thread = std::thread::spawn(move || (0..2000).try_for_each(|_| handle.send(add, 1, ())));
            (0..2000).try_for_each(|_| rank.send(add, 1, ()))?;
            thread.join().unwrap()
        })?;
        assert_eq!(rank.quiesce_with(count, |count| *count)?, 4000 * rank.id() as u64);
        Ok(())
    });
}

#[test]
fn a_message_is_forwarded_through_ranks_that_make_no_call() {
    suite(6).offloaded().passes(|rank| {
        let (back, forward) = (rank.state(Vec::new())?, rank.declare::<Handler<u64>>()?);
        rank.define(forward, back, move |back, hops: u64, cx| match cx.id() {
            0 => back.push(hops),
            id => cx.send(forward, (id + 1) % cx.ranks(), hops + 1),
        })?;
        while_others_compute(rank, || {
            for round in 1..=5 {
                rank.send(forward, 1, 0)?;
                rank.wait_until(back, |back| back.len() == round)?;
            }
            rank.with(back, |back| assert_eq!(*back, [5; 5]))
        })
    });
}

#[test]
fn a_rank_that_makes_no_call_runs_a_message_that_nobody_waits_for() {
    suite(2).offloaded().passes(|rank| {
        let arrived = Arc::new(AtomicBool::new(false));
        let flag = arrived.clone();
        let note = rank.handler((), move |(), (), _| flag.store(true, Relaxed))?;
        rank.send(note, 1 - rank.id(), ())?;
        while !arrived.load(Relaxed) {}
        Ok(())
    });
}
