//! What only a large job does: rings that come and go, connections that are suspended, and news that reaches only some ranks.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use amlink_am::internal::worker;
use amlink_am::{ErrorKind, Job, Offload, Rank, Result, Transport};
use amlink_mpi::{Communicator, Lock};

use crate::suite::{WATCHDOG, refused, suite};
use crate::{beside_others, on_hosts};

fn open_rings(rank: &Rank) -> usize {
    worker(rank).lane.outbound().open_rings()
}

/// Rank 0 sends numbered messages of all sizes to two peers, which get rings, lose them while idle, and get them again.
fn rings_come_and_go(rank: &Rank) -> Result<()> {
    let (next, peers) = (rank.state(0u64)?, [1, 2]);
    let check = rank.slice_handler(next, |next, number: u64, data: &[u8], _| {
        assert!(number == *next && data.iter().all(|&byte| byte == number as u8));
        *next += 1;
    })?;
    let held = rank.state(Vec::new())?;
    let never = rank.handler(held, |held, (): (), cx| cx.defer::<()>(|reply, _| held.push(reply)))?;
    if rank.id() == 0 {
        let unanswered = rank.call(never, 3, ())?;
        for round in 0..3 {
            for (number, to) in
                (100 * round..100 * (round + 1)).flat_map(|number| peers.map(|to| (number, to)))
            {
                let len = [0, 8, 100, 5000, 40_000, 150_000][number as usize % 6];
                rank.send_slice(check, to, number, &vec![number as u8; len][..])?;
            }
            assert_eq!(open_rings(rank), 2, "the peer of one call has none");
            while open_rings(rank) > 0 {
                assert!(!unanswered.wait_timeout(Duration::from_millis(250))?);
            }
        }
    }
    assert_eq!(rank.quiesce_with(next, |next| *next)?, if peers.contains(&rank.id()) { 300 } else { 0 });
    Ok(())
}

#[test]
fn messages_keep_their_order_as_a_pair_moves_to_a_ring_and_back() {
    let _guard = beside_others();
    suite(34).threads().passes(rings_come_and_go);
    on_hosts(34, 34, 0).run(rings_come_and_go).unwrap();
}

#[test]
fn senders_with_no_ring_wait_for_room_in_a_shared_queue_and_lose_nothing() {
    let _guard = beside_others();
    suite(40).threads().passes(|rank| {
        let (next, (data, ranks)) = (rank.state(vec![[0; 2]; rank.ranks()])?, ([5u8; 6000], rank.ranks()));
        let check = rank.slice_handler(next, |next, [lane, number]: [usize; 2], data: &[u8], cx| {
            assert_eq!(
                (std::mem::replace(&mut next[cx.sender()][lane], number + 1), data),
                (number, &[5; 6000][..])
            );
        })?;
        (0..12).try_for_each(|number| rank.send_slice(check, 0, [0, number], &data[..]))?;
        rank.with((), |()| {
            (0..12).try_for_each(|number| rank.send_slice(check, 0, [1, number], &data[..]))
        })??;
        assert_eq!(open_rings(rank), 0);
        rank.quiesce_with(next, |next| {
            assert_eq!(*next, vec![[if rank.id() == 0 { 12 } else { 0 }; 2]; ranks])
        })
    });
}

#[test]
fn sockets_are_closed_and_opened_again_with_order_kept() {
    let _guard = beside_others();
    let sockets = || {
        std::fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter(|entry| {
                std::fs::read_link(entry.as_ref().unwrap().path())
                    .is_ok_and(|link| link.to_string_lossy().starts_with("socket:"))
            })
            .count()
    };
    suite(40).processes().with(|job| job.transport(Transport::Tcp).connections(2)).passes(|rank| {
        let (next, ranks) = (rank.state(vec![0u64; rank.ranks()])?, rank.ranks());
        let check = rank.slice_handler(next, |next, number: u64, _: &[u8], cx| {
            assert_eq!(std::mem::replace(&mut next[cx.sender()], number + 1), number);
        })?;
        for number in 0..4 {
            let data = vec![0u8; [0, 300_000, 8, 3000][number as usize]];
            (0..ranks).try_for_each(|offset| {
                rank.send_slice(check, (rank.id() + offset) % ranks, number, &data[..])
            })?;
        }
        rank.quiesce_with(next, |next| assert_eq!(*next, vec![4; ranks]))?;
        // Besides its two, a rank keeps those of barriers and of the search for deadlocks, its listeners and its launcher's.
        while sockets() > 24 {
            rank.poll()?;
            std::thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn a_deadlock_of_many_hosts_is_found_and_says_what_each_rank_waits_for() {
    let _guard = beside_others();
    let stuck = |rank: &Rank| if rank.id() == 39 { rank.wait_until((), |()| false) } else { rank.barrier() };
    let error = on_hosts(40, 20, 1).run(stuck).unwrap_err();
    let text = error.to_string();
    assert!(error.kind() == ErrorKind::Deadlock && text.contains("ranks 0-38 wait for a barrier"), "{text}");
    assert!(text.contains("rank 39 waits for a condition on state"), "{text}");
}

/// Rank 0 feeds a chain of handlers at 1 and 2, which ends at rank 3. That one computes until ranks 4 and 5 have talked.
#[test]
fn congestion_stops_the_ranks_that_feed_it_and_no_others() {
    const MESSAGES: u64 = 1 << 20;
    let (_guard, [is_blocked, have_talked]) = (beside_others(), [(); 2].map(|()| AtomicBool::new(false)));
    let body = |rank: &Rank| {
        let (count, pass) = (rank.state(0u64)?, rank.declare()?);
        rank.define(pass, count, move |count, (): (), cx| {
            if matches!(cx.id(), 1 | 2) { cx.send(pass, cx.id() + 1, ()) } else { *count += 1 }
        })?;
        let is_congested = || worker(rank).engine().outbox().is_congested();
        match rank.id() {
            0 => (0..MESSAGES).try_for_each(|_| rank.send(pass, 1, ()))?,
            1 => {
                while !is_congested() {
                    rank.poll()?;
                }
                is_blocked.store(true, SeqCst);
            }
            3 => {
                while !have_talked.load(SeqCst) && worker(rank).shared.job.check().is_ok() {
                    std::thread::yield_now()
                }
            }
            4 => {
                while !is_blocked.load(SeqCst) {
                    rank.poll()?;
                }
                (0..MESSAGES).try_for_each(|_| rank.send(pass, 5, ()))?;
                assert!(!is_congested());
                have_talked.store(true, SeqCst);
            }
            _ => {}
        }
        rank.quiesce_with(count, |count| *count)
    };
    // The 8 MiB that rank 0 sends would pass this cap, if nothing stopped it.
    let job = Job::threads(6).offload(Offload::Off).overflow_bytes(1 << 20).timeout(WATCHDOG);
    assert_eq!(job.run(body).unwrap(), [0, 0, 0, MESSAGES, 0, MESSAGES]);
}

#[test]
fn locking_all_of_a_large_window_asks_only_the_ranks_that_are_used_and_still_excludes_them() {
    let _guard = beside_others();
    let body = |rank: &Rank| {
        let world = Communicator::attach(rank)?;
        let (window, mut seen) = (world.create_window(vec![0u64])?, 0);
        if rank.id() == 1 {
            window.lock(39, Lock::Exclusive)?;
        }
        world.barrier()?;
        match rank.id() {
            0 => {
                rank.reset_counts()?;
                window.lock_all()?;
                world.process_at_rank(1).send(&0)?;
                window.at(39, 0).get_into(&mut seen)?;
                window.unlock_all()?;
                assert_eq!(seen, 7, "the get has waited for the exclusive lock");
                assert!(rank.counts()?.messages < 16);
            }
            1 => {
                world.process_at_rank(0).receive::<i32>()?;
                window.at(39, 0).put(&7)?;
                window.unlock(39)?;
            }
            _ => {}
        }
        // No other message may reach rank 0 while it counts its own.
        match rank.id() {
            0 => (1..40).try_for_each(|to| world.process_at_rank(to).with_tag(1).send(&0))?,
            _ => drop(world.process_at_rank(0).with_tag(1).receive::<i32>()?),
        }
        Ok::<_, amlink_am::Error>(window.free().map(drop)?)
    };
    on_hosts(40, 4, 0).run(body).unwrap();
}

#[test]
fn a_job_of_more_ranks_than_the_limit_is_refused_at_once() {
    refused(
        Job::threads((1 << 20) + 1).run(|_| Ok::<_, amlink_am::Error>(())),
        ErrorKind::Setting,
        "from 1 to 1048576",
    );
    let never = |_: &[u8], _: &mut [u8]| Err("it is not called");
    refused(Job::new().join_with(0, (1 << 20) + 1, never), ErrorKind::Setting, "from 1 to 1048576");
}
