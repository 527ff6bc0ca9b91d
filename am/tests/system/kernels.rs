//! What other kernels and machines do, and what signals, core dumps and valgrind see.

use crate::seccomp::{self, Test};
use crate::suite::{itself, next};
use crate::{CASE, case, prepared};
use amlink_am::Job;
use amlink_launch::{Launcher, Outcome};
use amlink_offload::allowed_cores;
use std::fs::{read_dir, read_to_string};
use std::process::Command;

#[test]
fn a_segment_is_allocated_although_a_timer_interrupts_every_long_call() {
    let interrupted =
        || seccomp::fail(libc::SYS_fallocate, &[(1, Test::Eq, 0), (3, Test::Gt, 100_000)], libc::EINTR);
    prepared(2, interrupted).passes(|rank| {
        let segment = rank.segment::<u8>(5_000_001)?;
        rank.put(segment.at(next(rank), 5_000_000), 7)?;
        rank.with_part(&segment, |part| assert_eq!(part.iter().map(|&byte| u32::from(byte)).sum::<u32>(), 7))
    });
}

#[test]
fn threads_are_pinned_on_a_machine_with_more_than_1024_cores() {
    let large = || seccomp::fail(libc::SYS_sched_getaffinity, &[(1, Test::Lt, 4096 / 8)], libc::EINVAL);
    prepared(2, large).passes(|rank| {
        assert!(rank.placement().pinned && !allowed_cores().is_empty());
        assert_eq!(allowed_cores(), rank.placement().cores);
        Ok(())
    });
}

#[test]
fn the_librarys_threads_block_the_programs_signals_but_not_their_own_faults() {
    let folder = tempfile::tempdir().unwrap();
    prepared(1, || ()).variable("AMLINK_PROFILE", folder.path()).passes(|_| {
        let mask = |status: String| {
            u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap(), 16)
                .unwrap()
        };
        assert_eq!(mask(read_to_string("/proc/thread-self/status").unwrap()), 0);
        // The harness's main thread comes first. A thread that is still starting blocks all signals.
        let others = || {
            let threads = read_dir("/proc/self/task")
                .unwrap()
                .skip(1)
                .map(|thread| thread.unwrap().path().join("status"));
            threads
                .map(|status| mask(read_to_string(status).unwrap()))
                .filter(|&mask| mask != 0)
                .collect::<Vec<_>>()
        };
        let has = |mask: u64, signal: i32| mask >> (signal - 1) & 1 == 1;
        while others().iter().any(|&mask| has(mask, libc::SIGSEGV)) {
            std::thread::yield_now();
        }
        let signals = [libc::SIGINT, libc::SIGALRM, libc::SIGUSR1, libc::SIGPROF, libc::SIGCHLD];
        let blocking = others().into_iter().filter(|&mask| signals.iter().all(|&signal| has(mask, signal)));
        assert_eq!(blocking.count(), 3, "the co-processor, the profile's writer and the timer");
        Ok(())
    });
}

#[test]
fn a_core_dump_leaves_out_the_queues_and_keeps_the_segments() {
    prepared(2, || ()).passes(|rank| {
        rank.segment::<u8>(1)?;
        let maps = read_to_string("/proc/self/smaps").unwrap();
        let is_dumped = |file: &str| {
            let mut rest =
                maps.lines().skip_while(|line| !line.ends_with(&format!("memfd:{file} (deleted)")));
            !rest.find(|line| line.starts_with("VmFlags:")).unwrap().contains(" dd")
        };
        assert_eq!(["amlink", "amlink-regions"].map(is_dumped), [false, true]);
        Ok(())
    });
}

#[test]
fn a_forked_child_that_exits_disturbs_nothing() {
    prepared(2, || ()).passes(|rank| {
        let segment = rank.segment::<u8>(1)?;
        rank.put(segment.at(rank.id(), 0), 7)?;
        let mut status = -1;
        // SAFETY: the child only exits, and the parent waits with the address of an integer.
        unsafe {
            match libc::fork() {
                0 => libc::exit(0),
                child => libc::waitpid(child, &raw mut status, 0),
            }
        };
        rank.barrier()?;
        assert_eq!((status, rank.read(segment.at(next(rank), 0))?), (0, 7));
        Ok(())
    });
}

#[test]
fn valgrind_finds_no_error_in_a_job_of_processes_or_of_threads() {
    if case().is_some() {
        return drop(Job::new().ranks(2).run(crate::limits::exercise).unwrap());
    }
    let Some([valgrind, options @ ..]) = crate::valgrind::prefix() else { return };
    let command = |transport| {
        let (mut command, inner) = (Command::new(valgrind), itself());
        command.args(options).args(inner.get_args()).env(CASE, "any").env("AMLINK_TRANSPORT", transport);
        command
    };
    let (outcome, [_, said]) =
        Launcher::new(2, || command("shm")).within(std::time::Duration::from_secs(240)).capture().unwrap();
    assert!(outcome == Outcome::Succeeded && said.is_empty(), "{outcome:?}: {said}");
    let threads = command("tcp").output().unwrap();
    assert!(
        threads.status.success() && threads.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&threads.stderr)
    );
}
