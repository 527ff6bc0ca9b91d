use crate::suite::{WATCHDOG, memory, suite};
use amlink_mpi::{SendMode, Sum};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn a_flood_of_blocking_sends_stalls_until_it_is_received() {
    const EACH: usize = 12_000;
    suite(3).processes().mpi(|world| {
        let (before, mut message) = (memory("VmHWM"), [0; 256]);
        for index in (0..EACH).filter(|_| world.rank() > 0) {
            message[0] = index;
            world.process_at_rank(0).send(&message)?;
        }
        // All of rank 1's flood would pile up while rank 2's is received.
        for (source, index) in
            [2, 1].into_iter().flat_map(|source| (0..EACH).map(move |index| (source, index)))
        {
            if world.rank() == 0 {
                world.process_at_rank(source).receive_into(&mut message)?;
                assert_eq!(message[0], index);
            }
        }
        assert!(memory("VmHWM") < before + (12 << 20));
        Ok(())
    });
}

#[test]
fn the_last_of_twenty_thousand_pending_sends_can_be_received_first() {
    suite(2).mpi(|world| {
        let (other, messages) =
            (world.process_at_rank(1 - world.rank()), Vec::from_iter((0..20_000).map(|tag| [tag; 32])));
        world.scope(|scope| {
            let sends =
                messages.iter().map(|message| other.with_tag(message[0]).immediate_send(scope, message));
            let mut requests = sends.collect::<Result<Vec<_>, _>>()?;
            // The first few by themselves, and the rest together, which saves the test a round trip for each.
            for tag in (19_990..20_000).rev() {
                assert_eq!(other.with_tag(tag).receive_vec::<i32>()?.0, [tag; 32]);
            }
            let mut received = vec![[0; 32]; 19_990];
            world.scope(|scope| {
                let each = received.iter_mut().enumerate().rev();
                let receives =
                    each.map(|(tag, room)| other.with_tag(tag as i32).immediate_receive_into(scope, room));
                amlink_mpi::wait_all(&mut receives.collect::<Result<Vec<_>, _>>()?)
            })?;
            assert!(received == messages[..19_990]);
            amlink_mpi::wait_all(&mut requests).map(drop)
        })
    });
}

#[test]
fn a_hundred_thousand_posted_receives_are_matched_from_the_last() {
    suite(2).threads().mpi(|world| {
        let (other, mut received) = (world.process_at_rank(1 - world.rank()), vec![0; 100_000]);
        world.scope(|scope| {
            let source = |tag: i32| if tag % 2 == 0 { other } else { world.any_process() }.with_tag(tag);
            let receives =
                (0..).zip(&mut received).map(|(tag, room)| source(tag).immediate_receive_into(scope, room));
            let mut requests = receives.collect::<Result<Vec<_>, _>>()?;
            world.barrier()?;
            (0..100_000).rev().try_for_each(|tag| other.with_tag(tag).send(&tag))?;
            amlink_mpi::wait_all(&mut requests)
        })?;
        assert!(received.into_iter().eq(0..100_000));
        Ok(())
    });
}

#[test]
fn transfers_and_collectives_finish_while_a_rank_makes_no_call() {
    static ROUNDS: AtomicUsize = AtomicUsize::new(0);
    suite(2).threads().offloaded().mpi(|world| {
        let (other, sent) = (world.process_at_rank(1 - world.rank()), vec![world.rank(); 500_000]);
        let (mut received, mut sums, round) = (vec![7; sent.len()], vec![0; sent.len()], ROUNDS.load(SeqCst));
        world.barrier()?;
        world.scope(|scope| {
            let mut requests = [
                other.immediate_send(scope, &sent)?,
                other.immediate_receive_into(scope, &mut received)?,
                world.immediate_all_reduce_into(scope, &sent, &mut sums, Sum)?,
            ];
            let start = std::time::Instant::now();
            while world.rank() == 1 && ROUNDS.load(SeqCst) == round && start.elapsed() < WATCHDOG {
                std::thread::yield_now();
            }
            amlink_mpi::wait_all(&mut requests).inspect(|_| ROUNDS.store(round + 1, SeqCst))
        })?;
        assert!(received.iter().all(|&value| value == 1 - world.rank()) && sums.iter().all(|&sum| sum == 1));
        Ok(())
    });
}

#[test]
fn a_short_synchronous_send_waits_for_its_match_and_gives_its_credit_back_however_it_ends() {
    suite(2).mpi(|world| {
        let other = world.process_at_rank(1 - world.rank());
        let (synchronous, message, mut got) =
            (other.with_mode(SendMode::Synchronous), [7u8; 20_000], [0u8; 20_000]);
        // Each way, these are twice the credit.
        for round in 0..100 {
            world.scope(|scope| {
                let mut send = synchronous.immediate_send(scope, &message)?;
                world.barrier()?;
                assert_eq!(send.test()?, None);
                world.barrier()?;
                match round % 2 {
                    0 => send.cancel()?,
                    _ => assert_eq!((other.receive_into(&mut got)?.bytes(), got), (message.len(), message)),
                }
                assert_eq!(send.wait()?.is_cancelled(), round % 2 == 0);
                world.barrier()
            })?;
        }
        // Without credit, each would wait for the other's receive.
        other.send(&message)?;
        other.receive_into(&mut got).map(drop)
    });
}
