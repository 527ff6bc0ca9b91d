use crate::suite::{next, refused, suite};
use amlink_am::{ErrorKind, Handler, Job};
use std::sync::Arc;

#[test]
fn handlers_share_states_and_use_several_which_can_be_taken_back() {
    suite(2).passes(|rank| {
        let (log, total, table) = (rank.state(Vec::new())?, rank.state(0u32)?, Arc::new([10u32, 20]));
        let both = rank.handler((log, total), move |(log, total), i: usize, _| {
            log.push(i);
            *total += table[i];
        })?;
        let double = rank.handler(total, |total, (), _| *total *= 2)?;
        rank.send(both, next(rank), 1)?;
        rank.send(double, next(rank), ())?;
        rank.wait_until((log, total), |(_, total)| *total == 40)?;
        assert_eq!(rank.take(log)?, [1]);
        refused(rank.with(log, |_| ()), ErrorKind::Stale, "taken back");
        refused(rank.with((total, total), |_| ()), ErrorKind::Stale, "named twice");
        Ok(())
    });
}

#[test]
fn whatever_could_wait_is_an_error_while_state_is_borrowed() {
    suite(2).both_routes().passes(|rank| {
        let (state, words) = (rank.state(0u8)?, rank.segment::<u8>(1)?);
        let echo = rank.handler((), |(), x: u8, _| x)?;
        let kept = rank.with(state, |_| {
            let waits = [
                rank.barrier(),
                rank.quiesce(),
                rank.poll().map(drop),
                rank.with(state, |_| ()),
                rank.wait_until(state, |_| true),
                rank.idle(state, |_| true).map(drop),
                rank.call(echo, 0, 1).and_then(|call| call.wait()).map(drop),
                rank.read(words.at(next(rank), 0)).map(drop),
                rank.counts().map(drop),
            ];
            waits.into_iter().for_each(|wait| refused(wait, ErrorKind::WouldWait, "borrowed"));
            rank.call(echo, next(rank), 9)
        })??;
        assert_eq!(kept.wait()?, 9);
        Ok(())
    });
}

#[test]
fn a_handler_can_be_registered_and_dropped_in_mid_job() {
    suite(3).passes(|rank| {
        let (count, token) = (rank.state(0)?, Arc::new(()));
        for round in 1..=3 {
            let held = token.clone();
            let bump = rank.handler(count, move |count, (), _| *count += Arc::strong_count(&held) - 1)?;
            rank.send(bump, next(rank), ())?;
            rank.drop_handler(bump)?;
            assert_eq!((Arc::strong_count(&token), rank.with(count, |count| *count)?), (1, round));
        }
        Ok(())
    });
}

#[test]
fn a_message_for_a_handler_or_state_that_is_gone_fails_the_job() {
    suite(1).fails(&[concat!("cannot run the handler from ", file!()), "for rank 0", "dropped"], |rank| {
        let gone = rank.handler((), |(), (), _| ())?;
        rank.drop_handler(gone)?;
        rank.send(gone, 0, ())
    });
    suite(1).fails(&["cannot run the handler from", "taken back"], |rank| {
        let state = rank.state(0)?;
        let touch = rank.handler(state, |_, (), _| ())?;
        rank.take(state)?;
        rank.send(touch, 0, ())
    });
}

#[test]
fn handles_of_another_job_are_refused() {
    let make = |rank: &amlink_am::Rank| {
        amlink_am::Result::<(Handler<u8>, _, _)>::Ok((
            rank.handler((), |(), _, _| ())?,
            rank.state(0)?,
            rank.segment::<u8>(1)?,
        ))
    };
    let (handler, state, segment) = Job::threads(1).timeout(crate::suite::WATCHDOG).run(make).unwrap()[0];
    suite(1).threads().passes(|rank| {
        make(rank)?;
        for result in [rank.send(handler, 0, 1), rank.with(state, |_| ()), rank.free(segment)] {
            refused(result, ErrorKind::Stale, "another rank or job");
        }
        Ok(())
    });
}

#[test]
fn a_state_that_was_taken_is_not_confused_with_the_next_in_its_place() {
    suite(1).threads().passes(|rank| {
        let old = rank.state(1u8)?;
        rank.take(old)?;
        let new = rank.state(2u8)?;
        refused(rank.with(old, |_| ()), ErrorKind::Stale, "taken back");
        refused(rank.with((old, new), |_| ()), ErrorKind::Stale, "taken back");
        refused(rank.take(old), ErrorKind::Stale, "taken back");
        assert!(old != new && rank.take(new)? == 2);
        Ok(())
    });
}
