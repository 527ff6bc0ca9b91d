use crate::suite::{next, suite};
use amlink_am::{Handler, Idle};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[test]
fn quiesce_with_shows_all_of_one_phase_and_nothing_of_the_next() {
    suite(4).tiny_rings().passes(|rank| {
        let (seen, tree) = (rank.state(0u32)?, rank.declare::<Handler<u32>>()?);
        rank.define(tree, seen, move |seen, depth, cx| {
            *seen += 1;
            (1..=2).filter(|_| depth > 0).for_each(|step| cx.send(tree, (cx.id() + step) % 4, depth - 1));
        })?;
        for phase in 0..150 {
            rank.send(tree, next(rank), phase % 6)?;
            assert_eq!(rank.quiesce_with(seen, std::mem::take)?, (2 << (phase % 6)) - 1);
        }
        Ok(())
    });
}

#[test]
fn the_end_of_the_job_waits_for_handlers_that_still_send() {
    let hops = Arc::new(AtomicU32::new(0));
    suite(3).threads().passes(|rank| {
        let (relay, hops) = (rank.declare::<Handler<u32>>()?, hops.clone());
        rank.define(relay, (), move |(), left, cx| {
            hops.fetch_add(1, Relaxed);
            (left > 1).then(|| cx.send(relay, (cx.id() + 1) % 3, left - 1));
        })?;
        rank.send(relay, 0, 1000)
    });
    assert_eq!(hops.load(Relaxed), 3 * 3 * 1000);
}

#[test]
fn idle_returns_work_until_there_is_none_anywhere_and_can_be_used_again() {
    suite(4).passes(|rank| {
        let tasks = rank.state(Vec::new())?;
        let give = rank.handler(tasks, |tasks, task: [u32; 2], _| tasks.push(task))?;
        for phase in 0..60 {
            let mut done = 0;
            rank.send(give, next(rank), [phase, phase % 7])?;
            while rank.idle(tasks, |tasks| !tasks.is_empty())? == Idle::Work {
                let [of, depth] = rank.with(tasks, |tasks| tasks.pop().unwrap())?;
                assert_eq!(of, phase);
                done += 1;
                for step in (1..=2).filter(|_| depth > 0) {
                    rank.send(give, (rank.id() + step) % 4, [phase, depth - 1])?;
                }
            }
            assert_eq!(done, (2 << (phase % 7)) - 1);
        }
        Ok(())
    });
}

#[test]
fn a_barrier_holds_every_rank_until_the_last_has_come() {
    suite(5).passes(|rank| {
        let rounds = rank.segment::<u64>(1)?;
        for round in 1..200 {
            rank.put(rounds.at(rank.id(), 0), round)?;
            rank.barrier()?;
            assert!(
                (0..5).all(|other| (round..=round + 1).contains(&rank.read(rounds.at(other, 0)).unwrap()))
            );
        }
        Ok(())
    });
}
