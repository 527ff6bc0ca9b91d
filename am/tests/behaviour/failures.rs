use crate::suite::suite;
use amlink_am::{ErrorKind, Offload, Rank, Result};
use rustix::process::{Signal, getpid, kill_process};

/// Rank 1 does `fault` while the others are in a barrier, in a long transfer to it, and at the end of the job.
fn amid_waits(rank: &Rank, fault: impl Fn() -> Result<()>) -> Result<()> {
    let sink = rank.slice_handler((), |(), (), _: &[u8], _| ())?;
    let waited = match rank.id() {
        0 => rank.barrier(),
        1 => return fault(),
        2 => (0..).try_for_each(|_| rank.send_slice(sink, 1, (), &vec![0u8; 4 << 20][..])),
        _ => return Ok(()),
    };
    assert_eq!(waited.as_ref().unwrap_err().failed_rank(), Some(1));
    assert_eq!(rank.poll().unwrap_err().failed_rank(), Some(1));
    waited
}

#[test]
fn a_panic_or_an_error_ends_every_wait_and_names_its_rank() {
    suite(4).fails(&["rank 1 panicked: boom"], |rank| amid_waits(rank, || panic!("boom")));
    suite(4).fails(&["there is no rank 9"], |rank| amid_waits(rank, || rank.completion(9).map(drop)));
}

#[test]
fn a_process_that_exits_aborts_or_is_killed_ends_the_job() {
    let processes = suite(4).processes();
    processes
        .fails(&["rank 1 exited before", "[status 1]"], |rank| amid_waits(rank, || std::process::exit(0)));
    processes.fails(&["rank 1 exited with status 7", "[status 7]"], |rank| {
        amid_waits(rank, || std::process::exit(7))
    });
    for (signal, name) in [(Signal::KILL, "SIGKILL"), (Signal::TERM, "SIGTERM")] {
        let die = || {
            kill_process(getpid(), signal).map(|()| std::thread::park()).map_err(|error| panic!("{error}"))
        };
        processes.fails(&["rank 1 was killed", name], |rank| amid_waits(rank, die));
    }
}

#[test]
fn a_panic_in_a_handler_ends_the_job_even_during_shutdown() {
    suite(3).fails(&["rank 2 panicked in a handler: bad 5"], |rank| {
        let check = rank.handler((), |(), x: u8, _| assert!(x != 5, "bad {x}"))?;
        rank.send(check, 2, 5)
    });
}

#[test]
fn a_handler_that_sends_to_no_rank_ends_the_job() {
    suite(2).fails(&["rank 1 failed to send from a handler", "no rank 7"], |rank| {
        let sink = rank.handler((), |(), (), _| ())?;
        rank.send(rank.handler((), move |(), (), cx| cx.send(sink, 7, ()))?, 1, ())
    });
}

#[test]
fn ranks_that_disagree_are_named_with_the_difference() {
    let three = suite(3);
    three.fails(&["rank 0 is in a barrier", "rank 2 is in quiescence", "failures.rs"], |rank| {
        if rank.id() == 2 { rank.quiesce() } else { rank.barrier() }
    });
    three.fails(&["rank 0 is in the end of the job at am/tests/", "rank 1 is in a barrier"], |rank| {
        if rank.id() == 1 { rank.barrier() } else { Ok(()) }
    });
    three.fails(&["Handler<u8>", "Handler<u16>"], |rank| match rank.id() {
        0 => rank.handler((), |(), _: u8, _| ()).map(drop),
        _ => rank.handler((), |(), _: u16, _| ()).map(drop),
    });
    three.fails(&["5 elements", "6 elements"], |rank| rank.segment::<u8>(5 + rank.id()).map(drop));
    three.fails(&[concat!("(the segment of 1 elements from ", file!())], |rank| {
        rank.free([rank.segment::<u8>(1)?, rank.segment(1)?][rank.id() % 2])
    });
}

#[test]
fn a_time_out_says_what_each_rank_waits_for() {
    let limited = suite(2).modes(&[Offload::Auto]).with(|job| job.timeout(std::time::Duration::from_secs(2)));
    // Across TCP, a process sees only its own host.
    let limited = if crate::suite::over_network() { limited.threads() } else { limited };
    limited.fails(
        &["time limit of 2s", "rank 0 waits for a barrier at", "rank 1 waits for a condition"],
        |rank| {
            let _may_still_send = rank.thread_handle();
            let waited = if rank.id() == 0 { rank.barrier() } else { rank.wait_until((), |()| false) };
            waited.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::TimedOut))
        },
    );
}

#[test]
fn the_job_goes_on_after_a_rank_was_stopped_for_thirty_seconds() {
    suite(2).processes().modes(&[Offload::Auto]).passes(|rank| {
        let (ask, sum) = (rank.handler((), |(), (), _| std::process::id())?, rank.state(0u32)?);
        let add = rank.handler(sum, |sum, x: u32, _| *sum += x)?;
        if rank.id() == 0 {
            let pid = rustix::process::Pid::from_raw(rank.call(ask, 1, ())?.wait()? as i32).unwrap();
            kill_process(pid, Signal::STOP).unwrap();
            // A process stops only once the thread that got the signal runs. Until then the job could end, and leave
            // nobody to continue it.
            let status = format!("/proc/{}/status", pid.as_raw_nonzero());
            while !std::fs::read_to_string(&status).unwrap().contains("State:\tT") {
                std::thread::yield_now();
            }
            std::thread::spawn(move || {
                std::thread::sleep(std::time::Duration::from_secs(30));
                kill_process(pid, Signal::CONT).unwrap();
            });
            (0..100_000).try_for_each(|_| rank.send(add, 1, 1))?;
        }
        rank.quiesce_with(sum, |sum| assert_eq!(*sum, 100_000 * rank.id() as u32))
    });
}

#[test]
fn a_deadlock_is_reported_with_what_each_rank_waits_for_and_where() {
    let pieces = [
        "found a deadlock",
        "rank 0 waits for a reply (rank 1) at",
        "ranks 1-2 wait for a barrier at",
        "failures.rs",
    ];
    suite(3).fails(&pieces, |rank| {
        let held = rank.state(Vec::<amlink_am::Reply<u8>>::new())?;
        let hold = rank.handler(held, |held, (), cx| cx.defer(|reply, _| held.push(reply)))?;
        if rank.id() == 0 { rank.call(hold, 1, ())?.wait().map(drop) } else { rank.barrier() }
    });
}

#[test]
fn a_rank_whose_other_thread_could_still_send_is_no_deadlock() {
    suite(2).threads().modes(&[Offload::Auto]).passes(|rank| {
        let (arrived, handle) = (rank.state(false)?, rank.thread_handle());
        let note = rank.handler(arrived, |arrived, (), _| *arrived = true)?;
        let late = std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_secs(3));
            handle.send(note, handle.id(), ())
        });
        rank.wait_until(arrived, |arrived| *arrived).and(late.join().unwrap())
    });
}

#[test]
fn a_slow_rank_or_handler_is_no_deadlock() {
    let slow = || std::thread::sleep(std::time::Duration::from_millis(2500));
    suite(2).threads().modes(&[Offload::On]).passes(|rank| {
        let dawdle = rank.handler((), move |(), (), _| slow())?;
        if rank.id() == 0 {
            slow();
            rank.call(dawdle, 1, ())?.wait()?;
        }
        rank.barrier()
    });
}
