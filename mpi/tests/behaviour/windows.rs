use crate::suite::{WATCHDOG, suite};
use crate::{neighbours, refused};
use amlink_mpi::{Datatype, Equivalence, ErrorClass, Lock, Op};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn long_and_strided_accesses_reach_every_kind_of_window() {
    const LEN: usize = 200_000;
    suite(3).both_routes().mpi(|world| {
        let ((next, previous), items) =
            (neighbours(world), Vec::from_iter((0..LEN).map(|at| (at + world.rank()) as f64)));
        let dynamic = world.create_dynamic_window()?;
        dynamic.attach(vec![0.0; 5])?;
        let attached = dynamic.attach(vec![0.0; LEN])?;
        for (window, start) in
            [(world.create_window(vec![0.0; LEN])?, 0), (world.allocate_window(LEN)?, 0), (dynamic, attached)]
        {
            let (odd, mut got) =
                (Datatype::vector(LEN / 2, 1, 2, &f64::equivalent_datatype())?, vec![0.0; LEN]);
            window.fence()?;
            window.at(next, start).put(&items)?;
            window.fence()?;
            for rank in 0..3 {
                window
                    .at(rank, start + 1)
                    .with_count_and_datatype(1, &odd)
                    .accumulate(&vec![0.5; LEN / 2], Op::Sum)?;
            }
            window.fence()?;
            world.scope(|scope| window.at(next, start).immediate_get_into(scope, &mut got)?.wait())?;
            let expected = |rank: usize| (0..LEN).map(move |at| (at + rank) as f64 + (at % 2) as f64 * 1.5);
            assert!(got.iter().copied().eq(expected(world.rank())));
            window.read_local(start, &mut got)?;
            assert!(got.iter().copied().eq(expected(previous)));
            window.fence()?;
            assert_eq!(if start > 0 { window.detach(start)? } else { window.free()? }, got);
        }
        Ok(())
    });
}

#[test]
fn long_gets_of_bytes_end_at_a_flush_and_a_freed_window_gives_its_keys_back() {
    const LEN: usize = 300_000;
    suite(2).mpi(|world| {
        for round in 0..2 {
            let (window, other) = (world.allocate_window::<u8>(LEN + 1)?, 1 - world.rank());
            let (items, mut got) =
                (Vec::from_iter((round..round + LEN).map(|at| (at % 251) as u8)), vec![0; LEN]);
            window.lock(other, Lock::Exclusive)?;
            window.at(other, 1).put(&items)?;
            window.flush(other)?;
            world.scope(|scope| {
                let mut get = window.at(other, 1).immediate_get_into(scope, &mut got)?;
                window.unlock(other)?;
                get.test().map(|status| assert!(status.is_some()))
            })?;
            assert!(got == items);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn locks_and_atomics_lose_nothing() {
    suite(4).both_routes().mpi(|world| {
        for window in [world.create_window(vec![0u32; 3])?, world.allocate_window(3)?] {
            for _ in 0..30 {
                let mut value = 0;
                window.lock(1, Lock::Exclusive)?;
                window.at(1, 0).get_into(&mut value)?;
                window.at(1, 0).put(&(value + 1))?;
                window.unlock(1)?;
                window.lock_all()?;
                window.at(1, 1).accumulate(&2, Op::Sum)?;
                value = window.at(1, 2).fetch_and_op(0, Op::Keep)?;
                loop {
                    match window.at(1, 2).compare_and_swap(value, value + 3)? {
                        old if old == value => break,
                        old => value = old,
                    }
                }
                window.unlock_all()?;
            }
            assert_eq!(window.free()?, if world.rank() == 1 { [120, 240, 360] } else { [0; 3] });
        }
        Ok(())
    });
}

#[test]
fn an_epoch_completes_while_its_target_makes_no_call() {
    static ROUNDS: AtomicUsize = AtomicUsize::new(0);
    suite(2).threads().offloaded().mpi(|world| {
        let (round, start) = (ROUNDS.load(SeqCst), std::time::Instant::now());
        let window = world.create_window(vec![1u64; 100_000])?;
        while world.rank() == 1 && ROUNDS.load(SeqCst) == round && start.elapsed() < WATCHDOG {
            std::thread::yield_now();
        }
        if world.rank() == 0 {
            window.lock(1, Lock::Exclusive)?;
            window.at(1, 0).accumulate(&vec![5; 100_000], Op::Max)?;
            window.unlock(1)?;
            ROUNDS.store(round + 1, SeqCst);
        }
        assert!(window.free()?.iter().all(|&value| value == 1 + 4 * world.rank() as u64));
        Ok(())
    });
}

#[test]
fn mistakes_touch_nothing() {
    suite(2).threads().both_routes().mpi(|world| {
        let (window, dynamic) = (world.allocate_window::<f32>(4)?, world.create_dynamic_window::<u8>()?);
        refused(window.at(0, 0).put(&1.0), ErrorClass::RmaSync, "needs an epoch");
        refused(window.flush_all(), ErrorClass::RmaSync, "needs a lock");
        refused(window.attach(vec![]), ErrorClass::RmaFlavor, "dynamic");
        window.fence().and_then(|()| dynamic.fence())?;
        refused(window.at(1, 3).put(&[1.0; 2]), ErrorClass::RmaRange, "bytes 12 to 20 lie outside the 16");
        refused(window.at(1, usize::MAX).put(&1.0), ErrorClass::RmaRange, "outside");
        refused(window.write_local(4, &[1.0]), ErrorClass::RmaRange, "from element 4");
        refused(window.at(1, 0).accumulate(&1.0, Op::BitOr), ErrorClass::Op, "does not apply");
        refused(window.at(1, 0).compare_and_swap(0.0, 1.0), ErrorClass::Type, "integer");
        let halves = Datatype::vector(2, 1, 2, &u16::equivalent_datatype())?;
        refused(window.at(1, 0).with_count_and_datatype(1, &halves).put(&1.0), ErrorClass::Type, "in two");
        refused(dynamic.at(1, 7).get_into(&mut 0), ErrorClass::RmaRange, "attached at 0x7");
        dynamic.at(0, 0).put(&1)?;
        refused(dynamic.fence(), ErrorClass::RmaRange, "attached");
        refused(world.allocate_window::<u8>(world.rank() << 50), ErrorClass::NoMem, "");
        let mixed = if world.rank() == 0 {
            world.allocate_window::<u8>(8).map(drop)
        } else {
            world.allocate_window::<u64>(1).map(drop)
        };
        refused(mixed, ErrorClass::NotSame, "different");
        assert_eq!(window.free()?, [0.0; 4]);
        Ok(())
    });
}

#[test]
fn a_rank_that_imitates_the_making_of_a_window_cannot_aim_it_at_other_memory() {
    suite(2).threads().mpi(|world| {
        let is_near = world.job_rank().shares_memory_with(1 - world.rank());
        if world.rank() == 1 {
            let made = world.allocate_window::<u64>(1);
            if is_near {
                refused(made, ErrorClass::NoMem, "not making the same window");
            }
            return Ok(());
        }
        let copy = world.duplicate()?;
        let agree = || copy.all_reduce(usize::MAX, amlink_mpi::Min);
        copy.all_reduce_in_place(
            [1usize, 8, 8, 8, 128, 128].map(|value| [value, !value]).as_flattened_mut(),
            amlink_mpi::Max,
        )?;
        agree()?;
        let extent = [0u64, 4096, 0, 1];
        if is_near {
            copy.process_at_rank(0)
                .broadcast_into(&mut [&extent[..], &extent, &[48, 72, 0], &[0; 4]].concat())?;
        }
        if agree()? == usize::MAX {
            return copy.barrier();
        }
        // Rank 1 broadcasts why it has refused.
        let (refuser, mut len) = (copy.process_at_rank(1), 0usize);
        refuser.broadcast_into(&mut len)?;
        refuser.broadcast_into(&mut vec![0u8; len][..])
    });
}

#[test]
fn data_need_only_fit_its_destination() {
    const LEN: usize = 20_000;
    suite(2).both_routes().mpi(|world| {
        let (window, int, peer) =
            (world.allocate_window::<i32>(2 * LEN)?, i32::equivalent_datatype(), 1 - world.rank());
        for (spacing, layout) in [(1, int.clone()), (2, Datatype::resized(0, 8, &int)?)] {
            let (place, mut old) =
                (window.at(peer, 0).with_count_and_datatype(LEN, &layout), vec![-1; LEN + 1]);
            window.write_local(0, &[0; 2 * LEN])?;
            window.fence()?;
            place.put(&[5, 6, 7])?;
            window.fence()?;
            place.accumulate(&[10], Op::Sum)?;
            place.get_accumulate(&[100, 100], &mut old, Op::Sum)?;
            assert!(old[..4] == [15, 6, 7, 0] && old[LEN - 1..] == [0, -1]);
            window.fence()?;
            place.get_into(&mut old)?;
            assert!(old[..4] == [115, 106, 7, 0] && old[LEN - 1..] == [0, -1]);
            refused(place.put(&old), ErrorClass::Count, "80004 bytes for an access of 80000");
            refused(place.get_into(&mut [0; 3]), ErrorClass::Count, "12 bytes for an access of 80000");
            window.read_local(0, &mut old[..5])?;
            assert_eq!(old[spacing], 106);
            window.fence()?;
        }
        window.free().map(drop)
    });
}

/// The others keep asking for the lock until they see the flag, and hold it long enough that it is never free.
#[test]
fn a_lock_is_granted_although_others_take_it_again_and_again() {
    suite(4).modes(&[amlink_am::Offload::Auto]).both_routes().mpi(|world| {
        for (theirs, ours) in [
            (Lock::Shared, Lock::Exclusive),
            (Lock::Exclusive, Lock::Shared),
            (Lock::Exclusive, Lock::Exclusive),
        ] {
            let (window, mut flag) = (world.allocate_window::<u8>(1)?, 0);
            if world.rank() == 0 {
                (1..4).try_for_each(|other| world.process_at_rank(other).receive::<u8>().map(drop))?;
                window.lock(0, ours)?;
                window.at(0, 0).put(&1)?;
                window.unlock(0)?;
            }
            for round in (0..).take_while(|_| world.rank() > 0) {
                window.lock(0, theirs)?;
                window.at(0, 0).get_into(&mut flag)?;
                if round == 0 {
                    world.process_at_rank(0).send(&0u8)?;
                }
                std::thread::sleep(std::time::Duration::from_micros(3000 + 700 * world.rank() as u64));
                window.unlock(0)?;
                if flag == 1 {
                    break;
                }
            }
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn the_memory_of_freed_windows_is_used_again() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    suite(2).processes().modes(&[amlink_am::Offload::Auto]).mpi(|world| {
        setrlimit(Resource::Fsize, Rlimit { current: Some(8 << 20), maximum: Some(8 << 20) }).unwrap();
        for _ in 0..30 {
            let window = world.allocate_window::<u8>(1 << 20)?;
            window.write_local(0, &[7])?;
            assert_eq!(window.free()?[..2], [7, 0]);
        }
        refused(world.allocate_window::<u8>(9 << 20), ErrorClass::NoMem, "the limit is 8192 (ulimit -f)");
        Ok(())
    });
}

#[test]
fn long_accumulates_are_atomic_for_each_element_against_short_ones_and_fetches() {
    const LEN: usize = 20_000;
    const ROUNDS: usize = 20;
    const SHORT: usize = 50;
    fn race<T: Equivalence + PartialEq + From<u32> + std::fmt::Debug>(
        world: &amlink_mpi::Communicator,
        window: amlink_mpi::Window<T>,
    ) -> amlink_mpi::Result<()> {
        let (ones, mut sums) = (vec![T::from(1); LEN], vec![T::from(0); LEN]);
        let place = |turn: usize| turn * (LEN / SHORT);
        window.lock_all()?;
        for _ in 0..ROUNDS {
            // Two ranks make long updates, of which one is the target. The others make short ones, of each sort.
            match world.rank() {
                0 | 1 => window.at(0, 0).accumulate(&ones, Op::Sum)?,
                2 => (0..SHORT).try_for_each(|turn| {
                    window.at(0, place(turn)).accumulate(&ones[..1 + turn % 2], Op::Sum)
                })?,
                _ => (0..SHORT).try_for_each(|turn| {
                    window.at(0, place(turn)).fetch_and_op(ones[0], Op::Sum).map(drop)
                })?,
            }
            window.flush(0)?;
        }
        world.barrier()?;
        window.at(0, 0).get_into(&mut sums)?;
        window.unlock_all()?;
        let mut expected = vec![2; LEN];
        (0..SHORT).for_each(|turn| (expected[place(turn)], expected[place(turn) + 1]) = (4, 2 + turn % 2));
        assert!(sums.into_iter().eq(expected.into_iter().map(|adds| T::from((adds * ROUNDS) as u32))));
        window.free().map(drop)
    }
    suite(4).both_routes().mpi(|world| {
        race::<u64>(world, world.allocate_window(LEN)?)?;
        race::<f64>(world, world.allocate_window(LEN)?)?;
        race(world, world.create_window(vec![0u32; LEN])?)
    });
}
