//! Noticing dead ranks and deadlocks. The wait loop calls this in every kind of wait.

pub mod deadlock;
mod notes;
pub mod probe;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use amlink_nic::{LIVENESS_PERIOD, Liveness};
use probe::DeadlockProbe;

use crate::ErrorKind;
use crate::job::context::JobContext;
use crate::job::failure::ENDED_EARLY;

/// What all of a rank's threads share.
pub struct Health {
    job: Arc<JobContext>,
    liveness: Liveness,
    /// The last period since `born` in which some thread looked for dead ranks.
    checked_period: AtomicU64,
    born: Instant,
    probe: Mutex<DeadlockProbe>,
}

impl Health {
    pub(crate) fn new(job: Arc<JobContext>) -> Self {
        let (liveness, checked_period, probe) = Default::default();
        Self { job, liveness, checked_period, born: Instant::now(), probe }
    }

    /// Ends the job if the process of a rank on this host has gone. Not every launcher would, so every wait and every loop of
    /// polls calls this now and then. It costs a look at the clock, and does more only once in each period.
    #[inline(never)]
    pub(crate) fn check_for_dead_ranks(&self) {
        let JobContext { failure_state, shm, rank, .. } = &*self.job;
        let period = (self.born.elapsed().as_millis() / LIVENESS_PERIOD.as_millis()) as u64;
        if !failure_state.is_spread || self.checked_period.load(Relaxed) == period {
            return;
        }
        self.checked_period.store(period, Relaxed);
        if let Some(dead) = shm.find_dead(*rank, &self.liveness) {
            failure_state.abort(dead, ErrorKind::Unreachable, ENDED_EARLY);
        }
    }
}
