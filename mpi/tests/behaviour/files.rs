use crate::suite::suite;
use crate::{refused, seccomp};
use amlink_mpi::{Communicator, Datatype, Equivalence, ErrorClass, Mode, Pointer, Result};
use std::io::SeekFrom;

/// A path that all ranks know, with the folder that rank 0 keeps it in.
fn path(world: &Communicator) -> Result<(String, tempfile::TempDir)> {
    let folder = tempfile::tempdir().unwrap();
    let mut path = folder.path().join("file").display().to_string();
    world.job_rank().world().broadcast_value(0, &mut path)?;
    Ok((path, folder))
}

#[test]
fn interleaved_writes_leave_the_holes_alone_and_read_back_up_to_the_end() {
    const EACH: usize = 150_000;
    suite(3).mpi(|world| {
        let ((path, _folder), element, rank) = (path(world)?, u32::equivalent_datatype(), world.rank());
        let file = world.open_file(&path, Mode::read_write().create())?;
        file.write_all(Pointer::At(0), &vec![7u32; if rank == 0 { 8 * EACH } else { 0 }])?;
        file.set_view(
            8 * rank as u64,
            &element,
            &Datatype::resized(0, 32, &Datatype::contiguous(2, &element)?)?,
        )?;
        let (own, mut back) =
            (Vec::from_iter((0..2 * EACH).map(|at| (10 * at + rank) as u32)), vec![0; 2 * EACH + 5]);
        file.write(Pointer::Individual, &own[..3])?;
        file.write_all(Pointer::Individual, &own[3..])?;
        assert_eq!(file.read_all_into(Pointer::At(0), &mut back)?.count(&element), Some(2 * EACH));
        file.seek(SeekFrom::End(-1))?;
        assert!(back.starts_with(&own) && file.position(Pointer::Individual)? == 2 * EACH as u64 - 1);
        let expected = (0..8 * EACH)
            .map(|at| if at % 8 >= 6 { 7 } else { 10 * (at / 8 * 2 + at % 2) + at % 8 / 2 } as u32);
        assert!(std::fs::read(&path).unwrap().into_iter().eq(expected.flat_map(u32::to_ne_bytes)));
        file.close()
    });
}

#[test]
fn the_shared_pointer_gives_each_record_its_own_place_and_atomic_writes_do_not_mix() {
    suite(3).mpi(|world| {
        let ((path, _folder), letter) = (path(world)?, b'a' + world.rank() as u8);
        let file = world.open_file(&path, Mode::read_write().create_new().delete_on_close())?;
        file.write_all(Pointer::Shared, &vec![letter; world.rank()])?;
        (0..20).try_for_each(|_| file.write(Pointer::Shared, &[letter; 5]).map(drop))?;
        file.sync()?;
        let mut bytes = std::fs::read(&path).unwrap();
        assert!(
            bytes.len() == 303
                && bytes.starts_with(b"bcc")
                && bytes[3..].chunks(5).all(|record| record == [record[0]; 5])
        );
        file.set_atomic(true)?;
        file.set_view(0, &u8::equivalent_datatype(), &Datatype::resized(0, 2, &u8::equivalent_datatype())?)?;
        for _ in 0..10 {
            file.write(Pointer::At(0), &[letter; 303])?;
            file.read_into(Pointer::At(0), &mut bytes)?;
            assert!(bytes.iter().all(|&byte| byte == bytes[0]));
        }
        file.close()?;
        assert!(!std::fs::exists(&path).unwrap());
        Ok(())
    });
}

#[test]
fn a_full_disk_or_a_bad_path_fails_at_every_rank_concerned() {
    suite(2).threads().mpi(|world| {
        let ((path, _folder), byte) = (path(world)?, u8::equivalent_datatype());
        refused(world.open_file(&path, Mode::read_only()), ErrorClass::NoSuchFile, &path);
        refused(
            world.open_file("/dev/full", Mode::write_only().create_new()),
            ErrorClass::FileExists,
            "/dev/full",
        );
        refused(world.open_file("/", Mode::read_only()), ErrorClass::BadFile, "directory");
        refused(
            world.open_file(["/dev/full", "/dev/full/x"][world.rank()], Mode::read_only()),
            ErrorClass::BadFile,
            "/dev/full/x",
        );
        let full = world.open_file("/dev/full", Mode::write_only())?;
        refused(full.write(Pointer::At(0), &1), ErrorClass::NoSpace, "cannot write /dev/full");
        refused(full.read_into(Pointer::At(0), &mut 1), ErrorClass::Access, "only for writing");
        refused(full.write(Pointer::At(u64::MAX), &1), ErrorClass::Arg, "beyond");
        refused(
            full.set_view(0, &byte, &Datatype::indexed(&[(3, 1), (0, 1)], &byte)?),
            ErrorClass::Type,
            "in order",
        );
        full.set_view(world.rank() as u64, &byte, &Datatype::resized(0, 2, &byte)?)?;
        refused(full.write_all(Pointer::At(0), &[1u8; 100]), ErrorClass::NoSpace, "cannot write");
        full.close()
    });
}

#[test]
fn accesses_as_requests_move_the_same_pointers() {
    suite(2).threads().mpi(|world| {
        let ((path, _folder), own) = (path(world)?, [world.rank() as u8; 3]);
        let (file, mut halves) = (world.open_file(&path, Mode::read_write().create())?, [[9u8; 6]; 2]);
        let [first, second] = &mut halves;
        let statuses = world.scope(|scope| {
            file.immediate_write(scope, Pointer::At(6 + 2 * world.rank() as u64), &own[..2])?.wait()?;
            file.begin_write_all(scope, Pointer::Shared, &own)?.wait()?;
            let first = file.begin_read_all_into(scope, Pointer::Individual, first)?;
            amlink_mpi::wait_all(&mut [first, file.immediate_read_into(scope, Pointer::Individual, second)?])
        })?;
        assert_eq!((halves, statuses[1].bytes()), ([[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 9, 9]], 4));
        file.close()
    });
}

#[test]
fn a_view_may_overlap_itself_only_for_reading() {
    suite(1).threads().mpi(|world| {
        let ((path, _folder), byte) = (path(world)?, u8::equivalent_datatype());
        std::fs::write(&path, b"0123456").unwrap();
        let (within, across) = (
            Datatype::indexed(&[(0, 3), (1, 1), (1, 2)], &byte)?,
            Datatype::resized(0, 2, &Datatype::contiguous(3, &byte)?)?,
        );
        let file = world.open_file(&path, Mode::read_only())?;
        for (filetype, expected) in [(&within, &b"0121123454456"[..]), (&across, b"0122344566")] {
            let mut read = [0u8; 20];
            file.set_view(0, &byte, filetype)?;
            let len = file.read_into(Pointer::Individual, &mut read)?.bytes();
            assert_eq!(&read[..len], expected);
        }
        let file = world.open_file(&path, Mode::read_write())?;
        refused(file.set_view(0, &byte, &within), ErrorClass::Type, "overlap only for reading");
        file.set_view(0, &byte, &across)?;
        refused(file.write(Pointer::At(0), &[0u8; 4]), ErrorClass::Type, "overlaps the next");
        Ok(())
    });
}

#[test]
fn room_is_made_on_a_file_system_that_cannot_allocate_and_the_data_stays() {
    suite(2).processes().modes(&[amlink_am::Offload::Off]).mpi(|world| {
        let (path, _folder) = path(world)?;
        let files =
            [Mode::write_only().create(), Mode::read_write()].map(|mode| world.open_file(&path, mode));
        seccomp::fail(libc::SYS_fallocate, &[], libc::EOPNOTSUPP);
        for (file, bytes) in files.into_iter().zip([100_000, 300_001]) {
            let file = file?;
            file.write_all(Pointer::At(world.rank() as u64), &7u8)?;
            file.preallocate(bytes)?;
            let found = std::fs::read(&path).unwrap();
            assert!(
                found.len() as u64 == bytes
                    && found[..2] == [7, 7]
                    && found[2..].iter().all(|&byte| byte == 0)
            );
            assert!(
                std::os::unix::fs::MetadataExt::blocks(&std::fs::metadata(&path).unwrap()) * 512 >= bytes
            );
            file.close()?;
        }
        Ok(())
    });
}

#[test]
fn with_offload_a_write_goes_on_while_the_program_makes_no_call() {
    suite(1).processes().mpi(|world| {
        let ((path, _folder), data) = (path(world)?, vec![7u8; 3 << 20]);
        let io_threads = || {
            let names = std::fs::read_dir("/proc/self/task")
                .unwrap()
                .flat_map(|task| std::fs::read(task.unwrap().path().join("comm")));
            names.filter(|name| name == b"amlink-io\n").count()
        };
        let (file, before) = (world.open_file(&path, Mode::write_only().create())?, io_threads());
        world.scope(|scope| {
            let mut request = file.immediate_write(scope, Pointer::At(0), &data)?;
            while std::fs::read(&path).unwrap() != data {
                std::thread::yield_now();
            }
            let has_offload = world.job_rank().offload() != amlink_am::Offload::Off;
            // Simulated hosts share their process with other tests.
            assert!(crate::suite::is_simulated() || (before, io_threads()) == (0, has_offload.into()));
            assert_eq!(request.wait()?.bytes(), data.len());
            file.close()
        })
    });
}

#[test]
fn a_split_write_is_in_the_file_for_all_once_it_has_ended_and_its_failure_reaches_all() {
    suite(2).mpi(|world| {
        let ((path, _folder), byte, rank) = (path(world)?, u8::equivalent_datatype(), world.rank());
        let (file, own) = (world.open_file(&path, Mode::write_only().create())?, vec![rank as u8; 1_500_000]);
        file.set_view(rank as u64, &byte, &Datatype::resized(0, 2, &byte)?)?;
        world.scope(|scope| {
            let request = file.begin_write_all(scope, Pointer::At(0), &own)?;
            world.job_rank().block_on(async { Ok(request.await) })?
        })?;
        assert!(std::fs::read(&path).unwrap() == [0, 1].repeat(own.len()));
        let full = world.open_file("/dev/full", Mode::write_only())?;
        refused(
            world.scope(|scope| full.immediate_write(scope, Pointer::At(0), &own)?.wait()),
            ErrorClass::NoSpace,
            "/dev/full",
        );
        refused(
            world.scope(|scope| full.begin_write_all(scope, Pointer::At(0), &own[..rank])?.wait()),
            ErrorClass::NoSpace,
            "",
        );
        file.close().and(full.close())
    });
}
