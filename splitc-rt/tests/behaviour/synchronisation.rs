use crate::on;
use crate::suite::{next, refused, suite};
use splitc_rt::{BitXor, ErrorKind, Layout, Min, Offload, Product, SplitC, Sum};

#[test]
fn a_lock_lets_one_rank_at_a_time_read_and_put() {
    on(4, |sc| {
        let (lock, total) = (sc.lock()?, sc.spread::<u64>(2, Layout::Cyclic)?.at(1));
        for _ in 0..100 {
            sc.with_lock(&lock, || sc.put(total, sc.read(total)? + 1))?;
        }
        refused(sc.with_lock(&lock, || sc.with_lock(&lock, || Ok(()))), ErrorKind::WouldWait, "already");
        sc.barrier()?;
        assert_eq!(sc.read(total)?, 400);
        Ok(())
    });
}

#[test]
fn atomics_and_functions_at_the_owner_lose_nothing() {
    on(3, |sc| {
        let (words, pair) =
            (sc.spread::<u64>(3, Layout::Cyclic)?, sc.spread::<[u64; 2]>(1, Layout::Cyclic)?.at(0));
        let transfer = sc.owner_fn(|[a, b]: &mut [u64; 2], amount: u64| {
            (*a, *b) = (*a + amount, *b + 2 * amount);
            *b - *a
        })?;
        let tickets: u64 = (0..100)
            .map(|_| sc.fetch_add(words.at(1), 1).unwrap() + sc.at_owner(transfer, pair, 1).unwrap())
            .sum();
        assert_eq!(sc.reduce_to_all(tickets, Sum)?, 300 * 300);
        assert_eq!(sc.reduce_to_all(u8::from(sc.test_and_set(words.at(2))?), Sum)?, 2);
        refused(sc.at_owner(transfer, pair + 1, 1), ErrorKind::OutOfRange, "element 1");
        assert_eq!(sc.read(pair)?, [300, 600]);
        Ok(())
    });
}

#[test]
fn a_counter_does_not_wait_for_a_rank_that_only_other_puts_went_to() {
    let released = std::sync::Barrier::new(2);
    suite(3).threads().modes(&[Offload::Off]).with(|job| job.direct(false)).passes(|rank| {
        let sc = SplitC::attach(rank)?;
        let array = sc.spread::<u8>(3, Layout::Cyclic)?;
        // Between its two waits, rank 2 runs no handler.
        if sc.id() != 1 {
            released.wait();
        }
        if sc.id() == 0 {
            let mut counter = sc.counter();
            sc.put(array.at(2), 2)?;
            counter.put(array.at(1), 1)?;
            counter.sync()?;
            counter.put(array.at(1), 3)?;
            while !counter.is_sync()? {}
            assert!(!sc.is_sync()? && sc.read(array.at(1))? == 3);
        }
        if sc.id() != 1 {
            released.wait();
        }
        while !sc.is_sync()? {}
        sc.barrier()?;
        assert_eq!(sc.read(array.at(2))?, 2);
        Ok(())
    });
}

#[test]
fn a_rank_wakes_for_a_plain_write_to_its_own_memory() {
    on(2, |sc| {
        let flags = sc.spread::<u32>(2, Layout::Cyclic)?;
        sc.write(flags.at(next(sc.job_rank())), 9)?;
        assert_eq!(sc.wait_for(flags.at(sc.id()), |flag| flag > 0)?, 9);
        Ok(())
    });
}

#[test]
fn broadcasts_reductions_and_scans_of_one_value() {
    on(4, |sc| {
        let (me, x) = (sc.id(), sc.id() as i32 + 1);
        assert_eq!((sc.broadcast(2, x)?, sc.reduce_to_all(-f64::from(x), Min)?), (3, -4.0));
        assert_eq!(sc.reduce_to_one(1, x, BitXor)?, (me == 1).then_some(4));
        assert_eq!(
            (sc.scan(x, Product)?, sc.exscan(x, Sum)?),
            ([1, 2, 6, 24][me], [None, Some(1), Some(3), Some(6)][me])
        );
        Ok(())
    });
}

#[test]
fn a_spin_lock_works_even_while_its_home_rank_spins_on_it() {
    on(3, |sc| {
        let words = sc.spread::<u64>(2, Layout::BlockCyclic(2))?;
        for _ in 0..20 {
            while sc.test_and_set(words.at(0))? {
                std::thread::yield_now();
            }
            sc.write(words.at(1), sc.read(words.at(1))? + 1)?;
            sc.exchange(words.at(0), 0)?;
        }
        while sc.read(words.at(1))? < 60 {
            std::thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn a_deadlock_names_each_ranks_call_and_its_line() {
    let waits = ["0 waits for a barrier", "1 waits for stores", "2 waits for a lock"]
        .map(|wait| format!("{wait} at {}", file!()));
    let pieces = [&*waits[0], &waits[1], &waits[2], "and 4 of 8 bytes have come"];
    suite(3).threads().modes(&[Offload::Auto]).fails(&pieces, |rank| {
        let sc = SplitC::attach(rank)?;
        let (lock, array) = (sc.lock()?, sc.spread::<u32>(3, Layout::Cyclic)?);
        sc.store(array.at((sc.id() + 1) % 3), 1)?;
        match sc.id() {
            0 => sc.with_lock(&lock, || sc.barrier().and_then(|()| sc.barrier())),
            1 => sc.barrier().and_then(|()| sc.store_sync(8)),
            _ => sc.barrier().and_then(|()| sc.with_lock(&lock, || Ok(()))),
        }
    });
}
