//! For the tests that start a counter near its end, and so need a rank's private parts.

use crate::{Job, Rank, Result};

/// Runs a job of threads under a watchdog. Remote memory goes through handlers.
pub fn job(ranks: usize, body: impl Fn(&Rank) -> Result<()> + Sync) -> Result<()> {
    Job::threads(ranks).direct(false).timeout(std::time::Duration::from_secs(120)).run(body).map(drop)
}
