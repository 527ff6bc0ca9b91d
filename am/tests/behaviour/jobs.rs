use crate::suite::{WATCHDOG, refused, suite};
use amlink_am::{Error, ErrorKind, Job, Offload, Rank, Result};

fn job(ranks: usize) -> Job {
    Job::threads(ranks).timeout(WATCHDOG)
}

fn id(rank: &Rank) -> Result<usize> {
    Ok(rank.id())
}

#[test]
fn joining_a_job_leaves_the_signal_handlers_alone() {
    let caught = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        // The C library takes two real-time signals when it starts a thread.
        u64::from_str_radix(mask.trim(), 16).unwrap() % (1 << 31)
    };
    let before = caught();
    suite(2).processes().modes(&[amlink_am::Offload::Auto]).passes(|rank| {
        assert_eq!(caught(), before);
        rank.barrier()
    });
}

#[test]
fn jobs_run_side_by_side_and_a_failed_assertion_fails_only_its_own() {
    let outcomes = std::thread::scope(|scope| {
        let run = |bad: usize| {
            job(3).run(|rank| {
                assert_ne!(rank.id(), bad, "the wrong rank");
                rank.barrier().and(id(rank))
            })
        };
        [9, 1, 9].map(|bad| scope.spawn(move || run(bad))).map(|thread| thread.join().unwrap())
    });
    let [first, failed, last] = outcomes;
    assert_eq!([first.unwrap(), last.unwrap()], [[0, 1, 2]; 2]);
    refused(failed, ErrorKind::Failed, "rank 1 panicked: assertion `left != right` failed: the wrong rank");
}

#[test]
fn run_returns_the_programs_own_error() {
    let body = |rank: &Rank| -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        ["1", "1", "x"][rank.id()].parse::<u8>()?;
        Ok(rank.barrier()?)
    };
    assert!(job(3).run(body).unwrap_err().is::<std::num::ParseIntError>());
}

#[test]
fn bad_settings_are_refused_with_the_values_allowed() {
    refused(job(0).run(id), ErrorKind::Setting, "from 1 to 1048576");
    refused(job(1).ring_bytes(1000).run(id), ErrorKind::Setting, "a power of two");
    refused(job(1).overflow_bytes(1).run(id), ErrorKind::Setting, "4KiB or more");
    refused(
        job(1).offload(Offload::On).offload_cores(&[8191]).run(id),
        ErrorKind::Setting,
        "names core 8191",
    );
    refused("sideways".parse::<Offload>(), ErrorKind::Setting, "auto, on or off");
}

#[test]
fn a_pinned_rank_and_its_threads_keep_to_its_cores() {
    suite(2).with(|job| job.pin(true).cores_per_rank(1)).passes(|rank| {
        let place = rank.placement();
        assert_eq!((place.host_rank, place.host_ranks, place.cores.len()), (rank.id(), 2, 1));
        assert_eq!(std::thread::spawn(amlink_offload::allowed_cores).join().unwrap(), place.cores);
        assert_eq!(place.coprocessor_core.is_some(), rank.offload() != Offload::Off);
        Ok(())
    });
}

#[test]
fn handlers_run_on_the_threads_that_the_mode_says() {
    suite(1).modes(&[Offload::Off, Offload::On]).passes(|rank| {
        let mine = std::thread::current().id();
        let is_mine = rank.handler((), move |(), (), _| u8::from(std::thread::current().id() == mine))?;
        assert_eq!(rank.call(is_mine, 0, ())?.wait()? == 1, rank.offload() == Offload::Off);
        Ok(())
    });
}

#[test]
fn a_joined_rank_can_finish_and_its_thread_handles_then_refuse() -> Result<(), Error> {
    let rank = Job::threads(1).join()?;
    let (handle, sink) = (rank.thread_handle(), rank.handler((), |(), (), _| ())?);
    rank.finish()?;
    refused(handle.send(sink, 0, ()), ErrorKind::Stale, "has finished");
    Ok(())
}

#[test]
fn a_handler_has_a_deep_stack_on_either_thread() {
    suite(1).threads().passes(|rank| {
        let deep = rank.handler((), |(), i: usize, _| std::hint::black_box(&mut [1u8; 3 << 20])[i])?;
        assert_eq!(rank.call(deep, 0, 5)?.wait()?, 1);
        Ok(())
    });
}
