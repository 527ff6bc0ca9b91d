//! The job context: who a rank is within its job, how it reaches the others, and how it fails.

use std::any::Any;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU32, fence};

use amlink_collective::Hosts;
use amlink_launch::{Abort, ProcessManager};
use amlink_nic::net::Directory;
use amlink_nic::net::rdma::Rdma;
use amlink_nic::net::{Config, Listener, Network};
use amlink_nic::{Endpoint, NodeSegment, Secret, Sleeper};
use amlink_profile::Transport;

use crate::error::no_such_rank;
use crate::job::binding::Neighbours;
use crate::job::failure::{FailureState, report};
use crate::job::notation::show_size;
use crate::job::settings::Settings;
use crate::{Error, ErrorKind, Offload, Result};

/// Shared by all of a rank's threads. It holds nothing of the user's, so a user's value may hold it.
pub struct JobContext {
    pub shm: Arc<NodeSegment>,
    pub endpoint: Arc<Endpoint>,
    pub rank: usize,
    pub ranks: usize,
    /// The rank's place on its node.
    pub place: usize,
    /// Which ranks each node has.
    pub nodes: Arc<Hosts>,
    /// Tells its job from all others.
    pub job_id: u128,
    /// Where its network listens.
    pub address: Option<IpAddr>,
    /// Marks the handles that this rank made. Never zero.
    pub key: u32,
    pub settings: Settings,
    pub neighbours: Arc<Neighbours>,
    pub failure_state: Arc<FailureState>,
}

/// A key that no other rank of this process has had. It leaves room for the values that a rank's own copy takes.
fn fresh_key(last: &AtomicU32) -> Result<u32> {
    let used_up = |_| Error::new(ErrorKind::Limit, "this process has run 2^30 ranks, which is the limit");
    last.fetch_update(Relaxed, Relaxed, |last| last.checked_add(4)).map(|last| last | 1).map_err(used_up)
}

/// The key for a new rank.
pub(super) fn next_key() -> Result<u32> {
    static KEYS: AtomicU32 = AtomicU32::new(0);
    fresh_key(&KEYS)
}

impl JobContext {
    /// Starts the rank's network.
    pub fn start_network(
        &self,
        listener: Box<dyn Listener>,
        directory: Directory,
        secret: Secret,
    ) -> io::Result<Box<dyn Network>> {
        let (failure_state, rank, link_timeout) =
            (self.failure_state.clone(), self.rank, self.settings.link_timeout);
        listener.start(Config {
            shm: self.shm.clone(),
            endpoint: rank,
            directory,
            connections: self.settings.connections.expect("start-up has settled it"),
            secret,
            link_timeout,
            program_sends: self.settings.offload != Offload::On,
            report: Box::new(move |fault| failure_state.abort_for_fault(rank, fault, link_timeout)),
        })
    }

    /// Shared memory if the job has one node, and otherwise what connects the nodes.
    pub fn transport(&self) -> Transport {
        if self.spans_nodes() { self.settings.network } else { Transport::Shm }
    }

    /// Whether the job has several nodes.
    #[inline]
    pub fn spans_nodes(&self) -> bool {
        !self.shm.node().is_whole()
    }

    /// The network between the job's nodes, if it has several.
    #[inline]
    pub fn node_network(&self) -> Option<&dyn Network> {
        self.endpoint.network().filter(|_| self.spans_nodes())
    }

    /// What a rank's `key` is while no state is borrowed.
    pub fn unborrowed_key(&self) -> u32 {
        self.key + u32::from(self.settings.profile.is_some())
    }

    /// The job's failure, if there has been one.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.endpoint.status().has_failed() { Err(self.failure()) } else { Ok(()) }
    }

    /// Whether a message of `len` bytes may go to the rank `to`.
    pub fn check_send(&self, to: usize, len: usize) -> Result<()> {
        self.check()?;
        if to < self.ranks { self.check_len(len) } else { Err(no_such_rank(to, self.ranks)) }
    }

    pub fn check_len(&self, len: usize) -> Result<()> {
        if len <= self.settings.max_message_bytes {
            return Ok(());
        }
        let limit = show_size(self.settings.max_message_bytes);
        let message =
            format!("a message of {len} bytes is over the limit of {limit}, half of this host's memory");
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// Ends the job, and asks its launcher to exit with `status`. `cause` completes a sentence whose subject is this rank.
    pub fn abort(&self, status: u8, cause: &str) {
        if self.check().is_ok() {
            self.failure_state.tell_launcher(Abort { status, ..report(self.rank, ErrorKind::Failed, cause) });
        }
        self.fail(ErrorKind::Failed, cause);
        self.pass_on_failure();
    }

    /// What the launcher says, if there is one.
    pub fn ask_launcher<T>(&self, ask: impl FnOnce(&mut dyn ProcessManager) -> Option<T>) -> Option<T> {
        self.failure_state.launcher.as_ref()?.with(ask)
    }

    /// Ends the sleep of any of `peers` on this node that waits for what the caller has just written to shared memory.
    pub fn wake(&self, peers: impl IntoIterator<Item = usize>) {
        // A sleeper prepares its bell, fences and looks again. We have written, and now fence and read its bell.
        fence(SeqCst);
        peers.into_iter().for_each(|peer| self.shm.bell(peer).wake(Sleeper::Program));
    }

    /// Lends `visit` the RDMA of the network between the job's nodes, if there is any.
    pub fn with_rdma<T>(&self, visit: impl FnOnce(&mut dyn Rdma) -> T) -> Option<T> {
        let (mut visit, mut value) = (Some(visit), None);
        self.node_network()?.with_rdma(&mut |rdma| value = visit.take().map(|visit| visit(rdma)));
        value
    }

    /// Whoever gets this error may free any buffer that it has lent, so the network lets go of them first. The news leaves before that.
    #[cold]
    fn failure(&self) -> Error {
        self.transmit();
        self.with_rdma(|rdma| rdma.abort());
        let (rank, code, cause) = self.endpoint.status().failure().expect("the caller saw it");
        Error::of_rank(ErrorKind::of_code(code), rank, &cause)
    }

    /// Ends the job, unless it has ended already. `cause` completes a sentence whose subject is this rank.
    #[cold]
    pub fn fail(&self, kind: ErrorKind, cause: &str) -> Error {
        self.failure_state.abort(self.rank, kind, cause);
        self.failure()
    }

    /// Tells the launcher who ended the job.
    pub fn pass_on_failure(&self) {
        if let Some((culprit, code, cause)) = self.endpoint.status().failure() {
            self.failure_state.tell_launcher(Abort {
                is_repeat: true,
                ..report(culprit, ErrorKind::of_code(code), &cause)
            });
        }
    }

    /// Ends the job for an error that no caller can be given.
    #[cold]
    pub fn fail_with(&self, error: &Error) -> Error {
        self.fail(error.kind(), &format!("failed: {error}"))
    }

    /// Ends the job for a panic `within` something.
    #[cold]
    pub fn fail_by_panic(&self, within: &str, panic: &(dyn Any + Send)) -> Error {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        self.fail(ErrorKind::Failed, &format!("panicked{within}: {}", text.unwrap_or("(not a string)")))
    }

    /// Whether `rank` shares this one's memory.
    #[inline]
    pub fn is_near(&self, rank: usize) -> bool {
        self.shm.node().has(rank)
    }

    /// Hands what is queued for other hosts to the kernel.
    #[inline]
    pub fn transmit(&self) {
        self.endpoint.network().inspect(|network| network.transmit());
    }

    /// For a thread that leaves work for the step. A co-processor that works on demand takes it up when a peer needs it, and
    /// any other at once.
    #[inline]
    pub(crate) fn hand_over_backlog(&self) {
        self.endpoint.show_backlog(true);
        self.shm.bell(self.rank).ring();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_run_out_with_an_error_and_never_come_round() {
        let last = AtomicU32::new(u32::MAX - 7);
        assert_eq!([(); 3].map(|()| fresh_key(&last).ok()), [Some(u32::MAX - 6), None, None]);
    }
}
