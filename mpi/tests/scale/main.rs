//! Large jobs: that they give right answers, and what a rank costs in them. It counts, and has no limit on any time.
//!
//! `AMLINK_TEST_SCALE=full` gives the sizes of `scripts/test-scale`. The tests print what they measure.

mod answers;
mod costs;
mod mechanisms;
#[path = "../../../am/tests/suite/mod.rs"]
mod suite;

use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use amlink_am::Job;
use amlink_nic::net::sim::Plan;

const RANKS_PER_HOST: usize = 16;

/// A test that measures this process's memory holds this alone.
static MEMORY: RwLock<()> = RwLock::new(());

fn beside_others() -> RwLockReadGuard<'static, ()> {
    MEMORY.read().unwrap_or_else(PoisonError::into_inner)
}

fn size<T>(quick: T, full: T) -> T {
    if std::env::var("AMLINK_TEST_SCALE").is_ok_and(|scale| scale == "full") { full } else { quick }
}

/// A job of threads on simulated hosts. The seed decides whether ranks are placed in blocks or in turn.
fn on_hosts(ranks: usize, hosts: usize, seed: u64) -> Job {
    let job = Job::threads(ranks).timeout(Duration::from_secs(size(120, 3600)));
    amlink_am::internal::simulated(job, Plan { seed, hosts, cuts_links: false })
}

/// The same numbers on every run, and at whichever rank asks for those of `rank`.
fn random_ranks(rank: usize, ranks: usize, count: usize) -> impl Iterator<Item = usize> {
    let mut rng = fastrand::Rng::with_seed(fastrand::Rng::with_seed(rank as u64).u64(..));
    (0..count).map(move |_| rng.usize(..ranks))
}
