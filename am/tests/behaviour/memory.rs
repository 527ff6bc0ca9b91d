use crate::suite::{next, previous, refused, suite};
use amlink_am::AtomicOp::*;
use amlink_am::{ErrorKind, GetSlice, GlobalPtr, Landing, Offload, Pod, Rank, Result, bytemuck};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn ranges_of<T: Pod + PartialEq>(rank: &Rank, make: fn(usize) -> T) -> Result<()> {
    let segment = rank.segment::<T>(70_003)?;
    for len in [0, 1, 7, 257, 70_000] {
        let items = |owner: usize| (0..len).map(|i| make(i + len + owner)).collect::<Vec<T>>();
        rank.put_slice(segment.at(next(rank), 3), &items(next(rank)))?;
        rank.complete()?;
        rank.barrier()?;
        let mut mine = vec![T::zeroed(); len];
        rank.read_slice(segment.at(rank.id(), 3), &mut mine)?;
        assert!(mine == items(rank.id()));
        assert!(rank.get_slice(segment.at(previous(rank), 3), mine)?.wait()? == items(previous(rank)));
        rank.barrier()?;
    }
    rank.free(segment)
}

#[test]
fn puts_and_gets_move_ranges_of_any_length_and_element_size() {
    for ring_bytes in [256, 64 << 10] {
        suite(3).with(move |job| job.ring_bytes(ring_bytes)).both_routes().passes(|rank| {
            ranges_of(rank, |i| [i as u8; 3])?;
            ranges_of(rank, |i| i as u16)?;
            ranges_of(rank, |i| [i as f32; 3])?;
            ranges_of(rank, |i| i as u64)
        });
    }
}

#[test]
fn atomics_from_every_rank_lose_no_update() {
    suite(4).both_routes().passes(|rank| {
        let (words, floats, small, me) =
            (rank.segment::<u64>(4)?, rank.segment::<f64>(2)?, rank.segment::<i32>(2)?, rank.id());
        for _ in 0..1000 {
            rank.update(words.at(1, 0), Add, 3)?;
            rank.update(floats.at(1, 0), Add, 0.5)?;
        }
        for _ in 0..50 {
            let mut seen = 0;
            while let Some(now) =
                Some(rank.compare_swap(words.at(1, 1), seen, seen + 1)?).filter(|&now| now != seen)
            {
                seen = now;
            }
        }
        rank.update(words.at(1, 2), Or, 1 << me)?;
        rank.update(words.at(1, 3), Xor, 3 << me)?;
        rank.update(floats.at(1, 1), Min, -(me as f64))?;
        rank.update(small.at(1, 0), Min, -(me as i32))?;
        rank.update(small.at(1, 1), Max, me as i32 - 1)?;
        rank.complete()?;
        rank.barrier()?;
        assert_eq!(rank.get_slice(words.at(1, 0), vec![0; 4])?.wait()?, [12_000, 200, 15, 17]);
        assert_eq!(rank.get_slice(floats.at(1, 0), vec![0.0; 2])?.wait()?, [2000.0, -3.0]);
        assert_eq!(rank.get_slice(small.at(1, 0), vec![0; 2])?.wait()?, [-3, 2]);
        rank.barrier()?;
        let own = words.at(next(rank), 0);
        rank.fetch_update(own, Swap, 6)?;
        assert_eq!((rank.fetch_update(own, And, 3)?, rank.read(own)?), (6, 2));
        Ok(())
    });
}

#[test]
fn a_signal_follows_the_puts_before_it() {
    suite(2).both_routes().passes(|rank| {
        let (words, me) = (rank.segment::<u64>(3)?, rank.id());
        for round in 1..=300 {
            let slot = 1 + round as usize % 2;
            rank.put(words.at(next(rank), slot), round)?;
            rank.signal(words.at(next(rank), 0), 1)?;
            rank.wait_for(words.at(me, 0), |count| count >= round)?;
            assert_eq!(rank.read(words.at(me, slot))?, round);
        }
        refused(rank.wait_for(words.at(next(rank), 0), |_| true), ErrorKind::OutOfRange, "leads to rank");
        Ok(())
    });
}

#[test]
fn bad_pointers_are_refused_with_the_value_and_the_limit() {
    suite(2).both_routes().passes(|rank| {
        let (live, freed) = (rank.segment::<u64>(10)?, rank.segment::<u64>(10)?);
        rank.free(freed)?;
        let far = live.at(next(rank), 0);
        refused(
            rank.put(far + 10, 1),
            ErrorKind::OutOfRange,
            concat!("which has 10, of the segment of 10 elements from ", file!()),
        );
        refused(rank.read(far - 1), ErrorKind::OutOfRange, "element -1");
        refused(rank.put_slice(far + 8, &[1; 3]), ErrorKind::OutOfRange, "3 elements from 8");
        refused(rank.put(far + (1 << 61), 1), ErrorKind::OutOfRange, "outside");
        refused(rank.update(far.on(1 << 32), Add, 1), ErrorKind::OutOfRange, "no rank");
        refused(rank.read(GlobalPtr::<u64>::NULL), ErrorKind::OutOfRange, "null");
        refused(rank.put(freed.at(0, 0), 1), ErrorKind::Stale, "freed");
        refused(rank.free(freed), ErrorKind::Stale, "freed");
        refused(rank.put(bytemuck::cast(far), 1u8), ErrorKind::Stale, "elements of 8 bytes");
        refused(rank.put(bytemuck::cast([u32::MAX, 0, 0, 0]), 1u64), ErrorKind::Stale, "never existed");
        refused(rank.segment::<u64>(usize::MAX / 4), ErrorKind::Limit, "left of this host's memory");
        rank.barrier()?;
        assert_eq!(rank.get_slice(far, vec![1; 10])?.wait()?, [0; 10]);
        Ok(())
    });
}

#[test]
fn handlers_reach_their_own_ranks_memory_only() {
    suite(2).passes(|rank| {
        let words = rank.segment::<u32>(1)?;
        let bump = rank.handler((), |(), at: GlobalPtr<u32>, cx| {
            u8::from(cx.read(at).and_then(|x| cx.write(at, x + 5)).is_ok())
        })?;
        assert_eq!(rank.call(bump, next(rank), words.at(next(rank), 0))?.wait()?, 1);
        assert_eq!(rank.call(bump, next(rank), words.at(rank.id(), 0))?.wait()?, 0);
        assert_eq!(rank.read(words.at(next(rank), 0))?, 5);
        Ok(())
    });
}

#[test]
fn a_transfer_lands_in_a_lent_buffer_before_the_next_message_runs() {
    suite(2).passes(|rank| {
        let buffer = rank.state(vec![0u32; 500_002])?;
        let mine = rank.lend(buffer)?;
        let (ask, last) = (
            rank.handler((), move |(), (), _| mine)?,
            rank.handler(buffer, |buffer, (), _| buffer[500_001])?,
        );
        let theirs: Landing<u32> = rank.call(ask, next(rank), ())?.wait()?;
        refused(rank.put_into(theirs + 500_001, &[1, 2]), ErrorKind::OutOfRange, "lent buffer of 500002");
        rank.put_into(theirs + 1, &(1..=500_001).collect::<Vec<_>>())?;
        assert_eq!(rank.call(last, next(rank), ())?.wait()?, 500_001);
        rank.barrier()?;
        rank.put_into(mine, &[7])?;
        rank.completion(rank.id())?.wait()?;
        assert_eq!(rank.with(buffer, |buffer| std::mem::take(&mut buffer[0]))?, 7);
        assert!(rank.take(buffer)?.into_iter().eq(0..=500_001));
        Ok(())
    });
    suite(1).fails(&["taken back or has shrunk"], |rank| {
        let buffer = rank.state(vec![0u8; 8])?;
        let landing = rank.lend(buffer)?;
        rank.with(buffer, Vec::clear)?;
        rank.put_into(landing, &[1])
    });
}

#[test]
fn a_long_get_that_a_handler_begins_during_completion_never_reads_a_part_that_is_lent() {
    const LEN: usize = 1 << 20;
    static IS_SERVED: AtomicBool = AtomicBool::new(false);
    thread_local! {
        static RANK: Cell<Option<&'static Rank>> = const { Cell::new(None) };
        static GET: Cell<Option<GetSlice<'static, u64>>> = const { Cell::new(None) };
    }
    if crate::suite::over_network() {
        // The handler below waits for its peer, and nobody would take its records to the socket meanwhile.
        return;
    }
    suite(2).threads().modes(&[Offload::Off]).with(|job| job.direct(false)).passes(|rank| {
        let segment = rank.segment::<u64>(LEN)?;
        let served = rank.handler((), |(), (), _| IS_SERVED.store(true, SeqCst))?;
        let meddle = rank.handler((), move |(), (), _| {
            let rank = RANK.take().unwrap();
            GET.set(Some(rank.get_slice(segment.at(1, 0), vec![1; LEN]).unwrap()));
            rank.send(served, 1, ()).unwrap();
            while !IS_SERVED.load(SeqCst) {
                std::hint::spin_loop()
            }
        })?;
        if rank.id() == 0 {
            // SAFETY: it is taken out, and the get ends, before this closure does. A program could own its rank there.
            RANK.set(Some(unsafe { &*std::ptr::from_ref(rank) }));
            rank.put(segment.at(1, 0), 0)?;
            rank.with((), |()| rank.send(meddle, 0, ()))??;
        }
        rank.with_part(&segment, |part| part.fill(7))?;
        if rank.id() == 0 {
            assert!(GET.take().unwrap().wait()?.iter().all(|&word| word == 0));
        }
        Ok(())
    });
}
