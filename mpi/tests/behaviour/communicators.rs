use crate::refused;
use crate::suite::suite;
use amlink_mpi::{ErrorClass, Job, Key, Relation, Sum};

#[test]
fn several_partitions_of_a_grid_run_phases_on_all_or_chosen_groups() {
    suite(12).threads().mpi(|world| {
        let grid = world.create_grid(&[2, 0, 2])?;
        let [x, y, z] = grid.cartesian()?.rank_to_coordinates(grid.rank())?[..] else { panic!() };
        let (lines, planes, boxes) =
            (grid.partition(&[1, 3, 1])?, grid.partition(&[2, 3, 1])?, grid.partition(&[2, 2, 2])?);
        assert_eq!([lines.groups(), planes.groups(), boxes.groups()], [4, 2, 2]);
        assert_eq!([lines.index(), planes.index(), boxes.index()], [2 * x + z, z, y / 2]);
        assert_eq!(lines.run(|line| line.all_reduce(grid.rank(), Sum))?, 3 * (6 * x + z) + 6);
        assert_eq!(planes.run_on(&[1], |plane| plane.all_reduce(grid.rank(), Sum))?, (z == 1).then_some(36));
        assert_eq!(boxes.communicator().size(), if y < 2 { 8 } else { 4 });
        refused(planes.run_on(&[2], |_| Ok(())), ErrorClass::Group, "no group 2");
        refused(grid.partition(&[1, 1]), ErrorClass::Dims, "3 axes");
        refused(world.partition(&[1]), ErrorClass::Topology, "grid");
        refused(world.create_grid(&[5, 0]), ErrorClass::Dims, "12 ranks");
        Ok(())
    });
}

#[test]
fn a_duplicate_has_its_own_messages_and_only_the_inherited_attributes() {
    suite(2).mpi(|world| {
        let (private, shared) = (Key::new(), Key::inherited());
        world.set_attribute(&private, 1);
        world.set_attribute(&shared, "old");
        assert_eq!(world.set_attribute(&shared, "new").as_deref(), Some(&"old"));
        let copy = world.duplicate()?;
        assert!(
            copy.attribute(&private).is_none() && copy.delete_attribute(&shared).as_deref() == Some(&"new")
        );
        assert!(world.attribute(&shared).is_some() && copy.compare(world) == Relation::Congruent);
        copy.process_at_rank(1 - world.rank()).send(&1)?;
        world.process_at_rank(1 - world.rank()).send(&2)?;
        assert_eq!((world.any_process().receive::<i32>()?.0, copy.any_process().receive::<i32>()?.0), (2, 1));
        let near = (0..2).filter(|&rank| world.job_rank().shares_memory_with(rank)).count();
        assert_eq!(world.split_shared(0)?.unwrap().size(), near);
        Ok(())
    });
}

#[test]
fn a_deadlock_names_the_line_and_an_abort_the_rank() {
    let job = Job::threads(2).timeout(crate::suite::WATCHDOG);
    let stuck = amlink_mpi::run_job(&job, |world| world.any_process().receive::<u8>());
    refused(stuck.clone(), ErrorClass::Other, concat!("wait for an MPI message at ", file!()));
    refused(stuck, ErrorClass::Other, ", with any tag on the world from any rank");
    let aborted =
        amlink_mpi::run_job(
            &job,
            |world| if world.rank() == 1 { Err(world.abort(3)) } else { world.barrier() },
        );
    refused(aborted, ErrorClass::ProcAborted, "rank 1 aborted with status 3");
}

#[test]
fn an_error_keeps_its_kind_and_its_rank_between_the_crates() {
    use amlink_mpi::am::{Error, ErrorKind};
    let job = amlink_mpi::Job::threads(2).timeout(crate::suite::WATCHDOG);
    let failure = amlink_mpi::run_job(&job, |world| {
        assert_eq!(
            Error::from(world.process_at_rank(2).send(&0u8).unwrap_err()).kind(),
            ErrorKind::OutOfRange
        );
        world.this_process().with_tag(3).send(&0u8)?;
        world.any_process().with_tag(4).receive::<u8>()
    });
    let failure = Error::from(failure.unwrap_err());
    assert_eq!((failure.kind(), failure.failed_rank()), (ErrorKind::Deadlock, Some(0)));
    assert!(
        failure.to_string().contains("and has not received a message from rank 1 with tag 3"),
        "{failure}"
    );
}
