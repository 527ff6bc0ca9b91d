use crate::suite::{refused, suite};
use amlink_am::{AtomicOp, ErrorKind, GlobalPtr, Handler};

#[test]
fn teams_register_different_handlers_and_wait_for_their_own_messages() {
    suite(5).tiny_rings().passes(|rank| {
        let (team, total) = (rank.world().split(rank.id() % 2, 0)?, rank.state(0u64)?);
        let to = team.member((team.id() + 1) % team.ranks()).unwrap();
        if rank.id() % 2 == 0 {
            let pass: Handler<u64> = team.declare()?;
            team.define(pass, total, move |total, hops, cx| {
                *total += 1;
                (hops > 1).then(|| cx.send(pass, to, hops - 1));
            })?;
            (0..20).try_for_each(|_| rank.send(pass, to, 30))?;
            drop(rank.thread_handle().call(pass, to, 30)?);
            team.quiesce()?;
            assert_eq!(rank.with(total, |total| *total)?, 630);
            refused(rank.drop_handler(pass), ErrorKind::Stale, "declared by another team");
            team.drop_handler(pass)?;
        } else {
            let length = team.slice_handler((), |(), (), text: &str, _| text.len())?;
            assert_eq!(rank.call_slice(length, to, (), "four")?.wait()?, 4);
        }
        let echo = rank.handler((), |(), x: u8, _| x)?;
        assert_eq!(rank.call(echo, 0, 7)?.wait()?, 7);
        Ok(())
    });
}

#[test]
fn a_message_to_another_team_or_a_mismatched_registration_ends_the_job() {
    suite(4).fails(&["the sender is not in this rank's team"], |rank| {
        let handler = rank.world().split(rank.id() % 2, 0)?.handler((), |(), (): (), _| ())?;
        rank.barrier()?;
        rank.send(handler, rank.id() ^ 1, ())
    });
    suite(3).fails(&["the members of a team disagree", "the registration of a handler"], |rank| {
        let team = rank.world().duplicate()?;
        match rank.id() {
            0 => team.handler((), |(), _: u8, _| ()).map(drop),
            _ => team.handler((), |(), _: u16, _| ()).map(drop),
        }
    });
}

#[test]
fn teams_have_segments_with_parts_of_any_lengths_beside_the_worlds() {
    suite(5).both_routes().passes(|rank| {
        let team = rank.world().split(rank.id() % 2, 5 - rank.id())?;
        // One team has made more segments than the other.
        (0..rank.id() % 2).try_for_each(|_| rank.team_segment::<u8>(&team, 1, "one byte")?.free())?;
        let (segment, of_world) =
            (rank.team_segment::<u64>(&team, 3000 * team.id(), "rows")?, rank.segment::<u64>(1)?);
        let shared = rank.team_segment::<u32>(&rank.world(), 1, "counters")?;
        assert!((0..team.ranks()).all(|member| segment.part_len(member) == 3000 * member));
        rank.update(segment.at(1, 2999), AtomicOp::Add, 1)?;
        rank.put_slice(segment.at(1, 900 * team.id()), &[team.id() as u64; 900])?;
        rank.update(of_world.at(0, 0), AtomicOp::Add, 1)?;
        rank.update(shared.at(4, 0), AtomicOp::Add, 1)?;
        refused(rank.read(segment.at(0, 0)), ErrorKind::OutOfRange, "which has 0, of the array of rows from");
        refused(
            rank.read(segment.at(1, 0).on((rank.id() + 1) % 2)),
            ErrorKind::OutOfRange,
            "has no part of the array of rows",
        );
        segment.with_part(|part| {
            assert_eq!(part.len(), 3000 * team.id());
            assert!(team.id() != 1 || (part[899], part[900], part[2999]) == (0, 1, team.ranks() as u64));
            refused(rank.read(segment.at(1, 0)), ErrorKind::Stale, "is lent");
        })?;
        assert_eq!(segment.with_part_read_only(|_| rank.read(segment.at(1, 900)))??, 1);
        shared.with_part(|part| assert_eq!(part[0], if rank.id() == 4 { 5 } else { 0 }))?;
        assert_eq!(rank.read(of_world.at(0, 0))?, 5);
        let mut pointers = [GlobalPtr::NULL; 5];
        rank.world().allgather(&[segment.at(1, 0)], &mut pointers)?;
        refused(rank.read(pointers[(rank.id() + 1) % 2]), ErrorKind::Stale, "");
        segment.free()?;
        refused(rank.read(segment.at(1, 0)), ErrorKind::Stale, "has been freed");
        refused(segment.free(), ErrorKind::Stale, "has been freed");
        let huge = if team.id() == 1 { usize::MAX / 16 } else { 1 };
        refused(rank.team_segment::<u64>(&team, huge, "too much"), ErrorKind::Limit, "do not fit");
        Ok(())
    });
}

#[test]
fn members_that_lend_different_segments_get_no_slice() {
    suite(2).fails(&["disagree", "the array of"], |rank| {
        let team = rank.world().duplicate()?;
        let segments =
            [rank.team_segment::<u8>(&team, 1, "one")?, rank.team_segment::<u8>(&team, 1, "another")?];
        segments[rank.id()].with_part(|_| panic!("it got a slice"))
    });
}

#[test]
fn an_alltoallv_can_find_out_what_it_will_receive() {
    suite(3).passes(|rank| {
        let (world, me) = (rank.world(), rank.id());
        let sends = [0, 1, 2].map(|to| me * to);
        refused(
            world.alltoallv_to_vec(&[1u8; 99], &sends),
            ErrorKind::OutOfRange,
            "3 lengths that add up to the 99",
        );
        let (items, lens) = world.alltoallv_to_vec(&vec![me as u16; 3 * me], &sends)?;
        assert_eq!((items, lens), ([vec![1; me], vec![2; 2 * me]].concat(), vec![0, me, 2 * me]));
        Ok(())
    });
}
