//! Jobs among the things that real machines have: limits, signals, other kernels, and launchers that do not clean up.

mod cores;
mod dead_ranks;
mod kernels;
mod limits;
mod reports;
#[path = "../suite/seccomp.rs"]
mod seccomp;
#[path = "../suite/mod.rs"]
mod suite;
#[path = "../suite/valgrind.rs"]
mod valgrind;

use amlink_am::{Job, Offload};

/// Ranks as processes, each of which calls `prepare` before it joins.
fn prepared(ranks: usize, prepare: impl Fn() + 'static) -> suite::Suite {
    suite::suite(ranks).processes().modes(&[Offload::Auto]).with(move |job: Job| {
        prepare();
        job
    })
}

/// A test that runs itself as another process tells that one what to do in this variable.
const CASE: &str = "AMLINK_TEST_CASE";

/// In such a process: its case. The process then ends by itself if it hangs.
fn case() -> Option<String> {
    // SAFETY: it takes an integer.
    std::env::var(CASE).ok().inspect(|_| _ = unsafe { libc::alarm(suite::WATCHDOG.as_secs() as u32) })
}
