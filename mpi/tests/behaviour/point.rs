use crate::suite::suite;
use crate::{neighbours, refused};
use amlink_mpi::{Communicator, Datatype, Equivalence, ErrorClass, MutView, SendMode, View};

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + seed * 31) % 251) as u8).collect()
}

#[test]
fn messages_of_every_size_and_mode_arrive_whole_and_in_order() {
    let lens = [0, 1, 8, 24, 25, 47, 48, 49, 16_368, 16_369, 32_768, 32_769, 65_473, 1_300_000];
    let modes = [SendMode::Standard, SendMode::Synchronous, SendMode::Buffered];
    for suite in [suite(3), suite(2).tiny_rings()] {
        suite.mpi(|world| {
            let (next, previous) = neighbours(world);
            let messages = lens.map(|len| pattern(world.rank(), len));
            world.attach_buffer(4 << 20)?;
            world.scope(|scope| {
                let mut requests = Vec::new();
                for (message, mode) in messages.iter().flat_map(|message| modes.map(|mode| (message, mode))) {
                    let to = world.process_at_rank(next).with_tag(requests.len() as i32).with_mode(mode);
                    requests.push(to.immediate_send(scope, message)?);
                }
                for tag in 0..requests.len() {
                    let (message, status) = world.any_process().receive_vec::<u8>()?;
                    assert_eq!((status.source_rank(), status.tag()), (previous, tag as i32));
                    assert!(message == pattern(previous, lens[tag / 3]));
                }
                amlink_mpi::wait_all(&mut requests)
            })?;
            assert_eq!(world.detach_buffer()?, 4 << 20);
            Ok(())
        });
    }
}

#[test]
fn a_column_goes_into_a_reversed_row_and_a_view_cannot_leave_its_slice() {
    const N: usize = 9000;
    suite(2).mpi(|world| {
        let (other, element) = (world.process_at_rank(1 - world.rank()), u64::equivalent_datatype());
        let (matrix, mut row) = (Vec::from_iter(0..3 * N as u64), vec![0u64; N]);
        let column = Datatype::vector(N, 1, 3, &element)?;
        let reversed = Datatype::heterogeneous_indexed(
            &[(8 * (N as isize - 1), 1)],
            &Datatype::vector(N, 1, -1, &element)?,
        )?;
        let into = &mut MutView::with_count_and_datatype(&mut row, 1, &reversed);
        let status =
            other.send_receive_into(&View::with_count_and_datatype(&matrix[1..], 1, &column), other, into)?;
        assert!(status.count(&element) == Some(N) && row.iter().rev().eq(matrix.iter().skip(1).step_by(3)));
        refused(
            other.send(&View::with_count_and_datatype(&matrix[3..], 1, &column)),
            ErrorClass::Buffer,
            "outside",
        );
        refused(Datatype::vector(1 << 40, 1 << 40, 1, &element), ErrorClass::Count, "larger than any memory");

        let (mut packed, mut head) = (Vec::new(), 0u8);
        amlink_mpi::pack(&7u8, &mut packed)?;
        amlink_mpi::pack(&View::with_count_and_datatype(&matrix, 1, &column), &mut packed)?;
        let mut rest = &packed[..];
        amlink_mpi::unpack(&mut rest, &mut head)?;
        amlink_mpi::unpack(&mut rest, &mut row)?;
        assert!(head == 7 && row.iter().eq(matrix.iter().step_by(3)));
        refused(amlink_mpi::unpack(&mut rest, &mut head), ErrorClass::Truncate, "0 are left");
        Ok(())
    });
}

#[test]
fn mistakes_are_refused_and_the_job_goes_on() {
    suite(2).threads().mpi(|world| {
        let other = world.process_at_rank(1 - world.rank());
        refused(world.process_at_rank(2).send(&1), ErrorClass::Rank, "no rank 2");
        refused(world.any_process().send(&1), ErrorClass::Rank, "name one");
        refused(other.with_tag(-2).probe(), ErrorClass::Tag, "no tag");
        refused(other.with_mode(SendMode::Buffered).send(&1), ErrorClass::Buffer, "516 bytes");
        for len in [3, 100_000] {
            let mut room = [0u8; 2];
            refused(
                other.send_receive_into(&pattern(1, len), other, &mut room),
                ErrorClass::Truncate,
                "only 2",
            );
            assert_eq!(room, [31, 32]);
        }
        other.send(&1u8).and_then(|()| other.send(&[1u8; 3]))?;
        refused(other.receive::<u32>(), ErrorClass::Count, "u32");
        refused(other.receive_vec::<u16>(), ErrorClass::Count, "3 bytes");
        assert_eq!(world.process_at_rank(None).receive_into(&mut 0)?.bytes(), 0);
        Ok(())
    });
}

#[test]
fn persistent_requests_own_their_buffers_and_are_completed_in_every_way() {
    suite(2).mpi(|world| {
        let other = world.process_at_rank(1 - world.rank());
        let mut requests = [other.receive_init(vec![0; 20_000])?, other.send_init(vec![0; 20_000])?];
        for round in 0..6 {
            requests[1].buffer()?.fill(round);
            requests.iter_mut().try_for_each(|request| request.start())?;
            refused(requests[0].buffer(), ErrorClass::Request, "not active");
            refused(requests[0].start(), ErrorClass::Request, "not active");
            let mut ended = 0;
            while ended < 2 {
                ended += match round {
                    0 => amlink_mpi::wait_any(&mut requests)?.iter().len(),
                    1 => amlink_mpi::test_any(&mut requests)?.iter().len(),
                    2 => amlink_mpi::wait_some(&mut requests)?.len(),
                    3 => amlink_mpi::test_some(&mut requests)?.len(),
                    4 => amlink_mpi::test_all(&mut requests)?.map_or(0, |all| all.len()),
                    _ => requests[ended].test()?.iter().len(),
                };
            }
            assert!(amlink_mpi::wait_any(&mut requests)?.is_none());
            assert!(requests[0].buffer()?.iter().all(|&value| value == round));
        }
        Ok(())
    });
}

#[test]
fn a_dropped_send_goes_on_and_a_dropped_receive_or_message_holds_nothing_up() {
    suite(2).mpi(|world| {
        let (other, mut message, mut never) =
            (world.process_at_rank(1 - world.rank()), pattern(0, 100_000), 5);
        world.scope(|scope| {
            drop(other.immediate_receive_into(scope, &mut never)?);
            world.barrier()?;
            (0..2).try_for_each(|_| other.immediate_send(scope, &message).map(drop))
        })?;
        message.fill(0);
        drop(other.matched_probe()?);
        other.receive_into(&mut message)?;
        assert!(never == 5 && message == pattern(0, 100_000));
        world.scope(|scope| {
            let mut request = other.with_tag(1).immediate_send(scope, &message)?;
            request.cancel()?;
            assert!(request.wait()?.is_cancelled());
            world.barrier()
        })?;
        assert!(other.immediate_probe()?.is_none());
        Ok(())
    });
}

#[test]
fn a_leaked_request_never_touches_its_buffer_again() {
    suite(2).fails(&["rank 0", "a request was leaked"], |rank| {
        let world = Communicator::attach(rank)?;
        let (other, mut buffer) = (world.process_at_rank(1 - world.rank()), vec![0; 100]);
        if world.rank() == 0 {
            world.scope(|scope| other.immediate_receive_into(scope, &mut buffer).map(std::mem::forget))?;
        }
        world.barrier()?;
        other.send(&[1; 100])?;
        let outcome = rank.quiesce();
        assert_eq!(buffer, [0; 100]);
        outcome
    });
    suite(2).threads().fails(&["outlived the scope of its buffer"], |rank| {
        let (world, mut buffer) = (Communicator::attach(rank)?, [0; 100]);
        if world.rank() == 0 {
            let root = world.process_at_rank(1);
            world.scope(|scope| root.immediate_broadcast_into(scope, &mut buffer).map(std::mem::forget))?;
        }
        rank.barrier()?;
        if world.rank() == 1 {
            let mut ones = [1; 100];
            world.scope(|scope| world.this_process().immediate_broadcast_into(scope, &mut ones)?.wait())?;
        }
        let outcome = rank.quiesce();
        assert_eq!(buffer, [0; 100]);
        outcome
    });
}

#[test]
fn a_generalised_request_ends_when_another_thread_says_so() {
    suite(1).mpi(|world| {
        world.scope(|scope| {
            let [(first, kept), (second, broken), (third, unwanted)] =
                [(); 3].map(|()| scope.generalised_request());
            let mut requests = [first, second];
            drop(third);
            assert!(
                unwanted.is_cancelled()
                    && !kept.is_cancelled()
                    && amlink_mpi::test_any(&mut requests)?.is_none()
            );
            std::thread::spawn(|| kept.complete(12));
            let (place, status) = amlink_mpi::wait_any(&mut requests)?.unwrap();
            assert_eq!((place, status.bytes(), status.is_cancelled()), (0, 12, false));
            std::thread::spawn(move || {
                while !broken.is_cancelled() {
                    std::thread::yield_now()
                }
            });
            requests[1].cancel()?;
            assert!(requests[1].wait()?.is_cancelled());
            Ok(())
        })
    });
}

#[test]
fn requests_can_be_awaited_beside_calls() {
    suite(2).mpi(|world| {
        let (rank, other) = (world.job_rank(), world.process_at_rank(1 - world.rank()));
        let echo = rank.handler((), |(), x: usize, _| x)?;
        let (sent, mut received, mut short) = (vec![7u8; 1 << 20], vec![0u8; 1 << 20], [0u8; 1]);
        world.scope(|scope| -> amlink_mpi::Result<()> {
            let ((generalised, promise), mut tasks) = (scope.generalised_request(), rank.tasks());
            tasks.spawn(other.immediate_receive_into(scope, &mut received[..])?.map(|status| status.bytes()));
            tasks.spawn(generalised.map(|status| status.bytes()));
            tasks.spawn(other.immediate_send(scope, &sent[..])?.map(|_| 0));
            tasks.spawn(world.immediate_barrier(scope)?.map(|_| 1));
            tasks.spawn(
                rank.call(echo, 0, 5)?.map(|x| (std::thread::spawn(move || promise.complete(3)), x).1),
            );
            assert_eq!(tasks.wait_all()?, [1 << 20, 3, 0, 1, 5]);
            let mut truncated = other.immediate_receive_into(scope, &mut short[..])?;
            other.send(&[1u8, 2][..])?;
            refused(rank.block_on(async { Ok((&mut truncated).await) })?, ErrorClass::Truncate, "");
            Ok(())
        })?;
        assert_eq!(received, sent);
        Ok(())
    });
}
