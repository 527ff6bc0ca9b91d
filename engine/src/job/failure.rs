//! How the news of a failure reaches all of a process's ranks, and its launcher.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use amlink_launch::{Abort, Client};
use amlink_nic::NodeSegment;
use amlink_nic::net::Fault;

use crate::ErrorKind;

/// The cause that the others give for a rank whose process has gone.
pub const ENDED_EARLY: &str = "ended before the job had finished";

/// What the ranks of one job in one process share.
pub struct FailureState {
    /// More than one only for a job of threads that has several nodes. The first decides which failure counts.
    segments: Vec<Arc<NodeSegment>>,
    pub launcher: Option<Client>,
    /// Whether the job has other processes.
    pub is_spread: bool,
    told: AtomicBool,
}

/// What a launcher is told of a failure.
pub fn report(culprit: usize, kind: ErrorKind, cause: &str) -> Abort<'_> {
    // Rust's own status for a panic.
    let status = if cause.starts_with("panicked") { 101 } else { kind.exit_status() };
    Abort { culprit, status, cause, is_second_hand: kind == ErrorKind::Unreachable, is_repeat: false }
}

impl FailureState {
    pub fn new(segments: Vec<Arc<NodeSegment>>, launcher: Option<Client>, is_spread: bool) -> Arc<Self> {
        Arc::new(Self { segments, launcher, is_spread, told: AtomicBool::new(false) })
    }

    /// The node segments that this process has mapped.
    pub fn segments(&self) -> impl Iterator<Item = &NodeSegment> {
        self.segments.iter().map(|shm| &**shm)
    }

    /// Ends the job, unless it has ended already. `cause` completes a sentence whose subject is the culprit.
    #[cold]
    pub fn abort(&self, culprit: usize, kind: ErrorKind, cause: &str) {
        let first = self.segments[0].status();
        first.fail(culprit, kind as u32, cause, || self.tell_launcher(report(culprit, kind, cause)));
        let (culprit, code, cause) = first.failure().expect("it has failed");
        for shm in &self.segments {
            shm.status().fail(culprit, code, &cause, || ());
            shm.wake_programs();
            if !shm.node().is_whole() {
                // Wake the co-processors too, so that they send the news to other nodes.
                for &member in shm.node().members() {
                    shm.bell(member).ring();
                    shm.request_progress(member, Default::default());
                }
            }
        }
    }

    /// Every process that leaves a failed job says this, so the launcher names the right one whoever it hears first.
    pub fn tell_launcher(&self, abort: Abort<'_>) {
        if let Some(launcher) = self.launcher.as_ref().filter(|_| !self.told.swap(true, Relaxed)) {
            launcher.with(|manager| manager.abort(abort));
        }
    }

    /// Ends the job for what the network of `rank` has found.
    #[cold]
    pub fn abort_for_fault(&self, rank: usize, fault: Fault, link_timeout: Duration) {
        let own = |action: &str, error: &io::Error| {
            (rank, ErrorKind::System, format!("cannot {action}: {error}{}", amlink_launch::hint(error)))
        };
        let (culprit, kind, cause) = match fault {
            Fault::Told { culprit, code, cause } => (culprit, ErrorKind::of_code(code), cause),
            Fault::CannotAccept(error) => own("accept a connection", &error),
            Fault::Lost { peer, error, .. } if !amlink_launch::hint(&error).is_empty() => {
                own(&format!("connect to rank {peer}"), &error)
            }
            Fault::Lost { peer, address, error } => {
                let why = match error.kind() {
                    io::ErrorKind::TimedOut => {
                        format!(
                            "its host was silent for {link_timeout:?} (AMLINK_LINK_TIMEOUT, --link-timeout)"
                        )
                    }
                    _ => error.to_string(),
                };
                (
                    peer,
                    ErrorKind::Unreachable,
                    format!("cannot be reached at {address} from rank {rank}: {why}"),
                )
            }
        };
        self.abort(culprit, kind, &cause);
    }
}
