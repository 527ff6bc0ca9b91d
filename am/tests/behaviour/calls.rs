use crate::suite::{next, refused, suite};
use amlink_am::{ErrorKind, Items, Reply, Result};
use std::time::Duration;

#[test]
fn many_outstanding_calls_get_their_own_replies_in_any_order() {
    suite(3).tiny_rings().passes(|rank| {
        let square = rank.handler((), |(), x: u64, cx| x * x + cx.id() as u64)?;
        let calls = (0..3000).map(|x| rank.call(square, x as usize % 3, x)).collect::<Result<Vec<_>>>()?;
        for (x, call) in calls.into_iter().enumerate().rev() {
            assert_eq!(call.wait()? as usize, x * x + x % 3);
        }
        Ok(())
    });
}

#[test]
fn dropped_and_forgotten_calls_do_not_disturb_later_ones() {
    suite(2).passes(|rank| {
        let echo = rank.handler((), |(), x: u64, _| x)?;
        std::mem::forget(rank.call(echo, next(rank), 0)?);
        for x in 0..1000 {
            drop(rank.call(echo, next(rank), !x)?);
            assert_eq!(rank.call(echo, next(rank), x)?.wait()?, x);
        }
        Ok(())
    });
}

#[test]
fn a_long_reply_arrives_whole_even_if_it_is_larger_than_the_overflow() {
    suite(2).with(|job| job.overflow_bytes(64 << 10)).passes(|rank| {
        let count = rank.handler((), |(), n: u32, _| Items((0..n).collect()))?;
        assert!(rank.call(count, next(rank), 1_000_001)?.wait()?.0.into_iter().eq(0..1_000_001));
        Ok(())
    });
}

#[test]
fn a_held_reply_delays_no_quiescence_and_can_be_answered_or_dropped() {
    suite(2).passes(|rank| {
        let held = rank.state(Vec::<Reply<u32>>::new())?;
        let hold = rank.handler(held, |held, (), cx| cx.defer(|reply, _| held.push(reply)))?;
        let release = rank.handler(held, |held, x: u32, cx| cx.reply(held.remove(0), x))?;
        let [first, second, third] = [(); 3].map(|()| rank.call(hold, next(rank), ()).unwrap());
        rank.quiesce()?;
        assert!(!first.test()? && !first.wait_timeout(Duration::from_millis(3))?);
        rank.barrier()?;
        rank.send(release, next(rank), 1)?;
        assert!(first.wait_timeout(Duration::MAX)? && first.test()?);
        rank.barrier()?;
        let mut rest = rank.take(held)?;
        rank.reply(rest.remove(0), 2)?;
        drop(rest);
        assert_eq!((first.wait()?, second.wait()?), (1, 2));
        refused(third.wait(), ErrorKind::NoReply, "dropped its reply");
        Ok(())
    });
}

#[test]
fn a_call_gets_one_reply_however_often_its_handler_delivers() {
    use amlink_am::Outcome;
    suite(2).passes(|rank| {
        let twice = rank.handler((), |(), x: u64, cx| {
            x.deliver(cx);
            x + 100
        })?;
        (0..3).try_for_each(|x| {
            assert_eq!(rank.call(twice, 1 - rank.id(), x)?.wait()?, x);
            rank.quiesce()
        })
    });
}
