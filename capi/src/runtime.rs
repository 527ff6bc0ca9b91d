//! The one rank that MPI, OpenSHMEM and active messages share. The first of them to start joins the job, and the last to end leaves it.

use std::cell::Cell;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use amlink_am::internal::{exit_if_anothers, worker};
use amlink_am::{Error, ErrorKind, Job, Rank, Result, ThreadHandle};

use crate::lock::{self, Global, Lock};

static RANK: AtomicPtr<Rank> = AtomicPtr::new(std::ptr::null_mut());
/// The interfaces that have started and not ended; or nothing, once the job has been left.
static USERS: Global<Cell<Option<usize>>> = Global(Cell::new(Some(0)));
/// While there is one, a wait is not taken for a deadlock: another thread may yet send.
static OTHER_THREADS: Global<Cell<Option<ThreadHandle>>> = Global(Cell::new(None));

fn rank() -> Option<&'static Rank> {
    // SAFETY: it is a leaked box until the last `leave`, before which every interface drops all that refers to it.
    unsafe { RANK.load(Relaxed).as_ref() }
}

/// Collective. The result is valid until the caller's [`leave`].
pub fn join(has_threads: bool) -> Result<&'static Rank> {
    let ended = || Error::new(ErrorKind::Stale, "the job has been finalised, and cannot be started again");
    let users = USERS.0.get().ok_or_else(ended)?;
    if users == 0 {
        crate::report::enable_lines();
        RANK.store(Box::into_raw(Box::new(Job::new().join().inspect_err(exit_if_anothers)?)), Relaxed);
    }
    USERS.0.set(Some(users + 1));
    let rank = rank().expect("it has joined");
    crate::report::install(rank);
    set_threads(rank, has_threads);
    Ok(rank)
}

/// Says whether an interface may be called by several threads at once. Once one may, all may.
pub fn set_threads(rank: &Rank, has_threads: bool) {
    let shared = &worker(rank).shared;
    if has_threads {
        shared.global_lock.get_or_init(|| &Lock);
        OTHER_THREADS.0.set(Some(rank.thread_handle()));
    }
    lock::set_needed(shared.global_lock.get().is_some());
}

/// Lets the next [`join`] begin another job, if the last has been left.
pub fn allow_another_job() {
    USERS.0.set(USERS.0.get().or(Some(0)));
}

/// Collective. Waits until all messages have run. The caller must have dropped all that refers to the rank.
pub fn leave() -> Result<()> {
    let users = USERS.0.get().expect("it has joined") - 1;
    USERS.0.set(Some(users).filter(|&users| users > 0));
    if let Some(rank) = rank().filter(|_| users > 0) {
        return rank.quiesce();
    }
    OTHER_THREADS.0.take();
    // SAFETY: it came from a box, and nothing refers to it any more.
    let rank = unsafe { Box::from_raw(RANK.swap(std::ptr::null_mut(), Relaxed)) };
    let is_launched = worker(&rank).shared.job.failure_state.launcher.is_some();
    let finished = rank.finish();
    amlink_launch::finalize();
    if is_launched && finished.is_err() {
        exit(1)
    }
    finished
}

/// Ends the job, unless it has ended already, and this process. `cause` completes a sentence whose subject is the rank.
pub fn abort(status: u8, cause: &str) -> ! {
    // SAFETY: null means every stream. The launcher may kill this process before `exit` would get to them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let job = rank().map(|rank| &worker(rank).shared.job);
    job.inspect(|job| job.abort(status, cause));
    if job.is_none_or(|job| job.failure_state.launcher.is_none()) {
        eprintln!("amlink: the program {cause}");
    }
    exit(status)
}

/// A status has eight bits, and must not come out as success by chance.
pub fn abort_with_code(code: i32, cause: &str) -> ! {
    abort(if code as u8 == 0 { (code != 0).into() } else { code as u8 }, cause)
}

/// It may be called from a function that `exit` runs, which the C library allows and `std::process::exit` does not.
fn exit(status: u8) -> ! {
    crate::at_exit::cancel();
    // SAFETY: it has no precondition.
    unsafe { libc::exit(status.into()) }
}
