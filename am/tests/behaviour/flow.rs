use crate::suite::{memory, next, suite};
use amlink_am::{Handler, Offload};

/// Far less than the floods below would take if they piled up.
const FLAT_BYTES: usize = 24 << 20;

#[test]
fn a_flood_at_a_slow_rank_slows_its_senders_directly_and_through_a_chain() {
    const EACH: u64 = 100_000;
    for hops in [0, 3] {
        suite(4).processes().with(|job| job.overflow_bytes(8 << 20)).passes(|rank| {
            let (count, relay) = (rank.state(0u64)?, rank.declare::<Handler<[u64; 32]>>()?);
            rank.define(relay, count, move |count, mut message, cx| {
                if message[0] > 0 {
                    message[0] -= 1;
                    return cx.send(relay, message[0] as usize, message);
                }
                *count += std::hint::black_box((0..200).fold(0, |x, _| std::hint::black_box(x))) + 1;
            })?;
            let before = memory("VmHWM");
            (0..EACH).try_for_each(|_| rank.send(relay, hops, [hops as u64; 32]))?;
            rank.quiesce_with(count, |count| assert_eq!(*count, if rank.id() == 0 { 4 * EACH } else { 0 }))?;
            assert!(memory("VmHWM") < before + FLAT_BYTES);
            Ok(())
        });
    }
}

#[test]
fn all_ranks_flood_each_other_with_replies_and_forwards_on_the_smallest_rings() {
    suite(4).with(|job| job.ring_bytes(256).overflow_bytes(256 << 10)).passes(|rank| {
        let count = rank.state(0)?;
        let land = rank.slice_handler(count, |count, (), _: &[u8], _| *count += 1)?;
        let ask = rank.slice_handler((), move |(), i: usize, bytes: &[u8], cx| {
            cx.send_slice(land, (cx.id() + 1) % cx.ranks(), (), bytes);
            i
        })?;
        let calls: Vec<_> =
            (0..2000).map(|i| rank.call_slice(ask, i % 4, i, &[0u8; 200][..i % 200]).unwrap()).collect();
        calls.into_iter().enumerate().for_each(|(i, call)| assert_eq!(call.wait().unwrap(), i));
        rank.quiesce_with(count, |count| assert_eq!(*count, 2000))
    });
}

#[test]
fn all_ranks_flood_each_other_until_every_one_is_congested() {
    suite(3).threads().with(|job| job.ring_bytes(256).overflow_bytes(1 << 20)).passes(|rank| {
        let count = rank.state(0)?;
        let land = rank.handler(count, |count, _: u64, _| *count += 1)?;
        // No handler runs during a borrow, so each rank is congested before it has read anything.
        rank.with((), |()| (0..30_000).try_for_each(|i| rank.send(land, next(rank), i)))??;
        rank.quiesce_with(count, |count| assert_eq!(*count, 30_000))
    });
}

#[test]
fn handlers_that_multiply_past_the_cap_end_the_job_and_name_the_setting() {
    suite(2).with(|job| job.overflow_bytes(1 << 20)).fails(&["AMLINK_OVERFLOW_BYTES", "1MiB"], |rank| {
        let split = rank.declare::<Handler<u64>>()?;
        rank.define(split, (), move |(), x, cx| (0..2).for_each(|to| cx.send(split, to, x)))?;
        rank.send(split, 0, 0)
    });
}

#[test]
fn one_handler_call_forwards_to_ten_million_neighbours() {
    suite(2).processes().passes(|rank| {
        let sum = rank.state(0u64)?;
        let add = rank.handler(sum, |sum, x: u64, _| *sum += x)?;
        let hub =
            rank.handler((), move |(), n: u64, cx| (0..n).for_each(|i| cx.send(add, i as usize % 2, 1)))?;
        if rank.id() == 0 {
            rank.send(hub, 1, 10_000_000)?;
        }
        rank.quiesce_with(sum, |sum| assert_eq!(*sum, 5_000_000))
    });
}

#[test]
fn walking_a_large_state_sends_in_bounded_memory() {
    const LEN: usize = 1_000_000;
    suite(2).with(|job| job.overflow_bytes(64 << 10)).passes(|rank| {
        let (entries, sum) = (rank.state(vec![3u64; LEN])?, rank.state(0)?);
        let add = rank.handler(sum, |sum, x: u64, _| *sum += x)?;
        rank.for_each(entries, 0..LEN, |entries, i| rank.send(add, next(rank), entries[i]))?;
        rank.quiesce_with(sum, |sum| assert_eq!(*sum, 3 * LEN as u64))
    });
}

#[test]
fn thirty_two_ranks_on_few_cores_get_through_barriers_and_calls() {
    suite(32).with(|job| job.pin(true)).passes(|rank| {
        let echo = rank.handler((), |(), x: usize, _| x)?;
        for round in 0..100 {
            assert_eq!(rank.call(echo, (rank.id() + round) % 32, round)?.wait()?, round);
            rank.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn sixty_four_ranks_that_all_talk_to_each_other_fit_in_512_mebibytes_or_thrice_that_over_a_network() {
    let most = if crate::suite::over_network() { 1536 << 20 } else { 512 << 20 };
    suite(64).processes().modes(&[Offload::Auto]).passes(|rank| {
        let (total, sink) = (rank.state(0)?, rank.slice_handler((), |(), (), _: &[u8], _| ())?);
        let relay = rank
            .slice_handler((), move |(), (), bytes: &[u8], cx| cx.send_slice(sink, cx.sender(), (), bytes))?;
        let add = rank.handler(total, |total, bytes: usize, _| *total += bytes)?;
        (0..64 * 70).try_for_each(|i| rank.send_slice(relay, i % 64, (), &[0u8; 1000][..]))?;
        rank.quiesce()?;
        // The proportional size counts a shared page once in the whole job.
        let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
        let share =
            rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()).unwrap();
        rank.send(add, 0, share.parse::<usize>().unwrap() << 10)?;
        rank.quiesce_with(total, |total| assert!(*total < most, "{total}"))
    });
}

#[test]
fn ranks_that_wait_go_to_sleep_even_on_cores_of_their_own() {
    suite(2).with(|job| job.pin(true)).passes(|rank| {
        let mut thread = std::fs::read_link("/proc/thread-self").unwrap();
        rank.world().broadcast_value(1, &mut thread)?;
        let status = std::path::Path::new("/proc").join(thread).join("status");
        let is_asleep = || std::fs::read_to_string(&status).unwrap().contains("State:\tS");
        while rank.id() == 0 && !(0..100).all(|_| is_asleep()) {
            rank.poll()?;
            std::thread::yield_now();
        }
        rank.barrier()
    });
}
