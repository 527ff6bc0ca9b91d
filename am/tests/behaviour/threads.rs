use crate::suite::{next, refused, suite};
use amlink_am::{AtomicOp, Error, ErrorKind, GlobalPtr, Offload, Reply, Result, ThreadFuture, TrySendError};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("worker").build().unwrap()
}

#[test]
fn tokio_tasks_call_while_no_rank_is_in_the_library_and_only_off_runs_handlers_on_them() {
    suite(3).tiny_rings().passes(|rank| {
        let may_use_workers = rank.offload() == Offload::Off;
        let square = rank.handler((), move |(), x: u64, _| {
            assert!(may_use_workers || std::thread::current().name() != Some("worker"));
            x * x
        })?;
        let runtime = tokio();
        let spawn = |task: u64| {
            let handle = rank.thread_handle();
            runtime.spawn(async move {
                for x in 10 * task..10 * task + 10 {
                    assert_eq!(handle.call(square, x as usize % 3, x)?.await?, x * x);
                }
                Ok(())
            })
        };
        Vec::from_iter((0..100).map(spawn)).into_iter().try_for_each(|task| runtime.block_on(task).unwrap())
    });
}

#[test]
fn a_threads_sends_tries_and_calls_keep_their_order_through_full_rings() {
    suite(2).tiny_rings().passes(|rank| {
        let counts = rank.state([0u64; 3])?;
        let count = |counts: &mut [u64; 3], [thread, place]: [u64; 2]| {
            assert_eq!(std::mem::replace(&mut counts[thread as usize], place + 1), place);
        };
        let short = rank.handler(counts, move |counts, name, _| count(counts, name))?;
        let long = rank.slice_handler(counts, move |counts, name: [u64; 2], items: &[u8], _| {
            assert!(items.len() == 3000 && items.iter().all(|&item| item == name[1] as u8));
            count(counts, name);
        })?;
        let (handle, to) = (&rank.thread_handle(), next(rank));
        let work = move |thread: u64| -> Result<()> {
            let mut calls = Vec::new();
            for place in 0..300 {
                let (name, items) = ([thread, place], &[place as u8; 3000][..]);
                match place % 10 {
                    0 => handle.send(short, to, name)?,
                    1 => handle.send_slice(long, to, name, items)?,
                    2 => while let Err(TrySendError::Full(_)) = handle.try_send(short, to, name) {},
                    3 | 4 => calls.push(handle.call_slice(long, to, name, items)?),
                    5 | 6 => calls.push(handle.call(short, to, name)?),
                    _ => drop(handle.call(short, to, name)?),
                }
            }
            calls.into_iter().try_for_each(ThreadFuture::wait)
        };
        std::thread::scope(|scope| {
            [0, 1, 2].map(|thread| scope.spawn(move || work(thread))).map(|thread| thread.join().unwrap())
        })
        .into_iter()
        .collect::<Result<()>>()?;
        assert_eq!(rank.quiesce_with(counts, |counts| *counts)?, [300; 3]);
        Ok(())
    });
}

#[test]
fn starting_calls_never_waits_for_a_rank_that_reads_nothing() {
    suite(1).tiny_rings().passes(|rank| {
        let (echo, handle) = (rank.handler((), |(), x: u64, _| x)?, rank.thread_handle());
        let start = || (0..5000).map(|x| handle.call(echo, 0, x)).collect::<Result<Vec<_>>>();
        let calls = rank.with((), |()| std::thread::scope(|scope| scope.spawn(start).join().unwrap()))??;
        rank.quiesce()?;
        calls.into_iter().zip(0..).try_for_each(|(call, x)| call.wait().map(|reply| assert_eq!(reply, x)))
    });
}

#[test]
fn threads_reach_remote_memory_and_hear_of_bad_pointers() {
    suite(2).both_routes().passes(|rank| {
        let (words, freed, counter) =
            (rank.segment::<u32>(100_000)?, rank.segment::<u8>(1)?, rank.segment::<f64>(1)?);
        rank.free(freed)?;
        let (handle, to, items) = (rank.thread_handle(), next(rank), Vec::from_iter(0..99_999));
        let task = async move {
            handle.put_slice(words.at(to, 1), &items)?.await?;
            handle.put(words.at(to, 0), 7)?.await?;
            assert_eq!(handle.get_slice(words.at(to, 1), items.len())?.await?, items);
            assert_eq!(handle.compare_swap(words.at(to, 0), 7, 9)?.await?, 7);
            assert_eq!(handle.fetch_update(words.at(to, 0), AtomicOp::BitXor, 1)?.await?, 9);
            assert_eq!(handle.get(words.at(to, 0))?.await?, 8);
            handle.fetch_update(counter.at(0, 0), AtomicOp::Add, 0.5)?.await?;
            refused(
                handle.get(words.at(to, 100_000))?.await,
                ErrorKind::OutOfRange,
                "element 100000 is outside",
            );
            refused(handle.put(freed.at(to, 0), 1)?.await, ErrorKind::Stale, "has been freed");
            refused(handle.get(GlobalPtr::<u8>::NULL)?.await, ErrorKind::OutOfRange, "null");
            refused(handle.get(words.at(2, 0)), ErrorKind::OutOfRange, "there is no rank 2");
            Ok::<_, Error>(())
        };
        let runtime = tokio();
        runtime.block_on(runtime.spawn(task)).unwrap()?;
        rank.barrier()?;
        assert_eq!(rank.read(counter.at(0, 0))?, 1.0);
        let handle = rank.thread_handle();
        rank.with_part_read_only(&words, |part| {
            assert_eq!(handle.get(words.at(rank.id(), 0))?.wait()?, part[0]);
            refused(handle.put(words.at(rank.id(), 0), 1)?.wait(), ErrorKind::Stale, "read-only phase");
            Ok(())
        })?
    });
}

#[test]
fn a_threads_future_fails_when_the_job_does_or_its_rank_has_finished() {
    for fails in [true, false] {
        for mode in [Offload::Off, Offload::Auto, Offload::On] {
            let (waiter, has_waited) = (Mutex::new(None), Arc::new(AtomicBool::new(false)));
            let job = amlink_am::Job::threads(2).offload(mode).timeout(crate::suite::WATCHDOG);
            let outcome = job.run(|rank| {
                let held = rank.state(Vec::<Reply<u8>>::new())?;
                let hold = rank.handler(held, |held, (), cx| cx.defer(|reply, _| held.push(reply)))?;
                if rank.id() == 1 {
                    rank.wait_until(held, |held| held.len() == 1)?;
                    return if fails { Err(Error::other("it gave up")) } else { Ok(()) };
                }
                let (future, flag) = (rank.thread_handle().call(hold, 1, ())?, has_waited.clone());
                let thread =
                    std::thread::spawn(move || (future.wait(), flag.store(true, Ordering::Release)).0);
                *waiter.lock().unwrap() = Some(thread);
                // The future must fail while its rank is still outside the library.
                while fails && !has_waited.load(Ordering::Acquire) {
                    std::thread::yield_now();
                }
                Ok(())
            });
            let (kind, piece) =
                if fails { (ErrorKind::Failed, "it gave up") } else { (ErrorKind::Stale, "has finished") };
            refused(waiter.into_inner().unwrap().unwrap().join().unwrap(), kind, piece);
            assert_eq!(outcome.is_err(), fails);
        }
    }
}
