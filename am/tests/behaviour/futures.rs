use crate::suite::{next, refused, suite};
use amlink_am::{AtomicOp, Error, ErrorKind, Reply, Result, Serde, Sum};
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

#[test]
fn calls_gets_atomics_and_collectives_are_one_kind_of_completion() {
    suite(3).both_routes().passes(|rank| {
        let (words, to) = (rank.segment::<u32>(3)?, next(rank));
        let double = rank.handler((), |(), x: u64, _| 2 * x)?;
        rank.with_part(&words, |part| part.copy_from_slice(&[5, 6, 7]))?;
        let mut tasks = rank.tasks();
        tasks.extend([
            rank.call(double, to, 21)?.into_future(),
            rank.get(words.at(to, 0))?.map(u64::from),
            rank.get_slice(words.at(to, 0), vec![0; 1])?.map(|items| items.len() as u64).map(|len| len + 100),
            rank.start_fetch_update(words.at(to, 1), AtomicOp::Add, 10)?.map(u64::from),
            rank.start_compare_swap(words.at(to, 2), 7, 8)?.map(u64::from),
            rank.world().start_allreduce(vec![4], Sum)?.map(|sums| sums[0]),
        ]);
        assert_eq!((tasks.len(), tasks.wait_all()?), (6, vec![42, 5, 101, 6, 7, 12]));
        assert!(tasks.is_empty() && tasks.wait_any()?.is_none());
        rank.with_part(&words, |part| assert_eq!(part, [5, 16, 8]))
    });
}

#[test]
fn thousands_of_tasks_follow_chains_of_look_ups() {
    suite(3).tiny_rings().passes(|rank| {
        let step = rank.handler((), |(), x: u64, _| {
            Serde((x > 1).then(|| if x.is_multiple_of(2) { x / 2 } else { x - 1 }))
        })?;
        let mut tasks = rank.tasks();
        for start in 1..2000u64 {
            tasks.spawn(async move {
                let (mut at, mut steps) = (start, 0);
                while let Serde(Some(further)) = rank.call(step, at as usize % 3, at)?.await? {
                    (at, steps) = (further, steps + 1);
                }
                Ok(steps)
            });
        }
        assert!(tasks.wait_all()?.into_iter().eq((1..2000u64).map(|x| x.ilog2() + x.count_ones() - 1)));
        Ok(())
    });
}

#[test]
fn a_task_that_waits_is_not_polled_and_any_gives_the_one_that_ends() {
    suite(2).passes(|rank| {
        let held = rank.state(Vec::<Reply<u64>>::new())?;
        let hold = rank.handler(held, |held, (), cx| cx.defer(|reply, _| held.push(reply)))?;
        let release =
            rank.handler(held, |held, (), cx| held.drain(..).for_each(|reply| cx.reply(reply, 0)))?;
        let (echo, polls) = (rank.handler((), |(), x: u64, _| x)?, &Cell::new(0));
        let mut tasks = rank.tasks();
        for _ in 0..1000 {
            let mut call = rank.call(hold, next(rank), ())?.into_future();
            tasks.spawn(poll_fn(move |cx| (polls.update(|polls| polls + 1), pin!(&mut call).poll(cx)).1));
        }
        for x in 0..50 {
            let number = tasks.spawn(rank.call(echo, next(rank), x)?);
            assert_eq!(tasks.wait_any()?, Some((number, x)));
        }
        assert_eq!(polls.get(), 1000);
        rank.send(release, next(rank), ())?;
        assert_eq!((tasks.wait_all()?, polls.get()), (vec![0; 1000], 2000));
        Ok(())
    });
}

#[test]
fn a_task_that_keeps_yielding_starves_nothing_and_one_that_fails_loses_no_other_result() {
    suite(2).passes(|rank| {
        let (echo, has_ended) = (rank.handler((), |(), x: u64, _| x)?, Cell::new(false));
        let mut tasks = rank.tasks();
        tasks.spawn(async { Ok(1) });
        tasks.spawn(poll_fn(|cx| {
            cx.waker().wake_by_ref();
            if has_ended.get() { Poll::Ready(Ok(2)) } else { Poll::Pending }
        }));
        tasks.spawn(async { Err(Error::other("a task's own error")) });
        tasks.spawn(async { rank.call(echo, next(rank), 3)?.await.inspect(|_| has_ended.set(true)) });
        refused(tasks.wait_all(), ErrorKind::Other, "a task's own error");
        assert_eq!(tasks.wait_all()?, [1, 2, 3]);
        refused(
            rank.with((), |()| rank.block_on(async { Ok(()) }))?,
            ErrorKind::WouldWait,
            "waiting for a future is not allowed",
        );
        Ok(())
    });
}

#[test]
fn another_executor_can_run_a_ranks_futures_and_another_thread_can_wake_ours() {
    suite(2).passes(|rank| {
        let echo = rank.handler((), |(), x: u64, _| x)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        assert_eq!(runtime.block_on(rank.call(echo, next(rank), 5)?.into_future())?, 5);
        let handle = rank.thread_handle();
        let task = runtime.spawn(async move { handle.call(echo, 0, 6)?.await });
        assert_eq!(rank.block_on(async { task.await.unwrap() })?, 6);
        let mut dropped = rank.call(echo, next(rank), 7)?.into_future();
        let _ = pin!(&mut dropped).poll(&mut Context::from_waker(Waker::noop()));
        drop(dropped);
        assert_eq!(rank.call(echo, next(rank), 8)?.map(|x| x + 1).wait()?, 9);
        Ok(())
    });
}

#[test]
fn a_handlers_error_reaches_its_caller_by_every_way_of_calling() {
    suite(2).passes(|rank| {
        // The first error has a payload of eight bytes, as an answer of one word has.
        let check =
            rank.try_handler(
                (),
                |(), x: u64, _| if x == 0 { Err(Error::new(ErrorKind::Limit, "no zero")) } else { Ok(x) },
            )?;
        let parse =
            rank.try_slice_handler((), |(), (), text: &str, _| text.parse::<u32>().map_err(Error::other))?;
        let relay = rank.handler((), move |(), x: u64, cx| {
            cx.defer(|reply, cx| {
                cx.call_then(check, 0, x, (), |(), result, cx| match result {
                    Ok(x) => cx.reply(reply, x),
                    Err(error) => cx.reply_error(reply, error),
                })
            })
        })?;
        for handler in [check, relay] {
            refused(rank.call(handler, next(rank), 0)?.wait(), ErrorKind::Limit, "no zero");
            refused(rank.block_on(rank.call(handler, next(rank), 0)?), ErrorKind::Limit, "no zero");
            refused(rank.thread_handle().call(handler, next(rank), 0)?.wait(), ErrorKind::Limit, "no zero");
            assert_eq!(rank.call(handler, next(rank), 3)?.wait()?, 3);
        }
        refused(rank.call_slice(parse, 0, (), "x")?.wait(), ErrorKind::Other, "invalid digit");
        assert_eq!(rank.call_slice(parse, 0, (), "12")?.wait()?, 12);
        Ok(())
    });
    suite(2).fails(&[concat!("cannot run the handler from ", file!()), "nobody hears this"], |rank| {
        rank.send(
            rank.try_handler((), |(), (): (), _| Err::<(), _>(Error::other("nobody hears this")))?,
            0,
            (),
        )
    });
}

#[test]
fn quiescence_waits_for_continuations_which_get_their_states_and_dropped_replies() {
    suite(3).tiny_rings().passes(|rank| {
        let totals = rank.state([0u64; 2])?;
        let sum = rank.slice_handler((), |(), (), items: &[u64], _| items.iter().sum::<u64>())?;
        let ignore = rank.handler((), |(), (): (), cx| cx.defer(|_: Reply<u8>, _| ()))?;
        let begin = rank.handler((), move |(), len: u64, cx| {
            let to = (cx.id() + 1) % cx.ranks();
            cx.call_slice_then(
                sum,
                to,
                (),
                &Vec::from_iter(0..len)[..],
                totals,
                move |[total, _], sum, cx| {
                    assert_eq!(cx.sender(), to);
                    *total += sum.unwrap();
                    cx.call_then(ignore, to, (), totals, |[_, dropped], result: Result<u8>, _| {
                        *dropped += u64::from(result.unwrap_err().kind() == ErrorKind::NoReply)
                    });
                },
            );
        })?;
        (0..300).try_for_each(|len| rank.send(begin, next(rank), len))?;
        let expected = (0..300u64).map(|len| (0..len).sum::<u64>()).sum();
        assert_eq!(rank.quiesce_with(totals, |totals| *totals)?, [expected, 300]);
        Ok(())
    });
}
